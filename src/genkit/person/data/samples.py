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
from genkit.person.keypoints import Extent, Points
from genkit.runtime.errors import GenkitError
from genkit.runtime.pictures import read_picture

_SHARE = 0.6
_SPREAD = 38  # levels


class Sitter(NamedTuple):
    """One person, before any tensor: what a loading thread makes."""

    pixels: NDArray[np.uint8]  # (height, width, 3)
    shares: Points
    parts: NDArray[np.uint8] | None = None

    def mirrored(self) -> "Sitter":
        shares = self.shares[keypoints.MIRRORED] * np.array([-1, 1], np.float32) + np.array(
            [1, 0], np.float32
        )
        parts = None if self.parts is None else self.parts[:, ::-1]
        return Sitter(self.pixels[:, ::-1], shares, parts)


class People(NamedTuple):
    pictures: Tensor  # (n, 3, height, width), from -1 to 1
    points: Tensor  # (n, 18, 2), in pixels
    parts: Tensor  # (n, height, width); all background if there are no parses

    @classmethod
    def of(cls, sitters: Sequence[Sitter], device: torch.device) -> "People":
        pixels = torch.from_numpy(np.stack([sitter.pixels for sitter in sitters])).to(device)
        height, width = pixels.shape[1:3]
        points = keypoints.to_pixels(np.stack([s.shares for s in sitters]), (width, height))
        blank = np.zeros((height, width), np.uint8)
        parts = np.stack([blank if sitter.parts is None else sitter.parts for sitter in sitters])
        return cls(
            pixels.permute(0, 3, 1, 2) / 127.5 - 1,
            torch.from_numpy(points).to(device),
            torch.from_numpy(parts).to(device).long(),
        )


def read_sitter(split: Split, number: int, extent: Extent) -> Sitter:
    picture = read_picture(split.pictures[number], max(extent))
    parts = None
    if split.parses:
        indices = parses.resized(parses.read_indices(split.parses[number]), extent)
        parts = parses.parts_of(parses.as_lip(indices, split.labels))
    pixels = np.asarray(picture.resize(extent, Image.Resampling.BICUBIC))
    return Sitter(pixels, split.shares[number], parts)


def read_people(
    split: Split, numbers: Sequence[int] | NDArray[np.int_], extent: Extent, device: torch.device
) -> People:
    return People.of([read_sitter(split, number, extent) for number in numbers], device)


def as_levels(pictures: Tensor) -> Tensor:
    if not pictures.isfinite().all():
        raise GenkitError("The model drew values that are not numbers. Try --dtype fp32.")
    return ((pictures.float().clamp(-1, 1) + 1) * 127.5).round().byte()


def as_images(pictures: Tensor) -> list[Image.Image]:
    return list(map(Image.fromarray, as_levels(pictures).permute(0, 2, 3, 1).cpu().numpy()))


def skeletons(people: People) -> list[Image.Image]:
    height, width = people.pictures.shape[-2:]
    blank = Image.new("RGB", (width, height))
    return [keypoints.draw_skeleton(points, blank) for points in people.points.cpu().numpy()]


def varied(sitters: list[Sitter], dice: np.random.Generator, recolour: bool) -> list[Sitter]:
    """The same mirroring and the same new colours for all of them."""
    if dice.random() < 0.5:
        sitters = [sitter.mirrored() for sitter in sitters]
    if recolour and dice.random() < _SHARE:
        channels, curves = dice.permutation(3), _curves(dice)
        sitters = [
            sitter._replace(
                pixels=np.dstack([curves[c].take(sitter.pixels[..., c]) for c in channels])
            )
            for sitter in sitters
        ]
    return sitters


def _curves(dice: np.random.Generator) -> NDArray[np.uint8]:
    """A tone curve a channel. Darks and lights get different tints, so grey clothes get colours."""
    knots, levels = np.linspace(0, 255, 4), np.arange(256)
    bent = [np.interp(levels, knots, knots + dice.normal(0, _SPREAD, 4)) for _ in range(3)]
    return np.clip(bent, 0, 255).round().astype(np.uint8)
