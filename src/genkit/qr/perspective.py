"""A symbol seen at any angle: the homography from its modules to a picture's pixels."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import Grid
from genkit.qr.structure import Floats

SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
_SKEW, _STRETCH = 0.12, 0.08  # painted codes that are upright stray a little, too

Box = tuple[float, float, float, float]


def homographies(source: Floats, targets: Floats) -> Floats:
    """The (…, 3, 3) matrices that take four (x, y) points to each (…, 4, 2) of `targets`."""

    def from_basis(points: Floats) -> Floats:
        columns = np.concatenate([points, np.ones_like(points[..., :1])], -1).swapaxes(-1, -2)
        a, b, c, d = np.moveaxis(columns, -1, 0)
        # Cramer's rule, unlike a solver, has no quarrel with three points in a line.
        weights = [np.vecdot(d, np.cross(u, v)) for u, v in ((b, c), (c, a), (a, b))]
        return np.asarray(columns[..., :3] * np.stack(weights, -1)[..., None, :])

    return np.asarray(from_basis(targets) @ np.linalg.inv(from_basis(source)))


def mapped(matrix: Floats, points: Floats) -> Floats:
    return np.asarray(cv2.perspectiveTransform(points[None].astype(float), matrix)[0])


@dataclass(frozen=True)
class Outline:
    """The symbol's own top left, top right, bottom right and bottom left corners, in pixels."""

    corners: Floats
    side: int
    inverted: bool = False  # light on dark

    @property
    def homography(self) -> Floats:
        return homographies(SQUARE * self.side, self.corners)

    @property
    def module(self) -> float:
        """Its mean size in pixels."""
        return math.sqrt(abs(self._area)) / self.side

    @property
    def mirrored(self) -> bool:
        return self._area < 0

    @property
    def _area(self) -> float:
        return float(cv2.contourArea(self.corners.astype(np.float32), oriented=True))

    @property
    def angle(self) -> float:
        """Of its rows, in degrees clockwise."""
        dx, dy = self.corners[1:3].sum(0) - self.corners[[0, 3]].sum(0)
        return math.degrees(math.atan2(dy, dx))

    @property
    def turns(self) -> int:
        """The nearest number of quarter turns, anticlockwise."""
        return round(-self.angle / 90) % 4

    @property
    def grid(self) -> Grid:
        """The nearest grid that is square to the picture's edges."""
        low, high = np.sort(self.corners, axis=0).reshape(2, 2, 2).mean(axis=1)
        (x, y), (width, height) = low.tolist(), ((high - low) / self.side).tolist()
        return Grid(x, y, width, height, self.side)

    @property
    def skew(self) -> float:
        """How far its corners are from those of `grid`, in modules."""
        ordered = np.sort(self.corners, axis=0)
        return float((ordered[1::2] - ordered[::2]).max() / 2 / self.module)

    @property
    def crooked(self) -> bool:
        grid = self.grid
        return self.skew > _SKEW or abs(math.log(grid.width / grid.height)) > _STRETCH

    def transposed(self) -> "Outline":
        """The same place, read as a mirror image."""
        return replace(self, corners=self.corners[[0, 3, 2, 1]])

    def coincides(self, other: "Outline") -> bool:
        apart = min(abs(one.corners - self.corners).max() for one in (other, other.transposed()))
        alike = (self.side, self.inverted) == (other.side, other.inverted)
        return alike and bool(apart < 0.15 * self.module)

    def around(self, margin: float) -> Box:
        return -margin, -margin, self.side + margin, self.side + margin

    def rectified(self, picture: Image.Image, box: Box, pixels: int) -> Image.Image:
        """The `box`, in modules, seen square on with `pixels` to a module."""
        start, extent = np.array(box[:2]), np.subtract(box[2:], box[:2])
        size = np.rint(extent * pixels).astype(int)
        quad = mapped(self.homography, start + SQUARE * extent)
        # Warping does not average, so what it would skip is averaged first.
        factor = max(round(self.module / pixels), 1)
        low = (quad.min(0) - 4 * factor).astype(int).clip(0, np.subtract(picture.size, 1))
        high = (quad.max(0) + 4 * factor).astype(int).clip(low + 1, picture.size)
        part = picture.reduce(factor, (*low.tolist(), *high.tolist()))
        matrix = homographies(SQUARE * size - 0.5, (quad - low) / factor - 0.5)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        return Image.fromarray(
            cv2.warpPerspective(
                np.asarray(part), matrix, size.tolist(), None, flags, cv2.BORDER_REPLICATE
            )
        )
