"""What a method gives the trainer: its networks, its stages, and how to draw an example."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor, nn

from genkit.person.data.samples import People, Sitter
from genkit.runtime.optimiser import Optimiser

Losses = dict[str, Tensor]
# One step of a stage yields, in turn, which networks learn and from what. Each has learnt by the
# time the step goes on.
Lessons = Iterator[tuple[Sequence[str], Losses]]

_WARM_UP_STEPS = 30


def steady(step: int, done: float) -> float:
    return 1


def warmed(step: int, done: float) -> float:
    return min((step + 1) / _WARM_UP_STEPS, 1)


def annealed(step: int, done: float) -> float:
    """Warm up, hold, then fall to nothing over the second half."""
    return min(warmed(step, done), 2 * (1 - done))


@dataclass(frozen=True)
class Stage:
    name: str
    share: float  # of the steps or minutes
    rates: dict[str, float]  # of the networks that learn
    example: Callable[[np.random.Generator], Sequence[Sitter]]
    step: Callable[[Sequence[People]], Lessons]
    schedule: Callable[[int, float], float]  # the rates' factor, by the step and the share done


@dataclass(frozen=True)
class Course:
    model: nn.Module  # what is kept
    networks: nn.ModuleDict  # the model's parts, and the discriminators
    optimiser: Callable[[str], Optimiser]
    stages: Sequence[Stage]
    batch: int
    samples: Callable[[], Image.Image]
