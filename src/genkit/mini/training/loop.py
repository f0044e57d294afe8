"""The training loop of the diffusion miniature: seeded, and resumable at any checkpoint."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn

from genkit.runtime.errors import GenkitError
from genkit.runtime.optimiser import Optimiser

log = logging.getLogger(__name__)

Losses = dict[str, Tensor]
_CHECKPOINT_EVERY = 100
_WARM_UP = 40


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    decays: bool = True

    def rate_at(self, step: int) -> float:
        """Warm up, hold, then fall to zero over the second half."""
        falling = 2 * (1 - step / self.steps) if self.decays else 1
        return self.rate * min((step + 1) / _WARM_UP, 1, falling)


def train(
    model: nn.Module, losses: Callable[[Random], Losses], schedule: Schedule, checkpoint: Path
) -> None:
    """Minimise the sum of `losses`. A finished checkpoint is only loaded."""
    model.to(memory_format=torch.channels_last)
    optimiser = Optimiser(model, betas=(0.9, 0.99), muon=True, clip=1.0)
    done = _restore(checkpoint, model, optimiser) if checkpoint.exists() else 0
    totals: dict[str, list[float]] = {}
    for step in range(done, schedule.steps):
        seed = Random(f"{checkpoint.stem} {step}")
        torch.manual_seed(seed.getrandbits(32))
        model.zero_grad()
        terms = losses(seed)
        total = torch.stack(list(terms.values())).sum()
        if not total.isfinite():
            raise GenkitError(f"The loss of {checkpoint.stem} is not a number at step {step}.")
        total.backward()
        optimiser.set_rate(schedule.rate_at(step))
        optimiser.step()
        for name, value in terms.items():
            totals.setdefault(name, []).append(value.item())
        if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            _save(checkpoint, step + 1, model, optimiser)
            means = " ".join(f"{name} {sum(v) / len(v):.4f}" for name, v in sorted(totals.items()))
            log.info("%s %d/%d %s", checkpoint.stem, step + 1, schedule.steps, means)
            totals.clear()


def _save(path: Path, step: int, model: nn.Module, optimiser: Optimiser) -> None:
    state = {
        "step": step,
        "model": model.state_dict(),
        "optimiser": optimiser.tensors(),
    }
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def _restore(path: Path, model: nn.Module, optimiser: Optimiser) -> int:
    state = torch.load(path, weights_only=True)
    model.load_state_dict(state["model"])
    optimiser.restore(state["optimiser"])
    return int(state["step"])
