"""Cutting a photo of any size so that its person stands as those in the training set did."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field

from genkit.person import keypoints
from genkit.person.keypoints import Extent, Points

_FLAT = 0.8
_SAME_SHAPE = 0.06
_LEEWAY = 0.04  # of a side, past what the training set shows


@dataclass(frozen=True)
class Frame:
    """A box on a photo, in pixel edges. It may overhang."""

    left: float
    top: float
    width: float
    height: float

    def shares(self, points: Points) -> Points:
        corner = np.array([self.left, self.top], np.float32)
        return keypoints.to_shares(points - corner, (self.width, self.height))

    def cut(self, photo: Image.Image, extent: Extent) -> Image.Image:
        """Where the box overhangs, the photo's edge is drawn out."""
        inside, (left, top, right, bottom) = self._overlap(photo.size, extent)
        part = photo.resize((right - left, bottom - top), Image.Resampling.BICUBIC, inside)
        margins = (top, extent[1] - bottom), (left, extent[0] - right), (0, 0)
        return Image.fromarray(np.pad(np.asarray(part), margins, mode="edge"))

    def cut_labels(self, labels: Image.Image, extent: Extent) -> Image.Image:
        across, down = self.width / extent[0], self.height / extent[1]
        return labels.transform(
            extent, Image.Transform.AFFINE, (across, 0, self.left, 0, down, self.top)
        )

    def restore(self, cut: Image.Image, photo: Extent) -> Image.Image:
        """The inverse of `cut`: zero wherever the box does not reach."""
        across, down = cut.width / self.width, cut.height / self.height
        mapping = across, 0, -self.left * across, 0, down, -self.top * down
        return cut.transform(photo, Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC)

    def _overlap(
        self, photo: Extent, extent: Extent
    ) -> tuple[tuple[float, float, float, float], list[int]]:
        """What the box and the photo share: in the photo's pixels, and in the cut's."""
        corner, scale = (
            np.array([self.left, self.top]),
            np.divide(extent, (self.width, self.height)),
        )
        first = np.ceil(-corner * scale - 1e-6).clip(0, np.subtract(extent, 1))
        last = np.floor((photo - corner) * scale + 1e-6).clip(first + 1, extent)
        left, top, right, bottom = (corner + [first, last] / scale).clip(0, photo).ravel().tolist()
        return (left, top, right, bottom), [int(edge) for edge in (*first, *last)]


class Staging(BaseModel, frozen=True):
    """How the people of a training set stand in their pictures."""

    aspect: float = Field(gt=0.05, lt=20)  # width over height
    # The torso's middle (x, y) and its length, as shares of the picture; each low, usual, high.
    x: tuple[float, float, float]
    y: tuple[float, float, float]
    length: tuple[float, float, float]
    drawn: bool = False  # whether they are drawings

    @classmethod
    def of(cls, shares: Points, aspect: float) -> "Staging":
        places = _torso_places(shares * np.array([aspect, 1], np.float32)) / (aspect, 1, 1)
        if not len(places):
            return cls(aspect=aspect, x=(0, 0.5, 1), y=(0, 0.4, 1), length=(0, 0.3, 1))
        x, y, length = np.percentile(places, (1, 50, 99), axis=0).T.round(4).tolist()
        return cls(aspect=aspect, x=x, y=y, length=length)

    def shown(self, extent: Extent) -> Extent:
        """The size at which a picture of the model's `extent` is not stretched."""
        return max(1, round(extent[1] * self.aspect)), extent[1]

    def followed(self, shares: Points) -> Points:
        """The camera pans to keep each pose where the training set has people."""
        middles = keypoints.torso(shares).mean(axis=-2, keepdims=True)
        low, _, high = np.transpose([self.x, self.y])
        pan = np.nan_to_num(middles.clip(low - _LEEWAY, high + _LEEWAY) - middles)
        return np.asarray(shares + pan, np.float32)

    def frame(self, poses: Points, canvas: Extent) -> Frame:
        """One box for all of `poses` (n, 18, 2): the whole canvas, if that is framed as usual."""
        width, height = canvas
        places = _torso_places(poses + 0.5)
        if not len(places):
            height = max(height, round(width / self.aspect))
            middle, top = width / 2, (canvas[1] - height) / 2
            return Frame(middle - height * self.aspect / 2, top, height * self.aspect, height)
        x, y, length = np.median(places, axis=0).tolist()
        measured = (x / width, self.x), (y / height, self.y), (length / height, self.length)
        usual = all(low - _LEEWAY <= value <= high + _LEEWAY for value, (low, _, high) in measured)
        if usual and abs(width / height / self.aspect - 1) < _SAME_SHAPE:
            return Frame(0, 0, width, height)
        tall = length / self.length[1]
        wide = tall * self.aspect
        return Frame(x - self.x[1] * wide, y - self.y[1] * tall, wide, tall)


def is_drawn(image: Image.Image) -> bool:
    """Whether its middle is flat colour, as no camera's is."""
    middle = np.asarray(ImageOps.fit(image.convert("L"), (64, 128), Image.Resampling.NEAREST, 0.1))
    return bool((np.abs(np.diff(middle.astype(int), axis=0)) <= 1).mean() > _FLAT)


def _torso_places(points: Points) -> Points:
    """x, y and length for each pose that shows a torso."""
    neck, hips = np.moveaxis(keypoints.torso(points), -2, 0)
    places = np.column_stack([(neck + hips) / 2, np.linalg.norm(neck - hips, axis=-1)])
    return np.asarray(places[places[:, 2] > 0])
