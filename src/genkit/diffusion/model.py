"""The backbone of the U-Net families, SD 1.x, SD 2.x and SDXL, which run in our own loop."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import UNet2DConditionModel
from diffusers.models.embeddings import get_timestep_embedding
from PIL import Image
from torch import Tensor

from genkit.checkpoint import families
from genkit.checkpoint.model import SCHEDULER_CONFIG, UNET, VAE, Checkpoint, Prediction
from genkit.diffusion import fast, hashes, loop, speed
from genkit.diffusion.backbones.base import Backbone, EditX0, Start
from genkit.diffusion.deep_cache import DeepCache
from genkit.diffusion.model_defaults import ModelDefaults, read_defaults
from genkit.diffusion.networks import load_network, load_vae, refill
from genkit.diffusion.opening import open_model
from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.prompt_translation import for_automatic1111
from genkit.diffusion.safety import SafetyChecker
from genkit.diffusion.schedulers import schedule_of
from genkit.diffusion.settings import (
    DETERMINISTIC,
    SAFETY_CHECKER,
    ModelChoice,
    Plan,
    Reading,
    Sampler,
    Sampling,
    Schedule,
    Size,
    require_work_to_spare,
    schedules_for,
)
from genkit.diffusion.text import Conditioning, TextEncoder, load_text_encoder
from genkit.runtime import cache, device, progress, seeds
from genkit.runtime.errors import InputError

_PROBE_SIDE, _PROBE_TOLERANCE = 32, 0.4
_LCM_STEPS = 6


@dataclass(frozen=True)
class Model(Backbone):
    name: str
    choice: ModelChoice
    hardware: device.Hardware
    defaults: ModelDefaults
    scheduler_config: dict[str, Any]
    text: TextEncoder
    unet: Any
    vae: Any
    safety_checker: SafetyChecker | None
    files: list[dict[str, Any]]

    @classmethod
    def load(cls, choice: ModelChoice, checkpoint: Checkpoint | None = None) -> "Model":
        """Load the chosen model, or a `checkpoint` that was opened for that choice."""
        hardware = device.choose(choice.device, choice.dtype)
        checkpoint = checkpoint or open_model(choice)
        checks = choice.safety_checker and SAFETY_CHECKER in checkpoint.components
        unet = load_network(UNet2DConditionModel, checkpoint, UNET, hardware)
        model = cls(
            name=checkpoint.name,
            choice=choice,
            hardware=hardware,
            defaults=read_defaults(checkpoint),
            scheduler_config={},
            text=load_text_encoder(checkpoint, hardware, choice.reading),
            unet=speed.tuned(unet, hardware, choice.compiled),
            vae=speed.tuned(load_vae(checkpoint, hardware, choice.low_memory), hardware),
            safety_checker=SafetyChecker(checkpoint, hardware) if checks else None,
            files=checkpoint.describe_files(),
        )
        return model._with_schedule(checkpoint)._with_inversions_files()

    @classmethod
    def cached(cls, choice: ModelChoice, checkpoint: Checkpoint) -> "Model":
        """As `load`, but a batch's next job with the same model gets this one again."""
        plain = replace(choice, reading=Reading(), lora_tags=())
        identity = plain, checkpoint.identity, checkpoint.config(f"{UNET}/config.json")
        model = cache.get_or_load("diffusion", identity, partial(cls.load, plain, checkpoint))
        if choice == plain:
            return model
        text = model.text.with_reading(checkpoint, choice.reading)
        return replace(model, choice=choice, text=text)._with_inversions_files()

    def _with_inversions_files(self) -> "Model":
        origins = (one.origin.describe() for one in self.text.inversions if one.origin)
        return replace(self, files=[*self.files, *origins])

    def reloaded(self, checkpoint: Checkpoint, parts: Collection[str]) -> "Model":
        """This model with the named parts (unet, clip, vae) of one that has its architecture."""
        if "unet" in parts:  # in place: there may be no room for two
            refill(self.unet, checkpoint, UNET)
        if "vae" in parts:
            refill(self.vae, checkpoint, VAE)
        text = self.text
        if "clip" in parts:
            text = load_text_encoder(checkpoint, self.hardware, self.choice.reading)
        return replace(self, text=text)._with_schedule(checkpoint)

    def _with_schedule(self, checkpoint: Checkpoint) -> "Model":
        """This model with the checkpoint's noise schedule, which is the same in either layout."""
        config = checkpoint.config(SCHEDULER_CONFIG)
        if not families.known_prediction(checkpoint):
            measured = replace(checkpoint, prediction=self._measured_prediction(checkpoint))
            config["prediction_type"] = measured.prediction
            self.unet.register_to_config(
                sample_size=families.native_side(measured) // self.vae_scale_factor
            )
        return replace(self, scheduler_config=config)

    @torch.no_grad()
    def _measured_prediction(self, checkpoint: Checkpoint) -> Prediction:
        """Given pure noise, a noise model returns its input, and v is unrelated to it."""
        shape = (1, self.unet.config.in_channels, _PROBE_SIDE, _PROBE_SIDE)
        noise = torch.randn(shape, generator=seeds.generator(0)).to(self.hardware.device)
        last = torch.tensor(999, device=noise.device)
        output = self.predict(noise, last, self.embed("", "")[:1])
        slope = float((output * noise).sum() / noise.square().sum())
        if abs(slope - 1) < _PROBE_TOLERANCE:
            return Prediction.EPSILON
        if abs(slope) < _PROBE_TOLERANCE:
            return Prediction.V
        raise families.unmarked(checkpoint)

    @property
    def vae_scale_factor(self) -> int:
        return int(2 ** (len(self.vae.config.block_out_channels) - 1))

    @property
    def native_side(self) -> int:
        return int(self.unet.config.sample_size) * self.vae_scale_factor

    def plan(self, sampling: Sampling, steps: int = 25, sampler: Sampler = Sampler.DPMPP) -> Plan:
        size = sampling.size or Size(self.native_side, self.native_side)
        size.require_multiple(self.vae_scale_factor)
        usual_guidance = self.defaults.guidance or 7.5
        steps = self.defaults.steps or steps
        if sampling.fast:
            sampling = fast.with_aligned_steps(sampling, steps)
        if sampling.sampler is Sampler.LCM:
            steps, usual_guidance = _LCM_STEPS, 8.0 if self._embeds_guidance else 1.5
        guidance = usual_guidance if sampling.guidance is None else max(sampling.guidance, 1)
        is_unguided = guidance == 1 or (sampling.sampler is Sampler.LCM and self._embeds_guidance)
        if is_unguided and sampling.negative.strip():
            progress.notice("--negative has no effect without CFG, which needs --guidance above 1.")
        if sampling.schedule and sampling.schedule not in schedules_for(sampler):
            sampler = Sampler.EULER  # DDIM's step, at any noise levels
        plan = Plan(
            negative=sampling.negative,
            steps=sampling.steps or steps,
            guidance=guidance,
            size=size,
            sampler=sampling.sampler or sampler,
            stored_spacing=sampling.stored_spacing,
            schedule=sampling.schedule,
            fast=sampling.fast,
        )
        if plan.fast:
            require_work_to_spare(plan.sampler, plan.steps, plan.guidance)
            if plan.sampler not in DETERMINISTIC and plan.schedule is not Schedule.AYS:
                progress.notice(f"--fast saves {plan.sampler} no steps without --schedule ays.")
        return plan

    def embed(self, prompt: str, negative: str) -> Conditioning:
        self.choice.require_loras_of(prompt)
        parsed = parse_prompt(negative), parse_prompt(prompt)
        if self.defaults.vocabulary:
            text = " ".join(one.text for one in parsed).lower()
            for inversion in self.text.inversions:
                text = text.replace(inversion.name.lower(), " ")
            words = re.findall(r"[^\W_]+", text)
            if unknown := [w for w in dict.fromkeys(words) if w not in self.defaults.vocabulary]:
                progress.notice(
                    f"{self.name} does not know {progress.some(unknown, 8)}. "
                    "`genkit inspect` lists the words that a model knows."
                )
        return self.text.embed(*parsed)

    def predict(
        self,
        latents: Tensor,
        timestep: Tensor,
        text: Conditioning,
        network: Any = None,
        **more: Any,
    ) -> Tensor:
        """The output of the U-Net, or of a stand-in, in fp32: one latent under each of `text`."""
        dtype, network = self.hardware.dtype, network or self.unet
        more["added_cond_kwargs"] = self.added_conditions(latents, text)
        batch = latents.to(dtype).expand(len(text), -1, -1, -1)
        with speed.rows_shared(self.unet, len(text)):
            output: Tensor = network(batch, timestep, text.tokens.to(dtype), **more).sample
        return output.float()

    def added_conditions(self, latents: Tensor, text: Conditioning) -> dict[str, Tensor] | None:
        """SDXL is also told the prompt's summary, and that the picture is whole and unscaled."""
        if text.pooled is None:
            return None
        height, width = (side * self.vae_scale_factor for side in latents.shape[-2:])
        frame = latents.new_tensor([height, width, 0, 0, height, width]).expand(len(text), -1)
        return {"text_embeds": text.pooled, "time_ids": frame}

    def sample(
        self,
        prompt: str,
        plan: Plan,
        seed: int,
        start: Start | None = None,
        edit_x0: EditX0 | None = None,
    ) -> Tensor:
        if self._is_inpainting_model:
            raise InputError(f"{self.name} is an inpainting model. Give it --image and --mask.")
        predictor = self._predictor(prompt, plan)
        predictor = loop.with_edited_x0(predictor, edit_x0) if edit_x0 else predictor
        return loop.denoise(self, predictor, plan, seed, start)

    def _predictor(self, prompt: str, plan: Plan) -> loop.Predictor:
        text = self.embed(prompt, plan.negative)
        if not (plan.sampler is Sampler.LCM and self._embeds_guidance):
            deep = DeepCache(self.unet) if plan.fast else None
            return loop.plain_predictor(self, text, plan.guidance, deep)
        if plan.negative.strip():
            raise InputError(f"{self.name} takes no negative prompt. Leave out --negative.")
        scale = torch.tensor([1000 * (plan.guidance - 1)], device=self.hardware.device)
        told = get_timestep_embedding(scale, self.unet.config.time_cond_proj_dim)
        return loop.plain_predictor(self, text, 1, timestep_cond=told.to(self.hardware.dtype))

    @property
    def _embeds_guidance(self) -> bool:
        """A latent consistency model is told the guidance scale, and runs once a step."""
        return bool(self.unet.config.time_cond_proj_dim)

    @property
    def _is_inpainting_model(self) -> bool:
        return bool(self.unet.config.in_channels != self.unet.config.out_channels)

    def inpaint(
        self, prompt: str, plan: Plan, seed: int, start: Start | None, pixels: Tensor, mask: Tensor
    ) -> Tensor:
        """An inpainting U-Net is also shown the mask, and the picture with that part grey."""
        if not self._is_inpainting_model:
            return super().inpaint(prompt, plan, seed, start, pixels, mask)
        hole = (mask >= 0.5).float()
        masked = self.encode(pixels * (1 - hole) + 0.5 * hole)
        shown = torch.cat([F.interpolate(hole, masked.shape[2:]).to(masked.device), masked], 1)
        plain = self._predictor(prompt, plan)

        def predictor(latents: Tensor, step: loop.Step) -> Tensor:
            return plain(torch.cat([latents, shown], 1), step)

        return loop.denoise(self, predictor, plan, seed, start)

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        centred = (2 * pixels - 1).to(self.hardware.device, self.vae.dtype)
        latents: Tensor = self.vae.encode(centred).latent_dist.mode().float()
        return latents * float(self.vae.config.scaling_factor)

    def decode(self, latents: Tensor) -> Tensor:
        scaled = (latents / self.vae.config.scaling_factor).to(self.vae.dtype)
        pixels: Tensor = self.vae.decode(scaled).sample
        return pixels.float() / 2 + 0.5

    def decode_image(self, latents: Tensor) -> Image.Image:
        picture = super().decode_image(latents)
        if self.safety_checker:
            self.safety_checker.check(picture)
        return picture

    def describe(self) -> dict[str, Any]:
        prediction = self.scheduler_config.get("prediction_type", "epsilon")
        reading, files = self.choice.reading, [one.origin for one in self.text.inversions]
        chosen = {
            "clip_skip": reading.clip_skip,
            "emphasis": reading.emphasis,
            "embeddings": [origin.name for origin in files if origin],
        }
        given = {name: value for name, value in chosen.items() if value}
        return super().describe() | {"prediction": prediction} | given

    def for_automatic1111(self, prompt: str, plan: Plan) -> dict[str, Any]:
        own = [one.origin for one in self.text.inversions if one.origin]
        return super().for_automatic1111(prompt, plan) | {
            "schedule": schedule_of(self.scheduler_config, plan),
            "inversion_hashes": {o.root.stem: hashes.inversion_hash(str(o.root)) for o in own},
        }

    def portable(self, prompt: str) -> str:
        return for_automatic1111(prompt)
