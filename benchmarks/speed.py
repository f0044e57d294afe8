"""A whole picture by genkit and by diffusers' pipeline: SD 1.5 at 512 px, with random weights.

Each case runs in a process of its own, as a user's would. Name cases to run only those.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import measure, row

PROMPT, STEPS = "a cat and a rabbit", 4
USUAL_STEPS = 25
CASES = {
    "diffusers": {},
    "diffusers bf16": {"dtype": "bf16"},
    "genkit": {},
    "genkit fp32": {"dtype": "fp32"},
    "genkit --low-memory": {"low_memory": True},
    "genkit --compile": {"compiled": True},
}


def by_diffusers(folder, dtype="fp32"):
    import diffusers

    from genkit.runtime.device import Precision, choose

    hardware = choose(None, Precision(dtype))
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, dtype=hardware.dtype)
    # genkit's sampler, which also takes one pass a step; the default PNDM takes one more.
    pipeline.scheduler = diffusers.DPMSolverMultistepScheduler.from_config(
        pipeline.scheduler.config
    )
    pipeline.to(hardware.device)
    return pipeline.unet, lambda: pipeline(PROMPT, num_inference_steps=STEPS)


def by_genkit(folder, dtype=None, **choices):
    from genkit.runtime.device import Precision
    from genkit.runtime.memory import prefer_huge_pages

    prefer_huge_pages()
    from genkit.diffusion.generate import generate
    from genkit.diffusion.model import Model
    from genkit.diffusion.settings import ModelChoice, Sampling

    model = Model.load(ModelChoice(folder, dtype=dtype and Precision(dtype), **choices))
    return model.unet, lambda: generate(model, PROMPT, 0, Sampling(steps=STEPS))


def timed(case, folder):
    """Seconds for the first step, for each later one, and for all the rest of a picture."""
    unet, draw = (by_genkit if case.startswith("genkit") else by_diffusers)(folder, **CASES[case])
    import torch

    ends = []

    def finished(layer, inputs, output):
        output[0].sum().item()  # waits for a GPU
        ends.append(time.perf_counter())

    unet.register_forward_hook(finished)
    start = time.perf_counter()
    draw()
    end, ends = time.perf_counter(), ends[len(ends) // STEPS - 1 :: len(ends) // STEPS]
    on_gpu = torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_available() else 0
    return ends[0] - start, (ends[-1] - ends[0]) / (STEPS - 1), end - ends[-1], on_gpu


def compare(cases):
    from tests import random_models

    with tempfile.TemporaryDirectory() as scratch:
        folder = random_models.pipeline_folder(Path(scratch, "sd15"), "sd15")
        row("Case", "First step", "Later step", "Decoding", f"{USUAL_STEPS} steps", "Speed", "Peak")
        baseline, result = None, Path(scratch, "result.json")
        for case in cases:
            cost = measure(sys.executable, "-m", "benchmarks.speed", "--one", case, folder, result)
            first, step, decoding, on_gpu = json.loads(result.read_text())
            total = first + (USUAL_STEPS - 1) * step + decoding
            baseline = baseline or total
            seconds = (f"{value:.2f} s" for value in (first, step, decoding, total))
            row(case, *seconds, f"{baseline / total:.2f}", f"{on_gpu or cost.mebibytes:,.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        Path(sys.argv[4]).write_text(json.dumps(timed(*sys.argv[2:4])))
    else:
        compare(sys.argv[1:] or CASES)
