"""What a user may choose about a model and about sampling. None means "the model's own"."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from genkit.checkpoint.lora import Lora
from genkit.checkpoint.model import Prediction
from genkit.diffusion.prompt import parse_prompt
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError, require_range

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
MOST_STEPS = 500
SMALLEST_SIDE, LARGEST_SIDE = 32, 8192
_LARGEST_DRAWN = 4096


class Sampler(StrEnum):
    DDIM = "ddim"
    UNIPC = "unipc"
    DPMPP = "dpm++"
    EULER = "euler"


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def parse(cls, text: str, option: str = "--size") -> "Size":
        """`512x768`, or `512` for a square."""
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX×*]\s*([0-9]{1,9})\s*)?", text)
        if not found:
            raise InputError(f"{option} takes WIDTHxHEIGHT, such as 512x768, not '{text}'.")
        size = cls(int(found[1]), int(found[2] or found[1]))
        for side in size:
            require_range(f"Each side of {option}", side, SMALLEST_SIDE, LARGEST_SIDE)
        return size

    def require_drawable(self, cell: int) -> None:
        """By a model whose latents are `cell` pixels wide."""
        require_range("Each side of --size, for a model,", max(self), SMALLEST_SIDE, _LARGEST_DRAWN)
        if any(side % cell for side in self):
            fitting = "x".join(str(round(side / cell) * cell) for side in self)
            raise InputError(f"--size must be a multiple of {cell}, such as {fitting}.")


@dataclass(frozen=True)
class Sampling:
    negative: str = ""
    steps: int | None = None
    guidance: float | None = None
    size: Size | None = None
    sampler: Sampler | None = None
    stored_spacing: bool = False

    def __post_init__(self) -> None:
        parse_prompt(self.negative)
        require_range("--steps", self.steps, 1, MOST_STEPS)
        require_range("--guidance", self.guidance, 0, 100)


@dataclass(frozen=True)
class ModelChoice:
    name: str | None = None
    loras: tuple[Lora, ...] = ()
    device: str | None = None
    dtype: Precision | None = None
    low_memory: bool = False
    safety_checker: bool = True
    prediction: Prediction | None = None
    compiled: bool = False
