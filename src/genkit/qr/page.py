"""Where a code lies on paper: its margin, its size and its resolution."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from genkit.qr.grid import Grid
from genkit.qr.lengths import MM_PER_INCH
from genkit.qr.master import Box
from genkit.qr.settings import LONGEST_MM, Printing
from genkit.qr.structure import Floats
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import MOST_PIXELS

LEAST_MODULE_MM = 0.5  # a rule of thumb for phones
FEWEST_PIXELS = 4  # to a module


@dataclass(frozen=True)
class Page:
    frame: Box  # on the picture; it is larger where the margin needs room
    margin: float  # in the picture's pixels
    size: tuple[int, int]
    dpi: float
    width_mm: float

    @classmethod
    def around(
        cls,
        grid: Grid,
        size: tuple[int, int],
        own_dpi: float | None,
        printing: Printing,
        fixed: bool = False,
    ) -> "Page":
        """For a picture of `size`. If that is `fixed`, it shrinks to make room for the margin."""
        dpi = printing.dpi_for(size[0], own_dpi)
        width_mm = printing.width_mm or (size[0] / dpi * MM_PER_INCH if fixed else None)
        margin = (printing.margin_modules or 0) * grid.width
        if printing.margin_mm and width_mm:
            margin = _margin_at(printing.margin_mm / width_mm, grid, size[0])
        elif printing.margin_mm:
            margin = printing.margin_mm / MM_PER_INCH * dpi
        x0, y0, x1, y1 = _grown(grid, margin)
        frame = min(x0, 0), min(y0, 0), max(x1, size[0]), max(y1, size[1])
        width, height = frame[2] - frame[0], frame[3] - frame[1]
        pixels = printing.pixels or (size[0] if fixed else width)
        width_mm = width_mm or pixels / dpi * MM_PER_INCH
        dpi = printing.dpi_for(pixels, own_dpi)
        return cls(frame, margin, (pixels, round(height * pixels / width)), dpi, width_mm)

    @property
    def height_mm(self) -> float:
        return self.width_mm * self.size[1] / self.size[0]

    def moved(self, grid: Grid) -> Grid:
        """From the picture to the page."""
        shifted = replace(grid, x=grid.x - self.frame[0], y=grid.y - self.frame[1])
        return shifted.scaled(self._zoom)

    def moved_map(self, values: Floats, size: tuple[int, int]) -> Floats:
        """From a picture of `size` to the page, at the map's own resolution."""
        (height, width), (x0, y0, x1, y1) = values.shape, self.frame
        down = round(-y0 * height / size[1]), round((y1 / size[1] - 1) * height)
        across = round(-x0 * width / size[0]), round((x1 / size[0] - 1) * width)
        return np.pad(values, (down, across), constant_values=values.min())

    def least_width_mm(self, grid: Grid) -> int:
        """Of the whole page, for a grid that lies on it."""
        return math.ceil(round(self.size[0] / grid.width * LEAST_MODULE_MM, 2))

    def is_too_small(self, grid: Grid) -> bool:
        return round(grid.width * self.width_mm / self.size[0], 3) < LEAST_MODULE_MM

    def require_printable(self, grid: Grid, printing: Printing) -> None:
        """`grid` lies on the page."""
        if self.is_too_small(grid) and (printing.width_mm or printing.dpi):
            cure = "Raise --width" if printing.width_mm else "Lower --dpi"
            raise InputError(
                f"At {self.width_mm:.4g} mm wide the code is too small to scan: the picture needs "
                f"{self.least_width_mm(grid)} mm. {cure}, give the code more of the picture, or "
                "shorten --url."
            )
        if grid.width < FEWEST_PIXELS and printing.pixels:
            dpi = math.ceil(self.dpi * FEWEST_PIXELS / grid.width)
            raise InputError(f"--dpi is too low for this code at this --width. It needs {dpi}.")
        if self.size[0] * self.size[1] > MOST_PIXELS:
            raise InputError(
                f"The file would be {self.size[0]:,}×{self.size[1]:,} pixels, over the limit of "
                f"{MOST_PIXELS // 10**6} megapixels. Lower --dpi or --margin."
            )
        if max(self.width_mm, self.height_mm) > LONGEST_MM and printing.format.is_vector:
            raise InputError(f"The page would be over {LONGEST_MM} mm long. Lower --width.")

    def quiet_zone(self, grid: Grid) -> Image.Image | None:
        """A mode 1 picture of the margin round a grid that lies on the page."""
        if not self.margin:
            return None
        ring = Image.new("1", self.size)
        ring.paste(1, _grown(grid, self.margin * self._zoom))
        ring.paste(0, _grown(grid, 0))
        return ring

    @property
    def _zoom(self) -> float:
        return self.size[0] / (self.frame[2] - self.frame[0])


def _grown(grid: Grid, pixels: float) -> Box:
    x0, y0, x1, y1 = grid.box
    return round(x0 - pixels), round(y0 - pixels), round(x1 + pixels), round(y1 + pixels)


def _margin_at(share: float, grid: Grid, width: int) -> float:
    """The margin that is this share of the page, which it may widen on either side."""
    if share >= 0.5:
        raise InputError("--margin leaves no room for the code. Narrow it, or raise --width.")
    left, _, right, _ = grid.box
    return share * max(
        width, max(width - left, right) / (1 - share), (right - left) / (1 - 2 * share)
    )
