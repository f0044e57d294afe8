"""The collar, armpits and neckline of a top that nobody wears, from its outline and its edges."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from genkit.person.warp import masks
from genkit.person.warp.charts import TrunkChart
from genkit.person.warp.masks import Field, Mask

COLLAR = -0.17  # v at which the shoulders meet the neck
_NOTCH = 0.09  # the narrowing, as a share of half the trunk, that marks a sleeve's end
_ARMHOLE = 0.035  # how far one curves in, as a share of half the trunk
_CREASE = 0.035  # how much darker than its surroundings, as a logarithm


@dataclass(frozen=True)
class Trunk:
    """In pixels."""

    axis: Field  # x of the line of symmetry, in each row
    half: float  # of its width under the arms
    collar: float  # y
    armpit: float
    hem: float

    def middle(self, y: float) -> complex:
        return complex(np.interp(y, np.arange(len(self.axis)), self.axis), y)


def runs(mask: Mask, middle: Field) -> tuple[Field, Field]:
    """In each row, the first and last column of the cloth that is joined to `middle`."""
    columns, middle = np.arange(mask.shape[1]), middle.round()[:, None]
    left = np.where(~mask & (columns <= middle), columns, -1).max(axis=1) + 1
    right = np.where(~mask & (columns >= middle), columns, len(columns)).min(axis=1) - 1
    return left, right


def trunk_of(mask: Mask, pixels: Field, coat: bool) -> Trunk:
    """A `coat` is taken to have sleeves unless it has armholes."""
    first, last = runs(mask, np.full(len(mask), np.nonzero(mask)[1].mean()))
    top, hem = np.flatnonzero(last - first >= 0.3 * (last - first).max())[[0, -1]]

    def rows(start: float, end: float) -> np.ndarray:
        return np.arange(int(top + start * (hem - top)), int(top + end * (hem - top)) + 1)

    upper, lower = (np.median((first + last)[rows(*x)]) / 2 for x in ((0.04, 0.2), (0.8, 0.95)))
    slope = np.clip((lower - upper) / max(0.75 * (hem - top), 1), -0.12, 0.12)
    axis = (upper + lower) / 2 + slope * (np.arange(len(mask)) - (top + hem) / 2)
    first, last = runs(mask, axis)
    halves = np.stack([axis - first, last - axis]).clip(1)
    notches = [n for side in halves if (n := _notch(side, rows(0.15, 0.86), (hem - top) // 40 + 1))]
    # One slight notch may be a flaw in the outline; under a real sleeve the trunk stays narrow.
    if len(notches) == 1 and halves[:, rows(0.7, 0.85)].mean() > 1.05 * notches[0][0]:
        notches = []
    if notches:
        half, armpit = np.mean(notches, axis=0).tolist()
    elif not _has_armholes(halves[:, rows(0.16, 0.6)]) and (
        half := _between_creases(pixels, axis, halves, rows(0.5, 0.85), rows(0.2, 0.4))
        or 0.76 * coat * float(halves[:, rows(0.5, 0.85)].mean())
    ):
        armpit = float(hem)
    else:
        under_arms = rows(0.25, 0.45)
        armpit = float(under_arms[halves[:, under_arms].sum(axis=0).argmin()])
        half = float(halves[:, int(armpit)].mean())
    columns = (axis[top] + half * np.array([[-0.45, 0.45], [-0.85, 0.85]])).astype(int)
    neck, shoulder = mask.argmax(axis=0)[columns.clip(0, mask.shape[1] - 1)].mean(axis=1)
    collar = min(max(neck, shoulder - 0.25 * half), (top + hem) / 2)  # a hood stands higher
    return Trunk(axis, half, float(collar), armpit, float(hem))


def _notch(halves: Field, rows: np.ndarray, step: int) -> tuple[float, float] | None:
    """Half the width below the place where one side narrows most, and that row."""
    above, below = (halves[(rows + shift).clip(0, len(halves) - 1)] for shift in (-step, step))
    steps = (above - below) / below * (below > 0.45 * halves.max())
    # The highest clear one: a hem's corner, or a cuff that touches the hip, comes later.
    clear = np.flatnonzero(steps > max(_NOTCH, 0.5 * steps.max()))
    if not len(clear):
        return None
    row = clear[clear < clear[0] + 2 * step][-1]
    narrowest = row + below[row : row + 4 * step].argmin()
    return float(max(below[narrowest], 0.9 * below[row])), float(rows[row] + step)


def _has_armholes(halves: Field) -> bool:
    """A hanging sleeve only ever curves outwards."""
    span = max(halves.shape[1] // 4, 1)
    halves = ndimage.grey_closing(halves, (1, span))  # a nick in the outline is none
    chords = (halves[:, : -2 * span] + halves[:, 2 * span :]) / 2
    dents = (chords - halves[:, span:-span]).max(axis=1, initial=0)
    return bool(dents.mean() > _ARMHOLE * halves.mean())


def _between_creases(
    pixels: Field, axis: Field, halves: Field, rows: np.ndarray, chest: np.ndarray
) -> float:
    """Half the trunk's width if long sleeves lie against it, and else 0."""
    half = float(halves[:, rows].mean())
    if not 0.95 < half / halves[:, chest].mean() < 1.45:
        return 0
    logs = np.log(masks.grey(pixels) + 20)
    valleys = masks.blur(logs, 0.08 * half) - masks.blur(logs, 0.015 * half)
    shares, depths = np.linspace(0.6, 0.88, 15), []
    for side, edge in zip((-1, 1), halves, strict=True):
        along = masks.remap(valleys, axis[rows] + side * np.outer(shares, edge[rows]) + 1j * rows)
        depths.append(ndimage.maximum_filter1d(along, 3, axis=0).mean(axis=1))
    if np.max(depths, axis=1).mean() < _CREASE:
        return 0
    return float(shares[np.argmax(depths, axis=1)].mean() * half)


