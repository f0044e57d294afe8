"""A picture resampled to a few pixels a module, so that a code costs the same at any size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import Grid
from genkit.qr.structure import Bits, Floats

REACH = 6  # modules around the symbol that can sway a threshold
_PITCH, _DENSE_PITCH, _DENSE_FROM = 7, 5, 81  # odd, so that a module has a centre pixel
PLUS = ((1, 0), (-1, 0), (0, 1), (0, -1))  # the pixels beside a centre
CROSS = ((1, 1), (-1, -1), (1, -1), (-1, 1))
_STRIP = 2**19  # pixels

Box = tuple[int, int, int, int]
_Array = TypeVar("_Array", Floats, Bits)


@dataclass(frozen=True)
class Lattice:
    """The symbol, and as much of its surround as the picture has."""

    grid: Grid  # on the picture
    picture_size: tuple[int, int]
    pitch: int  # pixels to a module
    border: Box  # pixels to the left of, above, to the right of and below the symbol

    @classmethod
    def around(cls, grid: Grid, picture_size: tuple[int, int]) -> "Lattice":
        pitch = _PITCH if grid.side < _DENSE_FROM else _DENSE_PITCH
        x0, y0, x1, y1 = grid.box
        gaps = x0, y0, picture_size[0] - x1, picture_size[1] - y1
        left, top, right, bottom = (
            math.floor(min(max(gap / module, 0), REACH) * pitch)
            for gap, module in zip(gaps, (grid.width, grid.height) * 2, strict=True)
        )
        return cls(grid, picture_size, pitch, (left, top, right, bottom))

    @property
    def local(self) -> Grid:
        return Grid(*self.border[:2], self.pitch, self.pitch, self.grid.side)

    @property
    def shape(self) -> tuple[int, int]:
        (left, top, right, bottom), span = self.border, self.grid.side * self.pitch
        return top + span + bottom, left + span + right

    @property
    def box(self) -> tuple[float, float, float, float]:
        """On the picture."""
        steps = np.array([-self.grid.width, -self.grid.height, self.grid.width, self.grid.height])
        x0, y0, x1, y1 = (self.grid.box + steps * self.border / self.pitch).tolist()
        return x0, y0, x1, y1

    def resample(self, picture: Image.Image, pitch: float | None = None) -> Floats:
        """From 0 to 1. `picture` may be any map that covers the picture, at any resolution."""
        height, width = (round(n * (pitch or self.pitch) / self.pitch) for n in self.shape)
        limits = np.array(picture.size * 2)
        box = (np.array(self.box) * limits / (self.picture_size * 2)).clip(0, limits)
        reduces = box[2] - box[0] > width
        how = Image.Resampling.BOX if reduces else Image.Resampling.BILINEAR
        if picture.mode == "1":
            picture = picture.convert("L")
        values = np.asarray(picture.resize((width, height), how, tuple(box)), np.float32)
        return values if picture.mode == "F" else values / 255

    def centres(self, values: _Array, down: int = 0, right: int = 0) -> _Array:
        """A view of each module's centre pixel, or of one beside it."""
        span = self.grid.side * self.pitch
        x, y = self.border[0] + self.pitch // 2 + right, self.border[1] + self.pitch // 2 + down
        return values[y : y + span : self.pitch, x : x + span : self.pitch]

    def means(self, values: Floats) -> Floats:
        """Of each module of the symbol and its `REACH`, with 0 for what is off the picture."""
        left, top, right, bottom = (REACH * self.pitch - length for length in self.border)
        whole = cv2.copyMakeBorder(values, top, bottom, left, right, cv2.BORDER_CONSTANT)
        means: Floats = cv2.resize(
            whole, (self.grid.side + 2 * REACH,) * 2, interpolation=cv2.INTER_AREA
        )
        return means

    def inner_means(self, values: Floats) -> Floats:
        return self.means(values)[REACH:-REACH, REACH:-REACH]

    def spread(self, modules: Floats | Bits) -> Floats:
        """Each module's value on its pixels, for the symbol alone or with its `REACH`."""
        values = np.pad(modules.astype(np.float32), REACH * (len(modules) == self.grid.side))
        whole = cv2.resize(
            values,
            (len(values) * self.pitch,) * 2,
            interpolation=cv2.INTER_NEAREST_EXACT,
        )
        x, y = (REACH * self.pitch - length for length in self.border[:2])
        part: Floats = whole[y : y + self.shape[0], x : x + self.shape[1]]
        return part

    def outside(self) -> Floats:
        """How many modules each pixel lies outside the symbol; less than 0 within it."""
        half = self.grid.side / 2
        rows, columns = self.local.coordinates(self.shape)
        distance: Floats = np.maximum(abs(rows - half)[:, None], abs(columns - half)) - half
        return distance

    def strips(self) -> Iterator[tuple[Box, Floats, Floats]]:
        """The picture a few rows at a time, with where its rows and columns lie on the lattice."""
        width, height = self.picture_size
        x0, y0, x1, y1 = map(round, self.grid.grown(REACH).box)
        x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
        rows, columns = (
            along * self.pitch + border - 0.5
            for along, border in zip(
                self.grid.coordinates((height, width)), self.border[1::-1], strict=True
            )
        )
        step = max(_STRIP // (x1 - x0), 1)
        for start in range(y0, y1, step):
            end = min(start + step, y1)
            yield (x0, start, x1, end), rows[start:end], columns[x0:x1]
