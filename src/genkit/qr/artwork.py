"""A picture with crisp shapes over it, which raster and vector files both draw."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

Colour = tuple[int, ...]


@dataclass(frozen=True)
class Mark:
    """A filled rectangle with round corners, in the picture's pixels."""

    x: float  # of its centre
    y: float
    width: float
    height: float
    radius: float  # of its corners
    colour: Colour  # in the picture's colour space
    diagonal: bool = False  # turned by 45° about its centre

    @property
    def box(self) -> tuple[float, float, float, float]:
        across, down = (n / 2 * math.sqrt(1 + self.diagonal) for n in (self.width, self.height))
        return self.x - across, self.y - down, self.x + across, self.y + down

    def draw(self, picture: Image.Image) -> None:
        reach = math.hypot(self.width, self.height) / 2 + 1
        left, top = max(int(self.x - reach), 0), max(int(self.y - reach), 0)
        right = min(int(self.x + reach) + 1, picture.width)
        bottom = min(int(self.y + reach) + 1, picture.height)
        x = np.arange(left, right, dtype=np.float32)[None] + 0.5 - self.x
        y = np.arange(top, bottom, dtype=np.float32)[:, None] + 0.5 - self.y
        if self.diagonal:
            x, y = (x + y) / math.sqrt(2), (x - y) / math.sqrt(2)
        x, y = abs(x) - self.width / 2 + self.radius, abs(y) - self.height / 2 + self.radius
        outside = np.hypot(x.clip(0), y.clip(0)) + np.maximum(x, y).clip(max=0) - self.radius
        cover = ((0.5 - outside).clip(0, 1) * 255).round().astype(np.uint8)
        picture.paste(self.colour, (left, top), Image.fromarray(cover))


@dataclass(frozen=True)
class Artwork:
    picture: Image.Image  # sRGB, until `Master.carrying` converts it
    marks: tuple[Mark, ...] = ()  # drawn in this order

    def flattened(self) -> Image.Image:
        flat = self.picture.copy() if self.marks else self.picture
        for mark in self.marks:
            mark.draw(flat)
        return flat
