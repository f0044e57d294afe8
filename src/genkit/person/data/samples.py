"""People at a model's size: samples, their augmentation, and batches of tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from genkit.person import keypoints, parses
from genkit.person.data.sets import Split
from genkit.person.keypoints import Points, Size
from genkit.runtime.errors import GenkitError
from genkit.runtime.pictures import read_picture

_RECOLOUR_PROBABILITY = 0.6
_CURVE_STD = 38  # levels


class PersonSample(NamedTuple):
    """One person, before any tensor: what a loading thread makes."""

    pixels: NDArray[np.uint8]  # (height, width, 3)
    norm_points: Points
    parts: NDArray[np.uint8] | None = None

    def mirrored(self) -> "PersonSample":
        norm_points = self.norm_points[keypoints.MIRRORED]
        norm_points[:, 0] = 1 - norm_points[:, 0]
        parts = None if self.parts is None else self.parts[:, ::-1]
        return PersonSample(self.pixels[:, ::-1], norm_points, parts)


class PersonBatch(NamedTuple):
    pictures: Tensor  # (n, 3, height, width), from -1 to 1
    points: Tensor  # (n, 18, 2), in pixels
    parts: Tensor  # (n, height, width); all background if there are no parses

    @classmethod
    def of(cls, samples: Sequence[PersonSample], device: torch.device) -> "PersonBatch":
        pixels = torch.from_numpy(np.stack([sample.pixels for sample in samples])).to(device)
        height, width = pixels.shape[1:3]
        points = keypoints.denormalize(np.stack([s.norm_points for s in samples]), (width, height))
        blank = np.zeros((height, width), np.uint8)
        parts = np.stack([blank if sample.parts is None else sample.parts for sample in samples])
        return cls(
            pixels.permute(0, 3, 1, 2) / 127.5 - 1,
            torch.from_numpy(points).to(device),
            torch.from_numpy(parts).to(device).long(),
        )


def read_sample(split: Split, number: int, size: Size) -> PersonSample:
    picture = read_picture(split.pictures[number], max(size))
    parts = None
    if split.parses:
        indices = parses.resize(parses.read_indices(split.parses[number]), size)
        parts = parses.parts_of(parses.as_lip(indices, split.labels))
    pixels = np.asarray(picture.resize(size, Image.Resampling.BICUBIC))
    return PersonSample(pixels, split.norm_points[number], parts)


def read_batch(
    split: Split, numbers: Sequence[int] | NDArray[np.int_], size: Size, device: torch.device
) -> PersonBatch:
    return PersonBatch.of([read_sample(split, number, size) for number in numbers], device)


def to_uint8(pictures: Tensor) -> Tensor:
    if not pictures.isfinite().all():
        raise GenkitError("The model drew values that are not numbers. Try --dtype fp32.")
    return ((pictures.float().clamp(-1, 1) + 1) * 127.5).round().byte()


def to_images(pictures: Tensor) -> list[Image.Image]:
    return list(map(Image.fromarray, to_uint8(pictures).permute(0, 2, 3, 1).cpu().numpy()))


def skeletons(people: PersonBatch) -> list[Image.Image]:
    height, width = people.pictures.shape[-2:]
    blank = Image.new("RGB", (width, height))
    return [keypoints.draw_skeleton(points, blank) for points in people.points.cpu().numpy()]


def augment(
    samples: list[PersonSample], rng: np.random.Generator, recolour: bool
) -> list[PersonSample]:
    """The same mirroring and the same new colours for all of them."""
    if rng.random() < 0.5:
        samples = [sample.mirrored() for sample in samples]
    if recolour and rng.random() < _RECOLOUR_PROBABILITY:
        channels, curves = rng.permutation(3), _tone_curves(rng)
        samples = [
            sample._replace(
                pixels=np.dstack([curves[c].take(sample.pixels[..., c]) for c in channels])
            )
            for sample in samples
        ]
    return samples


def _tone_curves(rng: np.random.Generator) -> NDArray[np.uint8]:
    """A tone curve a channel. Darks and lights get different tints, so grey clothes get colours."""
    knots, levels = np.linspace(0, 255, 4), np.arange(256)
    bent = [np.interp(levels, knots, knots + rng.normal(0, _CURVE_STD, 4)) for _ in range(3)]
    return np.clip(bent, 0, 255).round().astype(np.uint8)
