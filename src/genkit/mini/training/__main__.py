"""Trains every part of the miniature in turn and saves it. Run it again to resume."""

import argparse
import json
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, TypeVar

import torch
from diffusers import StableDiffusionPipeline
from diffusers.models.attention_processor import AttnProcessor
from safetensors.torch import save_file
from torch import nn

from genkit.diffusion.model_defaults import DEFAULTS_FILE, ModelDefaults
from genkit.mini import JUDGE, judge, words
from genkit.mini.training import autoencoder, control, detector, networks, people
from genkit.mini.training.denoiser import Denoiser
from genkit.runtime.models import BUILT_IN
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.training import Losses, fit

DEFAULTS = ModelDefaults(
    steps=20,
    guidance=3.0,
    controlnet="mini-controlnet",
    control_scale=0.25,
    detector=JUDGE,
    vocabulary=words.vocabulary(),
)
CONTROLNET_DEFAULTS = {"version": DEFAULTS.version, "scanning_weight": 35}

_WARMUP_STEPS = 40

Network = TypeVar("Network")


@dataclass(frozen=True)
class Schedule:
    steps: int
    lr: float
    decays: bool = True

    def lr_at(self, step: int) -> float:
        """Warm up, hold, then fall to zero over the second half."""
        falling = 2 * (1 - step / self.steps) if self.decays else 1
        return self.lr * min((step + 1) / _WARMUP_STEPS, 1, falling)


def train(
    model: nn.Module, losses: Callable[[Random], Losses], schedule: Schedule, checkpoint: Path
) -> None:
    def losses_at(step: int) -> Losses:
        rng = Random(f"{checkpoint.stem} {step}")  # so that a resumed run draws the same batches
        torch.manual_seed(rng.getrandbits(32))
        return losses(rng)

    model.to(memory_format=torch.channels_last)
    optimiser = Optimiser(model, betas=(0.9, 0.99), muon=True, clip=1.0)
    fit(model, optimiser, losses_at, schedule.lr_at, schedule.steps, checkpoint)


def _seeded(build: Callable[[], Network]) -> Network:
    torch.manual_seed(0)
    return build()


def trained_vae(work: Path, night: bool = False) -> Any:
    vae = _seeded(networks.vae)
    train(vae, partial(autoencoder.losses, vae), Schedule(4000, 3e-3), work / "vae.pt")
    if night:
        losses = partial(autoencoder.losses, vae, night=True)
        train(vae, losses, Schedule(200, 2e-4), work / "vae-night.pt")
    return vae


def trained_denoiser(work: Path, night: bool = False) -> Denoiser:
    denoiser = _seeded(Denoiser)
    layout = partial(denoiser.losses, for_detail=False)
    train(denoiser, layout, Schedule(3200, 2e-3, decays=False), work / "denoiser.pt")
    detail = partial(denoiser.losses, for_detail=True)
    train(denoiser, detail, Schedule(9000, 2e-3), work / "denoiser-detail.pt")
    if night:
        losses = partial(detail, night=True)
        train(denoiser, losses, Schedule(400, 5e-4), work / "denoiser-night.pt")
    return denoiser


def save_model(work: Path, name: str, night: bool) -> None:
    denoiser = trained_denoiser(work, night)
    pipeline = StableDiffusionPipeline(
        vae=_to_fp16(trained_vae(work, night)),
        text_encoder=_to_fp16(denoiser.text_encoder),
        tokenizer=networks.tokenizer(),
        unet=_to_fp16(denoiser.unet),
        scheduler=denoiser.scheduler,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    shutil.rmtree(BUILT_IN / name, ignore_errors=True)
    pipeline.save_pretrained(BUILT_IN / name)
    (BUILT_IN / name / DEFAULTS_FILE).write_text(DEFAULTS.model_dump_json(indent=2) + "\n")


def save_controlnet(work: Path) -> None:
    frozen = trained_denoiser(work).requires_grad_(False)
    controlnet = _seeded(partial(networks.controlnet, frozen.unet))
    controlnet.set_attn_processor(AttnProcessor())
    losses = partial(control.losses, controlnet, frozen)
    train(controlnet, losses, Schedule(1000, 1.5e-3), work / "controlnet.pt")
    folder = BUILT_IN / "mini-controlnet"
    _to_fp16(controlnet).save_pretrained(folder)
    (folder / DEFAULTS_FILE).write_text(json.dumps(CONTROLNET_DEFAULTS, indent=2) + "\n")


def save_judge(work: Path) -> None:
    network = _seeded(judge.Detector)
    train(network, partial(detector.losses, network), Schedule(4000, 4e-3), work / "judge.pt")
    save_file(_to_fp16(network).state_dict(), judge.WEIGHTS)


def _to_fp16(network: Any) -> Any:
    return network.half().to(memory_format=torch.contiguous_format)


PARTS: dict[str, Callable[[Path], None]] = {
    "mini": partial(save_model, name="mini", night=False),
    "mini-night": partial(save_model, name="mini-night", night=True),
    "mini-controlnet": save_controlnet,
    "judge": save_judge,
    "pose": people.save_pose,
    "tryon": people.save_tryon,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder for checkpoints")
    parser.add_argument("--only", choices=PARTS, action="append", help="default: every part")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.only or PARTS:
        PARTS[part](arguments.work)


if __name__ == "__main__":
    main()
