"""What a user may choose about a model and about sampling. None means "the model's own"."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from genkit.checkpoint.lora import Lora
from genkit.checkpoint.model import Prediction
from genkit.diffusion.prompt import parse_prompt
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError, require_range

DEFAULT_MODEL = "stable-diffusion-v1-5/stable-diffusion-v1-5"
SAFETY_CHECKER = "safety_checker"  # the component
MOST_STEPS = 500
SMALLEST_SIDE, LARGEST_SIDE = 32, 8192
_LARGEST_DRAWN = 4096
_IMG2IMG_STRENGTH = 0.75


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

    def require_multiple(self, multiple: int) -> None:
        """Refuse a size that a model cannot draw."""
        require_range("Each side of --size, for a model,", max(self), SMALLEST_SIDE, _LARGEST_DRAWN)
        if any(side % multiple for side in self):
            fitting = "x".join(str(round(side / multiple) * multiple) for side in self)
            raise InputError(f"--size must be a multiple of {multiple}, such as {fitting}.")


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
class Plan:
    """`Sampling` with nothing left open."""

    negative: str
    steps: int
    guidance: float
    size: Size
    sampler: Sampler | None  # None for a pipeline that keeps its own scheduler
    stored_spacing: bool


@dataclass(frozen=True)
class InitImage:
    """For img2img, and with a `mask` for inpainting: white is redrawn, and black is kept."""

    image: Path | Image.Image
    strength: float | None = None  # the share of the steps that run
    mask: Path | Image.Image | None = None

    def __post_init__(self) -> None:
        require_range("--strength", self.strength, 0.01, 1)

    @property
    def denoising_strength(self) -> float:
        return self.strength or (_IMG2IMG_STRENGTH if self.mask is None else 1.0)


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
    # A component's name, such as vae, and the path or hub id to take it from.
    components: tuple[tuple[str, str], ...] = ()
