"""Cropping a photo of any size so that its person stands as those in the training set did."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, Field

from genkit.person import keypoints
from genkit.person.keypoints import Points, Size

_FLAT = 0.8
_ASPECT_TOLERANCE = 0.06
_TOLERANCE = 0.04  # of a side, past what the training set shows


@dataclass(frozen=True)
class CropBox:
    """A box on a photo, in pixel edges. It may overhang."""

    left: float
    top: float
    width: float
    height: float

    def normalize(self, points: Points) -> Points:
        corner = np.array([self.left, self.top], np.float32)
        return keypoints.normalize(points - corner, (self.width, self.height))

    def crop(self, photo: Image.Image, size: Size) -> Image.Image:
        """Where the box overhangs, the photo's edge is repeated."""
        inside, (left, top, right, bottom) = self._overlap(photo.size, size)
        part = photo.resize((right - left, bottom - top), Image.Resampling.BICUBIC, inside)
        margins = (top, size[1] - bottom), (left, size[0] - right), (0, 0)
        return Image.fromarray(np.pad(np.asarray(part), margins, mode="edge"))

    def crop_labels(self, labels: Image.Image, size: Size) -> Image.Image:
        across, down = self.width / size[0], self.height / size[1]
        return labels.transform(
            size, Image.Transform.AFFINE, (across, 0, self.left, 0, down, self.top)
        )

    def uncrop(self, cropped: Image.Image, photo: Size) -> Image.Image:
        """The inverse of `crop`: zero wherever the box does not reach."""
        across, down = cropped.width / self.width, cropped.height / self.height
        mapping = across, 0, -self.left * across, 0, down, -self.top * down
        return cropped.transform(photo, Image.Transform.AFFINE, mapping, Image.Resampling.BICUBIC)

    def _overlap(
        self, photo: Size, size: Size
    ) -> tuple[tuple[float, float, float, float], list[int]]:
        """What the box and the photo share: in the photo's pixels, and in the crop's."""
        corner, scale = np.array([self.left, self.top]), np.divide(size, (self.width, self.height))
        first = np.ceil(-corner * scale - 1e-6).clip(0, np.subtract(size, 1))
        last = np.floor((photo - corner) * scale + 1e-6).clip(first + 1, size)
        left, top, right, bottom = (corner + [first, last] / scale).clip(0, photo).ravel().tolist()
        return (left, top, right, bottom), [int(edge) for edge in (*first, *last)]


class Framing(BaseModel, frozen=True):
    """How the people of a training set stand in their pictures."""

    aspect: float = Field(gt=0.05, lt=20)  # width over height
    # The torso's middle (x, y) and its length, normalised; each low, usual, high.
    x: tuple[float, float, float]
    y: tuple[float, float, float]
    length: tuple[float, float, float]
    drawn: bool = False  # whether they are drawings

    @classmethod
    def of(cls, norm_points: Points, aspect: float) -> "Framing":
        places = _torso_places(norm_points * np.array([aspect, 1], np.float32)) / (aspect, 1, 1)
        if not len(places):
            return cls(aspect=aspect, x=(0, 0.5, 1), y=(0, 0.4, 1), length=(0, 0.3, 1))
        x, y, length = np.percentile(places, (1, 50, 99), axis=0).T.round(4).tolist()
        return cls(aspect=aspect, x=x, y=y, length=length)

    def display_size(self, size: Size) -> Size:
        """The size at which a picture of the model's `size` is not stretched."""
        return max(1, round(size[1] * self.aspect)), size[1]

    def recentre(self, norm_points: Points) -> Points:
        """The camera pans to keep each pose where the training set has people."""
        middles = keypoints.torso(norm_points).mean(axis=-2, keepdims=True)
        low, _, high = np.transpose([self.x, self.y])
        pan = np.nan_to_num(middles.clip(low - _TOLERANCE, high + _TOLERANCE) - middles)
        return np.asarray(norm_points + pan, np.float32)

    def crop_box(self, poses: Points, canvas: Size) -> CropBox:
        """One box for all of `poses` (n, 18, 2): the whole canvas, if that is framed as usual."""
        width, height = canvas
        places = _torso_places(poses + 0.5)
        if not len(places):
            height = max(height, round(width / self.aspect))
            middle, top = width / 2, (canvas[1] - height) / 2
            return CropBox(middle - height * self.aspect / 2, top, height * self.aspect, height)
        x, y, length = np.median(places, axis=0).tolist()
        measured = (x / width, self.x), (y / height, self.y), (length / height, self.length)
        usual = all(
            low - _TOLERANCE <= value <= high + _TOLERANCE for value, (low, _, high) in measured
        )
        if usual and abs(width / height / self.aspect - 1) < _ASPECT_TOLERANCE:
            return CropBox(0, 0, width, height)
        tall = length / self.length[1]
        wide = tall * self.aspect
        return CropBox(x - self.x[1] * wide, y - self.y[1] * tall, wide, tall)


def is_drawn(image: Image.Image) -> bool:
    """Whether its middle is flat colour, as no camera's is."""
    middle = np.asarray(ImageOps.fit(image.convert("L"), (64, 128), Image.Resampling.NEAREST, 0.1))
    return bool((np.abs(np.diff(middle.astype(int), axis=0)) <= 1).mean() > _FLAT)


def _torso_places(points: Points) -> Points:
    """x, y and length for each pose that shows a torso."""
    neck, hips = np.moveaxis(keypoints.torso(points), -2, 0)
    places = np.column_stack([(neck + hips) / 2, np.linalg.norm(neck - hips, axis=-1)])
    return np.asarray(places[places[:, 2] > 0])
