"""The one training loop of the miniature: Muon and AdamW, seeded, resumable at any checkpoint."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

import torch
from torch import Tensor, nn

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
    trained = [p for p in model.parameters() if p.requires_grad]
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
    matrices = {p: _matrix(p.detach()) for p in trained if _is_hidden(p) and p not in tables}
    optimisers = [
        torch.optim.Muon(matrices.values(), weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [p for p in trained if p not in matrices], betas=(0.9, 0.99), weight_decay=0, fused=True
        ),
    ]
    done = _restore(checkpoint, model, optimisers) if checkpoint.exists() else 0
    totals: dict[str, list[float]] = {}
    for step in range(done, schedule.steps):
        seed = Random(f"{checkpoint.stem} {step}")
        torch.manual_seed(seed.getrandbits(32))
        model.zero_grad()
        terms = losses(seed)
        torch.stack(list(terms.values())).sum().backward()
        nn.utils.clip_grad_norm_(trained, 1.0, error_if_nonfinite=True)
        for parameter, matrix in matrices.items():
            matrix.grad = None if parameter.grad is None else _matrix(parameter.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
            optimiser.step()
        for name, value in terms.items():
            totals.setdefault(name, []).append(value.item())
        if (step + 1) % _CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            _save(checkpoint, step + 1, model, optimisers)
            means = " ".join(f"{name} {sum(v) / len(v):.4f}" for name, v in sorted(totals.items()))
            log.info("%s %d/%d %s", checkpoint.stem, step + 1, schedule.steps, means)
            totals.clear()


def _is_hidden(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[:2]) >= 16


def _matrix(weight: Tensor) -> Tensor:
    """Muon takes matrices only. A channels-last kernel is one already, so this is a view."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight


def _save(path: Path, step: int, model: nn.Module, optimisers: list[torch.optim.Optimizer]) -> None:
    state = {
        "step": step,
        "model": model.state_dict(),
        "optimisers": [optimiser.state_dict() for optimiser in optimisers],
    }
    partial = path.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(path)


def _restore(path: Path, model: nn.Module, optimisers: list[torch.optim.Optimizer]) -> int:
    state = torch.load(path, weights_only=True)
    model.load_state_dict(state["model"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    return int(state["step"])
