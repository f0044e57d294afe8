"""Training examples: a source and a target, from pairs or made from single photos."""

import numpy as np
import torch

from genkit.person import keypoints
from genkit.person.data.samples import People, Sitter, read_sitter, varied
from genkit.person.data.sets import Split
from genkit.person.dior.settings import TryOnSettings
from genkit.person.dior.warping import rescaled, shrunk, skeleton_flow, warp
from genkit.person.parses import Part

HOLE = len(Part)  # the label of pixels that the model may not see
_WAIST_HIDDEN, _JACKETED = 0.3, 0.25


class Examples:
    def __init__(self, split: Split, settings: TryOnSettings) -> None:
        self.split, self.size, self.recolour = split, settings.size, settings.hurried
        self.paired = bool(len(split.pairs))

    def moving(self, dice: np.random.Generator) -> list[Sitter]:
        """Without pairs, the source is given a pose towards someone else's: see `posed`."""
        if self.paired:
            numbers = self.split.pairs[dice.integers(len(self.split.pairs))]
            return varied(
                [read_sitter(self.split, n, self.size) for n in numbers], dice, self.recolour
            )
        target = self._anyone(dice)
        other = self.split.shares[dice.integers(len(self.split.shares))]
        towards = np.float32(dice.uniform(0.3, 1)) * np.nan_to_num(other - target.shares)
        source = _with_holes(target, dice, count=1) if dice.random() < 0.5 else target
        return [source._replace(shares=target.shares + towards), target]

    def inpainting(self, dice: np.random.Generator) -> list[Sitter]:
        target = self._anyone(dice)
        return [_with_holes(target, dice, count=int(dice.integers(4))), target]

    def mixed(self, dice: np.random.Generator) -> list[Sitter]:
        return self.moving(dice) if dice.random() < 0.8 else self.inpainting(dice)

    def posed(self, source: People, target: People) -> tuple[People, People]:
        """The source, with its pixels in its pose, and the picture to take the background from."""
        if self.paired:
            return source, source
        height, width = source.parts.shape[-2:]
        points = shrunk(target.points, 2), shrunk(source.points, 2)
        offsets = rescaled(skeleton_flow(*points, (height // 2, width // 2)), (height, width))
        parts = warp(source.parts[:, None], offsets, "nearest")[:, 0].long()
        # Both outlines are cut from the background, or its hole would give the answer away.
        scene = target._replace(parts=torch.maximum(parts, source.parts))
        return People(warp(source.pictures, offsets), source.points, parts), scene

    def _anyone(self, dice: np.random.Generator) -> Sitter:
        sitter = read_sitter(self.split, int(dice.integers(len(self.split.names))), self.size)
        return varied([sitter], dice, self.recolour)[0]


def _with_holes(sitter: Sitter, dice: np.random.Generator, count: int) -> Sitter:
    assert sitter.parts is not None
    parts, size = sitter.parts.copy(), np.array(sitter.parts.shape)
    for _ in range(count):
        middle, reach = dice.normal(0.5, (0.25, 0.15)) * size, dice.uniform(0.03, 0.12, 2) * size
        (top, left), (bottom, right) = np.clip([middle - reach, middle + reach], 0, None).astype(
            int
        )
        parts[top:bottom, left:right] = HOLE
    # A hem or a waistband is often hidden by the other, and a new order must bring it out.
    neck, hips = keypoints.torso(sitter.shares)[:, 1] * size[0]
    if dice.random() < _WAIST_HIDDEN and hips > neck:
        waist = slice(max(int(hips - 0.3 * (hips - neck)), 0), int(hips + 0.15 * (hips - neck)))
        parts[waist][parts[waist] == dice.choice([Part.TOP, Part.BOTTOM])] = HOLE
    # An open jacket leaves a strip of the top, from which the whole must be drawn.
    middle = keypoints.torso(sitter.shares)[:, 0].mean() * size[1]
    if dice.random() < _JACKETED and middle > 0:
        aside = np.abs(np.arange(size[1]) - middle) > dice.uniform(0.03, 0.08) * size[1]
        if (parts[:, ~aside] == Part.TOP).any():
            parts[(parts == Part.TOP) & aside] = HOLE
    return sitter._replace(parts=parts)
