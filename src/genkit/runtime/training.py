"""The loop that trains the networks which ship with genkit: one optimiser, and resumable."""

import logging
import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from genkit.runtime.errors import GenkitError
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.output import Target

log = logging.getLogger(__name__)

Losses = dict[str, Tensor]

_CHECKPOINT_EVERY = 100


def fit(
    model: nn.Module,
    optimiser: Optimiser,
    losses_at: Callable[[int], Losses],
    lr_at: Callable[[int], float],
    steps: int,
    checkpoint: Path,
) -> None:
    """Minimise the sum of each step's losses. A finished checkpoint is only loaded."""
    done, recent = 0, defaultdict(list)
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(state["model"])
        optimiser.load_flat_state_dict(state["optimiser"])
        done = state["step"]
    for step in range(done, steps):
        optimiser.zero_grad()
        losses = losses_at(step)
        total = torch.stack(list(losses.values())).sum()
        if not total.isfinite():
            raise GenkitError(f"The loss of {checkpoint.stem} is not a number at step {step}.")
        total.backward()
        optimiser.set_lr(lr_at(step))
        optimiser.step()
        for name, value in losses.items():
            recent[name].append(value.item())
        if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == steps:
            state = {
                "step": step + 1,
                "model": model.state_dict(),
                "optimiser": optimiser.flat_state_dict(),
            }
            Target(checkpoint, replace=True).write(partial(torch.save, state))
            means = (f"{name} {statistics.fmean(v):.4f}" for name, v in sorted(recent.items()))
            log.info("%s %d/%d %s", checkpoint.stem, step + 1, steps, " ".join(means))
            recent.clear()
