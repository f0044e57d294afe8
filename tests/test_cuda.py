"""`pytest -m cuda`. Needs no download."""

import numpy as np
import pytest
import torch
from PIL import Image

from genkit.mini.judge import MiniDetector
from tests.conftest import genkit

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
]

MINI = ("-m", "mini", "-s", 1)


def test_cuda_is_chosen_at_half_precision():
    model = genkit("generate", "a cat", *MINI, "--json").record["model"]
    assert model["device"] == "cuda" and model["dtype"] == "fp16"


@pytest.mark.parametrize("sampler", ["ddim", "unipc", "dpm++", "euler"])
def test_a_seed_is_the_same_picture_as_on_the_cpu(sampler):
    options = "a cat", *MINI, "--sampler", sampler, "--dtype", "fp32"
    cpu, cuda = (
        Image.open(genkit("generate", *options, "--device", d).path) for d in ("cpu", "cuda")
    )
    assert np.abs(np.array(cpu, float) - np.array(cuda)).mean() < 1


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_the_methods_that_take_gradients_work_at_half_precision(dtype):
    placed = genkit("dualopt", "a cat and a rabbit", *MINI, "--dtype", dtype, "--explain").paths[0]
    assert {sighting.subject for sighting in MiniDetector().detect(Image.open(placed))} == {
        "cat",
        "rabbit",
    }
    code = genkit(
        "qrart", "--url", "https://example.com", "--prompt", "a turtle", *MINI, "--dtype", dtype
    )
    assert genkit("scan", code.path, "--expect", "https://example.com").ok


def test_a_sweep_reloads_parts_on_the_device():
    axes = "--x", "unet=0,1", "--y", "clip=0,1"
    assert genkit(
        "sweep", "mini", "mini-night", "--prompt", "a cat", *axes, "--steps", 2
    ).path.exists()
