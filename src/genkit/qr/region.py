"""The part of a picture that a code is worked out on, so that megapixels cost little."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from genkit.qr.grid import Grid
from genkit.qr.scanner_model import REACH
from genkit.qr.structure import Floats

WORKING_SIDE = 2048  # gives the largest symbol ten pixels to a module
_STRIP = 2**19  # pixels

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Region:
    picture_size: tuple[int, int]
    box: Box  # on the picture
    size: tuple[int, int]  # that the box is reduced to

    @classmethod
    def around(cls, grid: Grid, picture_size: tuple[int, int]) -> "Region":
        """All of a small picture. Of a large one, what can sway a scanner."""
        width, height = picture_size
        if width * height <= WORKING_SIDE**2:
            return cls(picture_size, (0, 0, width, height), picture_size)
        x0, y0, x1, y1 = map(round, grid.grown(REACH).box)
        x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
        return cls(picture_size, (x0, y0, x1, y1), working_size((x1 - x0, y1 - y0)))

    @property
    def extent(self) -> tuple[int, int]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]

    def crop(self, picture: Image.Image) -> Image.Image:
        return picture.resize(self.size, Image.Resampling.BOX, self.box)

    def crop_map(self, values: Floats) -> Floats:
        """Of a smooth map that covers the picture, at any resolution."""
        whole = Image.fromarray(values)
        x0, y0, x1, y1 = (
            edge * own / full
            for edge, own, full in zip(self.box, whole.size * 2, self.picture_size * 2, strict=True)
        )
        return np.asarray(whole.resize(self.size, Image.Resampling.BILINEAR, (x0, y0, x1, y1)))

    def local(self, grid: Grid) -> Grid:
        """The picture's grid, on a crop."""
        sx, sy = (small / large for small, large in zip(self.size, self.extent, strict=True))
        x, y = sx * (grid.x - self.box[0]), sy * (grid.y - self.box[1])
        return Grid(x, y, sx * grid.width, sy * grid.height, grid.side)

    def enlarged_strips(self, values: Floats) -> Iterator[tuple[Box, Floats]]:
        """A map of the crop at the picture's resolution, a few rows at a time."""
        small = Image.fromarray(values.astype(np.float32))
        (left, top, right, _), (width, height) = self.box, self.extent
        rows = max(_STRIP // width, 1)
        for start in range(0, height, rows):
            end = min(start + rows, height)
            source = 0, start * small.height / height, small.width, end * small.height / height
            strip = small.resize((width, end - start), Image.Resampling.BILINEAR, source)
            yield (left, top + start, right, top + end), np.asarray(strip)


def working_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(WORKING_SIDE / math.sqrt(size[0] * size[1]), 1)
    return round(scale * size[0]), round(scale * size[1])
