"""What a method gives the trainer: its networks, its stages, and how to sample an example."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import nn

from genkit.person.data.samples import PersonBatch, PersonSample
from genkit.runtime.optimiser import Optimiser
from genkit.runtime.training import Losses

# One step of a stage yields, in turn, which networks learn and from what. Each has learnt by the
# time the step goes on.
Updates = Iterator[tuple[Sequence[str], Losses]]

_WARMUP_STEPS = 30


def constant_schedule(step: int, done: float) -> float:
    return 1


def warmup_schedule(step: int, done: float) -> float:
    return min((step + 1) / _WARMUP_STEPS, 1)


def warmup_decay_schedule(step: int, done: float) -> float:
    """Warm up, hold, then fall to nothing over the second half."""
    return min(warmup_schedule(step, done), 2 * (1 - done))


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # of the steps or minutes
    lrs: dict[str, float]  # of the networks that learn
    example: Callable[[np.random.Generator], Sequence[PersonSample]]
    step: Callable[[Sequence[PersonBatch]], Updates]
    schedule: Callable[
        [int, float], float
    ]  # the learning rates' factor, by the step and the share done


@dataclass(frozen=True)
class TrainSpec:
    model: nn.Module  # what is kept
    networks: nn.ModuleDict  # the model's parts, and the discriminators
    optimiser: Callable[[str], Optimiser]
    stages: Sequence[Stage]
    batch: int
    samples: Callable[[], Image.Image]
