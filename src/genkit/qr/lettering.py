"""Letters and logo marks: shapes with a sharp edge and the same two tones all the way round.

Fur, foliage and brick have sharp edges too, but their tones wander along each outline.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Values = NDArray[np.float64]

_LEAST_CONTRAST = 45  # of 255
_THRESHOLDS = range(28, 240, 40)  # closer than the least contrast, so one cuts every edge
_LEAST_SIZE = 6  # pixels
_LEAST_MARK = 16  # anything smaller counts only in a row
_MOST_LETTERS = 600  # at one threshold; bounds the search for rows
_BAND, _DEPTH = 4, 24  # pixels covered outside and inside an outline
_REDUCTION = 3
# How far the less flat side's tone may wander, as a share of the contrast. Reducing smooths the
# grain out of bricks and leaves, so less is allowed there.
_ROUGHNESS, _REDUCED_ROUGHNESS = 0.3, 0.05


def find_lettering(rgb: Pixels) -> Mask:
    """The shapes and a thin band round them. Sizes are set for a picture of about 640 pixels."""
    height, width = rgb.shape[:2]
    # A small logo that was enlarged has soft edges, which are sharp again in a reduced copy.
    reduced_size = -(-width // _REDUCTION), -(-height // _REDUCTION)
    reduced = cv2.resize(rgb, reduced_size, interpolation=cv2.INTER_AREA)
    coarse = _covered(reduced, 1 / _REDUCTION, _REDUCED_ROUGHNESS).astype(np.float32)
    found: Mask = _covered(rgb, 1, _ROUGHNESS) | (cv2.resize(coarse, (width, height)) > 0.5)
    return found


def _covered(rgb: Pixels, scale: float, roughness: float) -> Mask:
    outlines = np.zeros(rgb.shape[:2], np.uint8)
    shapes = np.zeros(rgb.shape[:2], bool)
    # Chroma too: red on green may have no edge in luma.
    for channel in cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)):
        for light in (channel, ~channel):
            edges = _Edges.of(light)
            for threshold in _THRESHOLDS:
                _mark_light_shapes(light > threshold, edges, roughness, outlines, shapes)
    distance = cv2.distanceTransform(1 - outlines, cv2.DIST_L2, 3)
    covered: Mask = (distance <= scale * _BAND) | (shapes & (distance <= scale * _DEPTH))
    return covered


@dataclass(frozen=True)
class _Edges:
    """The tones on either side of each pixel, flattened."""

    ink: Pixels
    ground: Pixels
    step: Pixels  # the part of their difference that lies within one pixel's reach

    @classmethod
    def of(cls, light: Pixels) -> "_Edges":
        near, far = _square(3), _square(7)
        step = cv2.morphologyEx(light, cv2.MORPH_GRADIENT, near)
        return cls(cv2.dilate(light, far).ravel(), cv2.erode(light, far).ravel(), step.ravel())


def _mark_light_shapes(
    above: Mask, edges: _Edges, roughness: float, outlines: Pixels, shapes: Mask
) -> None:
    binary = above.view(np.uint8)
    rim = np.flatnonzero(binary > cv2.erode(binary, _square(3)))
    if not (edges.step[rim] >= _LEAST_CONTRAST).any():
        return
    count, labels = cv2.connectedComponents(binary)
    owner = labels.ravel()[rim].astype(np.intp)
    length = np.maximum(np.bincount(owner, minlength=count), 1)

    def mean_and_spread(values: Pixels) -> tuple[Values, Values]:
        along = values[rim].astype(np.float64)
        mean, square = (np.bincount(owner, v, count) / length for v in (along, along**2))
        return mean, np.sqrt(np.maximum(square - mean**2, 0))

    (ink, ink_spread), (ground, ground_spread) = map(mean_and_spread, (edges.ink, edges.ground))
    contrast = np.maximum(ink - ground, 1)
    ink_spread, ground_spread = ink_spread / contrast, ground_spread / contrast
    sharpness = mean_and_spread(edges.step)[0] / contrast
    plausible = (contrast >= _LEAST_CONTRAST) & (sharpness > 0.55)
    rows, columns = np.divmod(rim, above.shape[1])
    (top, bottom), (left, right) = (_bounds(each, owner, count) for each in (rows, columns))
    size = np.maximum(bottom - top, right - left)
    # The page is a shape too. It reaches most sides of the picture.
    sides = labels[0], labels[-1], labels[:, 0], labels[:, -1]
    plausible &= np.sum([np.bincount(side, minlength=count) > 0 for side in sides], axis=0) < 3

    # Thin strokes never reach the ink's full tone, and a photograph behind letters has no tone of
    # its own, so one flat side is enough.
    flatter, rougher = np.sort([ink_spread, ground_spread], axis=0)
    plausible &= rougher < roughness
    mark = (size >= _LEAST_MARK) & (flatter < 0.025) & (rougher < 0.12)
    mark |= (size >= 2 * _LEAST_MARK) & (ink_spread < 0.015) & (contrast > 100)
    letter = plausible & (size >= _LEAST_SIZE) & (flatter < 0.05)
    few = np.flatnonzero(letter)
    few = few[np.lexsort((left[few], top[few], -length[few]))[:_MOST_LETTERS]]
    chosen = plausible & mark
    chosen[few] |= _in_a_row(left[few], top[few], right[few], bottom[few], ink[few], contrast[few])
    if chosen.any():
        outlines.ravel()[rim[chosen[owner]]] = 1
        shapes |= chosen.take(labels)


def _in_a_row(
    left: Values, top: Values, right: Values, bottom: Values, ink: Values, contrast: Values
) -> Mask:
    """Which shapes are among three or more side by side, of like height and tone."""
    height, middle = bottom - top, (top + bottom) / 2
    taller, shorter = np.maximum.outer(height, height), np.minimum.outer(height, height)
    gap = np.maximum.outer(left, left) - np.minimum.outer(right, right)
    beside = (
        (taller < 2 * shorter)
        & (shorter >= _LEAST_SIZE - 1)
        & (abs(middle[:, None] - middle) < 0.35 * taller)
        & (gap < taller)
        & (gap > -0.3 * shorter)
        & (abs(ink[:, None] - ink) < 0.2 * contrast)
    )
    np.fill_diagonal(beside, False)
    inner = beside.sum(axis=1) >= 2
    in_row: Mask = inner | beside[:, inner].any(axis=1)
    return in_row


def _bounds(
    positions: NDArray[np.intp], owner: NDArray[np.intp], count: int
) -> tuple[Values, Values]:
    first, last = np.full(count, positions.max()), np.zeros(count, np.intp)
    np.minimum.at(first, owner, positions)
    np.maximum.at(last, owner, positions)
    return first.astype(np.float64), (last + 1).astype(np.float64)


def _square(side: int) -> Pixels:
    return np.ones((side, side), np.uint8)