def neckline(chart: TrunkChart, pixels: Field, mask: Mask, half: float) -> Field:
    """Coverage, without what lies inside the U or V that follows the strongest edge.

    That is the inside of the back, with its label and the hanger.
    """
    u, v, logs = chart.columns, chart.rows[:, None], np.log(pixels + 20)
    across, inside = np.linspace(-0.85, 0.85, 31), masks.erode(mask, 2).astype(np.float32)

    def score(shape: tuple[float, float, float]) -> float:
        width, depth, power = shape
        curve = width * across + 1j * (COLLAR + depth * (1 - np.abs(across) ** power))
        normal = 1j * np.gradient(curve) / np.abs(np.gradient(curve))
        lines = curve + np.array([[-0.014], [0], [0.014]]) * normal
        coords = chart.to_xy(lines)
        # The garment's own outline is the back of the collar, and does not count.
        inner, on, outer = (
            masks.remap(logs, coords) * masks.remap(inside, coords).min(axis=0)[:, None]
        )
        edge = sum(np.abs(x.mean(axis=0)).mean() for x in (inner - outer, on - (inner + outer) / 2))
        return float(np.log(edge + 0.03) - 12 * (depth - 0.14) ** 2 - 30 * (width - 0.15) ** 2)

    widths, depths = np.arange(0.11, max(0.56 * half, 0.12), 0.02), np.arange(0.1, 0.42, 0.012)
    width, depth, power = max(itertools.product(widths, depths, (1.1, 2.5)), key=score)
    tops = chart.rows[chart.unwrap(mask)[:, np.abs(u) < 0.08].argmax(axis=0)]
    if np.median(tops) < COLLAR - 0.035:  # a collar stands up
        patches = (
            across / 12 + 1j * (COLLAR + 0.08 + across[:, None] / 8),
            across / 5 + 0.4j + 0.2j * across[:, None],
        )
        throat, chest = (
            masks.blur(masks.remap(logs, chart.to_xy(w)), 1.5).std(axis=(0, 1)).mean()
            for w in patches
        )
        roll_neck = throat < 1.3 * chest + 0.05 and np.median(tops) < COLLAR - 0.08
        width, depth, power = (0.13, -0.01, 2.5) if roll_neck else (0.115, max(depth, 0.24), 2.2)
    opening = COLLAR + depth * (1 - np.abs(u / width) ** power)
    return masks.blur((v > opening) | (np.abs(u) > width), 1.2)
