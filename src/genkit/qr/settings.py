"""What a user may choose about a code, its place, its file, and how a model is guided to it."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from PIL import ImageColor

from genkit.qr.colour import hex_of, lightness
from genkit.qr.lengths import MM_PER_INCH
from genkit.qr.structure import LARGEST_VERSION, Level
from genkit.runtime.errors import InputError, require_range

DEFAULT_CONTROLNET = "monster-labs/control_v1p_sd15_qrcode_monster/v2"
SCANNING_WEIGHT = 500.0  # the authors' λ₁
# Of their Gaussian on a module, which peaks at 1: σ = 1.5 pixels, cut off below 0.1.
KERNEL_SUM = 14.234
_LIGHTEST_INK = 0.42  # in grey; past it, block thresholds take a finder's centre for paper
USUAL_DPI = 300
LONGEST_MM = 5080  # of a PDF's page


class Format(StrEnum):
    """Named as Pillow names them."""

    PNG = "png"
    JPEG = "jpg"
    TIFF = "tif"
    PDF = "pdf"
    SVG = "svg"

    @property
    def is_vector(self) -> bool:
        return self in (Format.PDF, Format.SVG)


SUFFIXES = {f".{one}": one for one in Format} | {".jpeg": Format.JPEG, ".tiff": Format.TIFF}


class Shape(StrEnum):
    SQUARE = "square"
    ROUNDED = "rounded"
    CIRCLE = "circle"
    DIAMOND = "diamond"


class FinderShape(StrEnum):
    SQUARE = "square"
    ROUNDED = "rounded"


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
    finder_shape: FinderShape | None = None  # by default the one that goes with `shape`

    @property
    def crisp(self) -> bool:
        return bool(self.ink or self.shape or self.finder_shape)

    @property
    def ink_colour(self) -> tuple[int, int, int]:
        """In sRGB; black unless `ink` is set."""
        try:
            red, green, blue, *alpha = ImageColor.getrgb("black" if self.ink is None else self.ink)
        except ValueError:
            pass
        else:
            if alpha in ([], [255]) and max(red, green, blue) <= 255:
                return red, green, blue
        raise InputError(
            f"--ink takes an opaque colour, such as navy or '#14213d', not '{self.ink}'."
        )

    @property
    def turns(self) -> int:
        """`rotation` in quarter turns anticlockwise, as a symbol has them."""
        return -(self.rotation or 0) // 90 % 4

    def for_format(self, kind: Format) -> "CodeSettings":
        """A vector file has its modules as shapes."""
        return replace(self, shape=Shape.ROUNDED) if kind.is_vector and not self.crisp else self

    def __post_init__(self) -> None:
        require_range("--robustness", self.robustness, 0, 1)
        require_range("--version", self.version, 1, LARGEST_VERSION)
        if self.rotation not in (None, 0, 90, 180, 270):
            raise InputError(f"--rotation takes 0, 90, 180 or 270, not {self.rotation}.")
        ink = np.array(self.ink_colour) / 255
        if (grey := lightness(ink)) > _LIGHTEST_INK:
            raise InputError(
                f"--ink {self.ink} has too little contrast with white for scanners: it is "
                f"{grey:.0%} as light, and the limit is {_LIGHTEST_INK:.0%}. Try --ink "
                f"'{hex_of(ink * (_LIGHTEST_INK - 0.01) / grey)}'."
            )


@dataclass(frozen=True)
class Printing:
    """The file. `width_mm` is that of all of it, and a margin is white round the symbol."""

    width_mm: float | None = None
    dpi: float | None = None
    margin_modules: float | None = None
    margin_mm: float | None = None
    format: Format = Format.PNG

    @property
    def pixels(self) -> int | None:
        """The file's width, if these settings fix it."""
        if self.width_mm and self.dpi:
            return max(round(self.width_mm / MM_PER_INCH * self.dpi), 1)
        return None

    def dpi_for(self, pixels: int, own: float | None) -> float:
        """Of a picture that is `pixels` wide, and may have a resolution of its `own`."""
        if self.dpi or not self.width_mm:
            return self.dpi or own or USUAL_DPI
        return pixels / self.width_mm * MM_PER_INCH

    def __post_init__(self) -> None:
        require_range("--width, in mm,", self.width_mm, 1, LONGEST_MM)
        require_range("--dpi", self.dpi, 10, 9600)
        require_range("--margin, in modules,", self.margin_modules, 0, 20)
        require_range("--margin, in mm,", self.margin_mm, 0, 500)
        if self.margin_modules is not None and self.margin_mm is not None:
            raise InputError("Give the margin in modules or in millimetres, not both.")


class Fit(StrEnum):
    AUTO = "auto"
    CROP = "crop"
    WHOLE = "whole"
    PAD = "pad"


@dataclass(frozen=True)
class Placement:
    fit: Fit = Fit.AUTO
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
