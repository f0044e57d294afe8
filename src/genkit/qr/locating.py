"""Finds the grid of a code that is too painterly for a decoder to find."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from genkit.qr import structure
from genkit.qr.grid import Grid, local_mean
from genkit.qr.structure import LARGEST_VERSION, Bits, Floats, Role

_FINEST = 260  # modules across the picture's longer side
_LOOKS_LIKE_A_CODE = 0.4  # pictures with no code reach about 0.2, and painted codes 0.7
_PEAKS, _PEAKS_A_SCALE, _REFINED = 24, 6, 5


@dataclass(frozen=True)
class Sighting:
    """A finder pattern, perhaps."""

    x: float
    y: float
    module: float
    likeness: float


def find_grids(grey: Floats) -> list[tuple[Grid, int]]:
    """The likeliest grids, each with its quarter turns, best first."""
    guesses = [
        (likeness, grid, turns)
        for grid in _guesses(_finders(grey), grey.shape)
        for likeness, turns in [_best_turn(darkness(grey, grid))]
    ]
    refined = []
    for _, grid, turns in sorted(guesses, key=lambda guess: -guess[0])[:_REFINED]:
        dark, known = _patterns(grid.side, turns)
        grid = refine(grid, lambda g, d=dark, k=known: agreement(darkness(grey, g)[k], d[k]))  # type: ignore[misc]
        refined.append((agreement(darkness(grey, grid)[known], dark[known]), grid, turns))
    ranked = sorted(refined, key=lambda found: -found[0])
    return [(grid, turns) for likeness, grid, turns in ranked if likeness > _LOOKS_LIKE_A_CODE]


def darkness(grey: Floats, grid: Grid, blur: float = 0.3) -> Floats:
    """How much darker each module is than its neighbourhood."""
    samples = grid.sample(grey, blur)
    return local_mean(samples, 9) - samples


def agreement(values: Floats, dark: Bits) -> float:
    """The correlation of darkness with a pattern; faint pictures score low."""
    sign = np.where(dark, 1.0, -1.0)
    return float((values * (sign - sign.mean())).mean() / (values.std() + 0.03))


def refine(grid: Grid, score: Callable[[Grid], float]) -> Grid:
    """Nudge each of the four edges while that helps, in smaller and smaller steps."""
    best = score(grid)
    for step in (0.3, 0.3, 0.15, 0.15, 0.07, 0.03):
        for edge, direction in itertools.product(range(4), (step, -step)):
            box = list(grid.box)
            box[edge] += direction * grid.width
            width, height = (box[2] - box[0]) / grid.side, (box[3] - box[1]) / grid.side
            moved = replace(grid, x=box[0], y=box[1], width=width, height=height)
            if (value := score(moved)) > best:
                grid, best = moved, value
    return grid


def _patterns(side: int, turns: int) -> tuple[Bits, Bits]:
    """Which modules are dark in every symbol of this size, and which are the same in all."""
    roles, dark = structure.skeleton((side - 17) // 4)
    return np.rot90(dark, turns), np.rot90(~np.isin(roles, (Role.DATA, Role.FORMAT)), turns)


def _best_turn(values: Floats) -> tuple[float, int]:
    each = (_patterns(len(values), turns) for turns in range(4))
    return max((agreement(values[known], dark[known]), t) for t, (dark, known) in enumerate(each))


def _finders(grey: Floats) -> list[Sighting]:
    image = Image.fromarray(grey)
    found = []
    for module in np.geomspace(min(grey.shape) / 20, max(max(grey.shape) / _FINEST, 1.5), 44):
        # At three pixels to a module, a finder's rings are whole boxes.
        size = round(image.width * 3 / module), round(image.height * 3 / module)
        likeness = _finder_likeness(np.asarray(image.resize(size, Image.Resampling.BOX)))
        for _ in range(_PEAKS_A_SCALE):
            row, column = np.unravel_index(likeness.argmax(), likeness.shape)
            x, y = (column + 0.5) * image.width / size[0], (row + 0.5) * image.height / size[1]
            found.append(Sighting(float(x), float(y), float(module), float(likeness[row, column])))
            likeness[max(row - 12, 0) : row + 13, max(column - 12, 0) : column + 13] = -1
    kept: list[Sighting] = []
    for one in sorted(found, key=lambda sighting: -sighting.likeness):
        if not any(
            max(abs(one.x - k.x), abs(one.y - k.y)) < 2 * k.module
            and 0.7 < one.module / k.module < 1.4
            for k in kept
        ):
            kept.append(one)
    return kept[:_PEAKS]


def _finder_likeness(grey: Floats) -> Floats:
    """The normalised correlation, at each pixel, with a finder and its separator."""
    padded = np.pad(grey.astype(np.float64), (14, 13), constant_values=1)
    sums, squares = (values.cumsum(0).cumsum(1) for values in (padded, padded**2))
    height, width = grey.shape

    def box(table: np.ndarray, side: int) -> np.ndarray:
        low, high = 13 - side // 2, 14 + side // 2
        rows = table[high : high + height] - table[low : low + height]
        return np.asarray(rows[:, high : high + width] - rows[:, low : low + width])

    whole = box(sums, 27)
    dark = box(sums, 21) - box(sums, 15) + box(sums, 9)
    spread = np.sqrt(np.maximum(box(squares, 27) / 729 - (whole / 729) ** 2, 0))
    return np.asarray(((whole - dark) / 432 - dark / 297) / (2 * spread + 0.1), np.float32)


def _guesses(finders: list[Sighting], shape: tuple[int, ...]) -> Iterator[Grid]:
    """Two finders fix a grid, but for its version and the side that it lies on."""
    for a, b in itertools.combinations(finders, 2):
        module = (a.module + b.module) / 2
        dx, dy = abs(a.x - b.x), abs(a.y - b.y)
        span, x, y = max(dx, dy), min(a.x, b.x), min(a.y, b.y)
        if not 0.7 < a.module / b.module < 1.4:
            continue
        if dy < 1.5 * module:
            corners = [(x, y + dy / 2), (x, y + dy / 2 - span)]
        elif dx < 1.5 * module:
            corners = [(x + dx / 2, y), (x + dx / 2 - span, y)]
        else:
            corners = [(x, y)] if abs(dx - dy) < 1.5 * module else []
        for (left, top), version in itertools.product(corners, range(1, LARGEST_VERSION + 1)):
            side = structure.side_of(version)
            pitch = span / (side - 7)
            grid = Grid(left - 3.5 * pitch, top - 3.5 * pitch, pitch, pitch, side)
            x0, y0, x1, y1 = grid.box
            fits = min(x0, y0) > -pitch and x1 < shape[1] + pitch and y1 < shape[0] + pitch
            if fits and 0.8 < pitch / module < 1.25:
                yield grid
