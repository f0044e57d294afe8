"""The time and peak memory of one step of each method, at full size with random weights."""

import gc
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.measuring import row
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.loop import Step, plain_predictor
from genkit.diffusion.model import Model
from genkit.diffusion.settings import ModelChoice, Sampling
from genkit.dualopt.planners.choosing import Planner
from genkit.dualopt.predictor import DualOpt
from genkit.dualopt.settings import FAST_SHARE, STEPS, Mixing
from genkit.qr.from_prompt import Painter, canvas_for, first_symbol
from genkit.qr.guidance import Guided
from genkit.qr.settings import CodeSettings, Guidance
from tests import random_models
from tests.reference_dualopt import Reference

PROMPT = "a cat and a rabbit"
ROUNDS = 2


def cost(model, predictor, side, index):
    """Seconds, and the peak in GB: on a GPU what torch allocated, and else the process's."""
    device = model.hardware.device
    step = Step(index, STEPS, torch.tensor(901, device=device), 0.015, 0.02, predicts_v=False)
    latents = torch.randn(1, 4, side // 8, side // 8, device=device)
    on_gpu = device.type == "cuda"
    gc.collect()
    torch.cuda.reset_peak_memory_stats() if on_gpu else Path("/proc/self/clear_refs").write_text(
        "5"
    )
    start = time.perf_counter()
    with torch.no_grad():
        assert predictor(latents, step).isfinite().all()
    seconds = time.perf_counter() - start
    if on_gpu:
        return seconds, torch.cuda.max_memory_allocated() / 1e9
    return seconds, int(
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    ) * 1024 / 1e9


def in_turn(model, side, cases, rounds):
    costs = [
        {name: cost(model, predictor, side, index) for name, (predictor, index) in cases.items()}
        for _ in range(rounds)
    ]
    return {
        name: (statistics.median(c[name][0] for c in costs), costs[0][name][1]) for name in cases
    }


def dualopt(work):
    model = Model.load(
        ModelChoice(str(random_models.pipeline_folder(work / "gligen", "sd15", gated=True)))
    )
    plan = model.plan(Sampling())
    setup = model, PROMPT, Planner().plan(PROMPT), plan
    fast = DualOpt(*setup, Mixing(fast=True))
    cases = {
        "generate": (plain_predictor(model, model.embed(PROMPT, ""), plan.guidance), 0),
        "fast, later": (fast, STEPS - 1),
        "fast, updating": (fast, 0),
        "dualopt": (DualOpt(*setup, Mixing()), 0),
        "the reference's schedule": (Reference(*setup, Mixing()), 0),
    }
    costs = in_turn(model, 512, cases, ROUNDS)
    (later, _), (updating, peak) = costs.pop("fast, later"), costs.pop("fast, updating")
    costs["dualopt --fast-mix"] = FAST_SHARE * updating + (1 - FAST_SHARE) * later, peak
    return costs


def qrart(work, low_memory=False):
    folder = random_models.pipeline_folder(work / "sd15", "sd15")
    model = Model.load(ModelChoice(str(folder), low_memory=low_memory))
    painter = Painter(
        model, open_checkpoint(str(random_models.controlnet_folder(work / "control")))
    )
    symbol = first_symbol("https://example.com", CodeSettings())
    size, grid = canvas_for(model, None, symbol.side)
    plan = model.plan(Sampling(size=size))
    base = painter.predictor(model.embed(PROMPT, ""), plan, grid, symbol, Guidance())
    reference = torch.randn(1, 4, size.height // 8, size.width // 8, device=model.hardware.device)
    guided = Guided(model, base, grid, symbol, Guidance(), reference)
    return in_turn(
        model, size.width, {"ControlNet alone": (base, 0), "guided (SRPG)": (guided, 0)}, 1
    )


BENCHMARKS = {"dualopt": dualopt, "qrart": qrart, "low-memory": partial(qrart, low_memory=True)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or BENCHMARKS:
        # A process keeps memory that it has freed, which would count towards the next one's peak.
        with (
            tempfile.TemporaryDirectory() as scratch,
            ProcessPoolExecutor(1, get_context("spawn")) as process,
        ):
            costs = process.submit(BENCHMARKS[chosen], Path(scratch)).result()
        row("Step", "Time", "Over the first", "Peak memory")
        for name, (seconds, peak) in costs.items():
            row(
                name,
                f"{seconds:.1f} s",
                f"{seconds / next(iter(costs.values()))[0]:.2f}",
                f"{peak:.1f} GB",
            )
