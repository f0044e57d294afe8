"""Training examples: a source and a target, from pairs or made from single photos."""

import numpy as np
import torch

from genkit.person import keypoints
from genkit.person.data.samples import PersonBatch, PersonSample, augment, read_sample
from genkit.person.data.sets import Split
from genkit.person.dior.settings import TryOnSettings
from genkit.person.dior.warping import downscale_points, resize_flow, skeleton_flow, warp
from genkit.person.parses import Part

HOLE = len(Part)  # the label of pixels that the model may not see
_WAIST_HIDDEN, _JACKETED = 0.3, 0.25


class PairSampler:
    def __init__(self, split: Split, settings: TryOnSettings) -> None:
        self.split, self.size, self.recolour = split, settings.size, settings.hurried
        self.paired = bool(len(split.pairs))

    def pose_transfer(self, rng: np.random.Generator) -> list[PersonSample]:
        """Without pairs, the source is given a pose towards someone else's: see `posed`."""
        if self.paired:
            numbers = self.split.pairs[rng.integers(len(self.split.pairs))]
            return augment(
                [read_sample(self.split, n, self.size) for n in numbers], rng, self.recolour
            )
        target = self._random_person(rng)
        other = self.split.norm_points[rng.integers(len(self.split.norm_points))]
        towards = np.float32(rng.uniform(0.3, 1)) * np.nan_to_num(other - target.norm_points)
        source = _with_holes(target, rng, count=1) if rng.random() < 0.5 else target
        return [source._replace(norm_points=target.norm_points + towards), target]

    def inpainting(self, rng: np.random.Generator) -> list[PersonSample]:
        target = self._random_person(rng)
        return [_with_holes(target, rng, count=int(rng.integers(4))), target]

    def mixed(self, rng: np.random.Generator) -> list[PersonSample]:
        return self.pose_transfer(rng) if rng.random() < 0.8 else self.inpainting(rng)

    def posed(self, source: PersonBatch, target: PersonBatch) -> tuple[PersonBatch, PersonBatch]:
        """The source, with its pixels in its pose, and the picture to take the background from."""
        if self.paired:
            return source, source
        height, width = source.parts.shape[-2:]
        points = downscale_points(target.points, 2), downscale_points(source.points, 2)
        offsets = resize_flow(skeleton_flow(*points, (height // 2, width // 2)), (height, width))
        parts = warp(source.parts[:, None], offsets, "nearest")[:, 0].long()
        # Both outlines are cut from the background, or its hole would give the answer away.
        scene = target._replace(parts=torch.maximum(parts, source.parts))
        return PersonBatch(warp(source.pictures, offsets), source.points, parts), scene

    def _random_person(self, rng: np.random.Generator) -> PersonSample:
        sample = read_sample(self.split, int(rng.integers(len(self.split.names))), self.size)
        return augment([sample], rng, self.recolour)[0]


def _with_holes(sample: PersonSample, rng: np.random.Generator, count: int) -> PersonSample:
    assert sample.parts is not None
    parts, size = sample.parts.copy(), np.array(sample.parts.shape)
    for _ in range(count):
        middle, reach = rng.normal(0.5, (0.25, 0.15)) * size, rng.uniform(0.03, 0.12, 2) * size
        (top, left), (bottom, right) = np.clip([middle - reach, middle + reach], 0, None).astype(
            int
        )
        parts[top:bottom, left:right] = HOLE
    # A hem or a waistband is often hidden by the other, and a new order must bring it out.
    neck, hips = keypoints.torso(sample.norm_points)[:, 1] * size[0]
    if rng.random() < _WAIST_HIDDEN and hips > neck:
        waist = slice(max(int(hips - 0.3 * (hips - neck)), 0), int(hips + 0.15 * (hips - neck)))
        parts[waist][parts[waist] == rng.choice([Part.TOP, Part.BOTTOM])] = HOLE
    # An open jacket leaves a strip of the top, from which the whole must be drawn.
    middle = keypoints.torso(sample.norm_points)[:, 0].mean() * size[1]
    if rng.random() < _JACKETED and middle > 0:
        aside = np.abs(np.arange(size[1]) - middle) > rng.uniform(0.03, 0.08) * size[1]
        if (parts[:, ~aside] == Part.TOP).any():
            parts[(parts == Part.TOP) & aside] = HOLE
    return sample._replace(parts=parts)
