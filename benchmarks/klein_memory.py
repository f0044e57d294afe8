"""Peak memory of FLUX.2 klein 4B with random weights: one step at 128x128, with --low-memory.

Usage: python -m benchmarks.klein_memory FOLDER, where 16 GB are written and removed again.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import diffusers
import transformers

from genkit.diffusion.backbones import load_backbone
from genkit.diffusion.generate import generate
from genkit.diffusion.opening import check_generation
from genkit.diffusion.settings import ModelChoice, Sampling, Size
from genkit.runtime.device import Precision
from tests import random_models, tiny_pipelines


def transformer():
    return diffusers.Flux2Transformer2DModel(
        num_layers=5, num_single_layers=20, num_attention_heads=24, joint_attention_dim=7680,
        guidance_embeds=False,
    )  # fmt: skip


def text_encoder():
    config = transformers.Qwen3Config(
        hidden_size=2560, intermediate_size=9728, num_hidden_layers=36, num_key_value_heads=8,
        tie_word_embeddings=True,
    )  # fmt: skip
    return transformers.Qwen3ForCausalLM(config)


def write(folder, build):
    network = random_models.filled(build, 0)
    getattr(network, "tie_weights", lambda: None)()
    network.save_pretrained(folder / build.__name__, max_shard_size="500MB")
    return sum(parameter.numel() for parameter in network.parameters())


def one_step(folder):
    choice = ModelChoice(str(folder), device="cpu", dtype=Precision.BF16, low_memory=True)
    sampling, began = Sampling(steps=1, size=Size(128, 128)), time.perf_counter()
    generate(load_backbone(choice, check_generation(choice, sampling)), "a cat", 1, sampling)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"peak {peak / 1e9:.1f} GB, {time.perf_counter() - began:.0f} s with loading"


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(dir=sys.argv[1]) as place,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        klein = Path(place)
        tiny_pipelines.saved(tiny_pipelines.flux2, klein, is_distilled=True)
        diffusers.AutoencoderKLFlux2().save_pretrained(klein / "vae")
        for network in (transformer, text_encoder):
            for tiny in (klein / network.__name__).iterdir():
                tiny.unlink()
            parameters = fresh.submit(write, klein, network).result()
            print(f"{network.__name__}: {parameters / 1e9:.2f} billion parameters", flush=True)
        print(fresh.submit(one_step, klein).result())
