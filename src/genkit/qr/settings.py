"""What a user may choose about a code, where it sits, and how a model is guided towards it."""

from dataclasses import dataclass
from enum import StrEnum

from genkit.qr.structure import LARGEST_VERSION, Level
from genkit.runtime.errors import InputError, require_range

DEFAULT_CONTROLNET = "monster-labs/control_v1p_sd15_qrcode_monster/v2"
SCANNING_WEIGHT = 500.0  # the authors' λ₁
# Of their Gaussian on a module, which peaks at 1: σ = 1.5 pixels, cut off below 0.1.
KERNEL_SUM = 14.234


class Shape(StrEnum):
    SQUARE = "square"
    ROUNDED = "rounded"
    CIRCLE = "circle"
    DIAMOND = "diamond"


@dataclass(frozen=True)
class CodeSettings:
    """With `ink` or a shape, the modules are crisp shapes; otherwise they blend in."""

    robustness: float = 0.5
    version: int | None = None
    level: Level | None = None
    standard_padding: bool = False
    rotation: int | None = None  # degrees clockwise; by default searched
    ink: str | None = None  # a CSS colour
    shape: Shape | None = None
    finder_shape: Shape | None = None  # by default the one that goes with `shape`

    @property
    def crisp(self) -> bool:
        return bool(self.ink or self.shape or self.finder_shape)

    def __post_init__(self) -> None:
        require_range("--robustness", self.robustness, 0, 1)
        require_range("--version", self.version, 1, LARGEST_VERSION)


class Fit(StrEnum):
    CROP = "crop"
    WHOLE = "whole"
    PAD = "pad"


@dataclass(frozen=True)
class Placement:
    fit: Fit = Fit.CROP
    scale: float = 1.0  # of the picture's shorter side
    centre: tuple[float, float] = (0.5, 0.5)

    def __post_init__(self) -> None:
        require_range("--scale", self.scale, 0.05, 1)
        for share in self.centre:
            require_range("Each number of --at", share, 0, 1)


class Method(StrEnum):
    SRPG = "srpg"
    SRG = "srg"
    CONTROLNET = "controlnet"


# The settings of `Guidance` that only some methods use.
METHOD_SETTINGS = {
    Method.SRPG: ("scanning_weight", "perceptual_weight", "strength"),
    Method.SRG: ("scanning_weight",),
    Method.CONTROLNET: (),
}


def require_used(method: Method, setting: str) -> None:
    users = [one for one in Method if setting in METHOD_SETTINGS[one]]
    if users and method not in users:
        raise InputError(f"--{setting.replace('_', '-')} goes with --method {' or '.join(users)}.")


@dataclass(frozen=True)
class Guidance:
    method: Method = Method.SRPG
    control_scale: float | None = None
    scanning_weight: float | None = None  # λ₁; by default the ControlNet's own, or the authors'
    perceptual_weight: float = 100  # λ₂; the paper's 3 is for LPIPS, and does nothing here
    strength: float = 0.6  # the share of the steps that the second stage runs again

    def __post_init__(self) -> None:
        require_range("--control-scale", self.control_scale, 0, 5)
        require_range("--scanning-weight", self.scanning_weight, 0, 100_000)
        require_range("--perceptual-weight", self.perceptual_weight, 0, 100_000)
        require_range("--strength", self.strength, 0.01, 1)
        for name in METHOD_SETTINGS[Method.SRPG]:
            if getattr(self, name) != getattr(Guidance, name):
                require_used(self.method, name)
