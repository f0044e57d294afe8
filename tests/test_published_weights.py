"""The default models themselves: `pytest -m weights`. Slow without a GPU."""

import json

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, StableDiffusionPipeline
from PIL import Image

from genkit.diffusion.settings import DEFAULT_MODEL
from genkit.dualopt.settings import DEFAULT_GROUNDING
from genkit.metrics.scoring import DEFAULT_CLIP, DEFAULT_DETECTOR
from genkit.qr.settings import DEFAULT_CONTROLNET
from genkit.runtime import device
from tests.conftest import fetched, genkit

pytestmark = pytest.mark.weights


def test_sd15_draws_what_diffusers_draws():
    pipeline = StableDiffusionPipeline.from_pretrained(fetched(DEFAULT_MODEL), dtype=torch.float32)
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config)
    pipeline.to(device.choose().device)
    theirs = pipeline(
        "a lighthouse", num_inference_steps=10, generator=torch.Generator().manual_seed(1)
    )
    options = "--sampler", "ddim", "--steps", 10, "-s", 1, "--dtype", "fp32"
    ours = Image.open(genkit("generate", "a lighthouse", *options).path)
    assert np.abs(np.array(ours, float) - np.array(theirs.images[0])).mean() < 1


@pytest.mark.parametrize("model", [DEFAULT_GROUNDING, DEFAULT_MODEL], ids=["own layers", "grafted"])
def test_dualopt_places_a_cat_and_a_rabbit(model):
    for name in (model, DEFAULT_GROUNDING, DEFAULT_DETECTOR, DEFAULT_CLIP):
        fetched(name)
    assert genkit("dualopt", "a cat and a rabbit", "-m", model, "-s", "1-4", "-o", "made/").paths
    summary = json.loads(genkit("eval", "made", "--json").ok.out.splitlines()[-1])
    assert summary["place"]["mean"] >= 0.75 and summary["full_prompt"]["mean"] > 0.28


def test_guidance_helps_qr_code_monster():
    for name in (DEFAULT_MODEL, DEFAULT_CONTROLNET):
        fetched(name)
    options = (
        "--url",
        "https://example.com",
        "--prompt",
        "a turtle",
        "-s",
        1,
        "--control-scale",
        1,
        "--json",
    )
    alone, guided = (
        genkit("qrart", *options, "--method", m).record for m in ("controlnet", "srpg")
    )
    assert guided["module_errors"] < alone["module_errors"] and guided["score"] >= 0.9
