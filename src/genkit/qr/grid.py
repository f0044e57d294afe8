"""Where a symbol's modules lie on a picture, and how to measure the picture module by module."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from genkit.qr.structure import Floats

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def grey_of(picture: Image.Image) -> Floats:
    return np.asarray(picture.convert("L"), np.float32) / 255


@dataclass(frozen=True)
class Grid:
    """`side` × `side` modules from (x, y), each `width` × `height` pixels."""

    x: float
    y: float
    width: float
    height: float
    side: int

    @property
    def box(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.x + self.side * self.width, self.y + self.side * self.height

    def grown(self, modules: int) -> "Grid":
        x, y = self.x - modules * self.width, self.y - modules * self.height
        return Grid(x, y, self.width, self.height, self.side + 2 * modules)

    def scaled(self, factor: float) -> "Grid":
        x, y, width, height = (factor * v for v in (self.x, self.y, self.width, self.height))
        return Grid(x, y, width, height, self.side)

    def coordinates(self, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """The centre of each row and each column of pixels, counted in modules."""
        rows, columns = (np.arange(length, dtype=np.float32) + 0.5 for length in shape[:2])
        return (rows - float(self.y)) / float(self.height), (columns - float(self.x)) / float(
            self.width
        )

    def windows(
        self, shape: tuple[int, ...], blur: float | None, shift: tuple[float, float] = (0, 0)
    ) -> tuple[Floats, Floats]:
        """Weights (side, rows) and (side, columns): a Gaussian of `blur` modules on each
        module's centre, or with None, the whole module. A module off the picture gets zeros."""
        both = []
        for along, offset in zip(self.coordinates(shape), shift, strict=True):
            distance = along - (np.arange(self.side, dtype=np.float32)[:, None] + 0.5 + offset)
            if blur is None:
                weights = (abs(distance) <= 0.5).astype(np.float32)
            else:
                weights = np.exp(-0.5 * np.minimum((distance / blur) ** 2, 40))
                weights[abs(distance) > max(3 * blur, 0.5)] = 0
            both.append(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12))
        return both[0], both[1]

    def sample(
        self, values: Floats, blur: float | None = None, shift: tuple[float, float] = (0, 0)
    ) -> Floats:
        rows, columns = self.windows(values.shape, blur, shift)
        return rows @ values @ columns.T


def box_filter(size: int, window: float) -> Floats:
    """A matrix that averages `window` neighbours. Near the ends, its rows add up to less than 1."""
    distance = abs(np.arange(size)[:, None] - np.arange(size))
    weights: Floats = (np.clip(window / 2 + 0.5 - distance, 0, 1) / window).astype(np.float32)
    return weights


def local_mean(values: Floats, window: float) -> Floats:
    rows, columns = (box_filter(length, window) for length in values.shape)
    mean: Floats = rows @ values @ columns.T / np.outer(rows.sum(axis=1), columns.sum(axis=1))
    return mean
