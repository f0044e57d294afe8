"""The thresholds by which common scanners tell dark from light, on 8-bit grey."""

import cv2
import numpy as np
from numpy.typing import NDArray

from genkit.qr.structure import Bits, Floats, Role

BLOCK, BLOCKS_IN_WINDOW = 8, 5
_FLAT = 24

Levels = NDArray[np.uint8]


def to_levels(grey: Floats) -> Levels:
    return (grey * 255 + 0.5).clip(0, 255).astype(np.uint8)


def _blocks(grey: Levels) -> tuple[Floats, Floats, Floats]:
    """Each block's darkest, mean and lightest."""
    grey = np.pad(grey, [(0, -length % BLOCK) for length in grey.shape], mode="edge")
    square, corners = np.ones((BLOCK, BLOCK), np.uint8), np.s_[::BLOCK, ::BLOCK]
    darkest = cv2.erode(grey, square, anchor=(0, 0))[corners].astype(np.float32)
    lightest = cv2.dilate(grey, square, anchor=(0, 0))[corners].astype(np.float32)
    sums = cv2.boxFilter(grey, cv2.CV_16U, square.shape, anchor=(0, 0), normalize=False)[corners]
    return darkest, sums / np.float32(BLOCK**2), lightest


def mid_range_thresholds(grey: Levels) -> Floats:
    """One threshold for each 8 × 8 block, as zxing-cpp has it: from the blocks that hold an edge,
    and NaN where none is near."""
    darkest, _, lightest = _blocks(grey)
    edged = (lightest - darkest > _FLAT).astype(np.float32)
    total, count = (
        cv2.blur(each, (BLOCKS_IN_WINDOW,) * 2)
        for each in (edged * (darkest + lightest) / 2, edged)
    )
    thresholds: Floats = total / np.where(count > 1e-3, count, np.nan)
    return thresholds


def block_thresholds(grey: Levels, rounding: np.ufunc = np.floor) -> Floats:
    """One threshold for each 8 × 8 block, by the rule of ZXing and jsQR. At or under it is dark.

    A block with little contrast counts as light, unless it is darker than the blocks above it and
    to its left. So a large soft dark spot reads as light, and a small crisp one as dark.
    ZXing rounds down and jsQR to the nearest, which decides how far a threshold is handed on.
    """
    darkest, means, lightest = _blocks(grey)
    (height, width), flat = darkest.shape, lightest - darkest <= _FLAT
    points = rounding(np.where(flat, darkest / 2, means)).ravel()
    floor = np.where(flat, darkest, np.inf).ravel()
    step = max(width - 1, 1)
    for diagonal in range(2, height + width - 1):  # a block needs only the diagonals before its own
        first, last = max(diagonal - width + 1, 1), min(diagonal - 1, height - 1)
        start, stop = diagonal + first * step, diagonal + last * step + 1
        up, left, corner = (points[start - n : stop - n : step] for n in (width, 1, width + 1))
        before = rounding((up + 2 * left + corner) / 4)
        np.copyto(points[start:stop:step], before, where=floor[start:stop:step] < before)
    thresholds: Floats = cv2.blur(points.reshape(height, width), (BLOCKS_IN_WINDOW,) * 2)
    return thresholds


def by_blocks(grey: Levels) -> Levels:
    """Black and white."""
    thresholds = block_thresholds(grey).astype(np.uint8).repeat(BLOCK, 0).repeat(BLOCK, 1)
    return (grey > thresholds[: grey.shape[0], : grey.shape[1]]) * np.uint8(255)


def otsu_threshold(grey: Levels) -> float:
    """The one threshold for the whole frame, as quirc has it."""
    return float(cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)[0]) + 0.5


def finder_threshold(dark: Bits, roles: NDArray[np.int8]) -> tuple[Floats, Floats]:
    """BoofCV's threshold runs between four corners: each finder's mid-grey, and the fourth
    corner's mean. Gives each module's weight in each corner, and each corner's share in each
    module's threshold, both as (4, modules)."""
    side = len(dark)
    weights = np.zeros((2, 2, side, side), np.float32)
    finder, fourth = (np.s_[:8], np.s_[-8:]), (np.s_[:10], np.s_[-10:])
    for down, right in np.ndindex(2, 2):
        corner = finder[down], finder[right]
        if (roles[corner] == Role.FINDER).all():
            own = dark[corner]
            weights[down, right][corner] = np.where(own, 0.5 / own.sum(), 0.5 / (~own).sum())
        else:
            weights[down, right][fourth[down], fourth[right]] = 0.01
    along = np.linspace(0, 1, side, dtype=np.float32)
    ramps = np.array([1 - along, along])
    shares = ramps[:, None, :, None] * ramps[None, :, None, :]
    return weights.reshape(4, -1), shares.reshape(4, -1)
