"""Finds a code's outline, even if it is too painterly for a decoder to find.

Two finder patterns fix one edge or the diagonal. The other corners are searched for, by how well
the modules then match what is known of the symbol.
"""

import cmath
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
import zxingcpp
from PIL import Image

from genkit.qr import structure
from genkit.qr.finders import Finder, find_finders
from genkit.qr.grid import grey_of
from genkit.qr.perspective import SQUARE, Outline, homographies, mapped
from genkit.qr.structure import LARGEST_VERSION, Floats, Role

# For a version: (symbols, side, side), 1 where each is dark, -1 where light and 0 where unknown.
Templates = Callable[[int], Floats]

# The most modules across the picture's longer side, and the most pairs of finders to try then.
_PASSES = (200, 2), (900, 10)
_SMALLEST_MODULE = 1.8  # pixels
_PIXELS = 4  # to a module
_DATA_SAMPLED = 700  # modules
_MOST_STEPS = 16  # each way
_DECODER_SIDES = 2400, 600
_SHARPNESS = 5  # the weight of contrast at the modules' centres, which needs no payload
_ALONE = np.eye(4)


def find_outlines(grey: Image.Image, templates: Templates) -> Iterator[Outline]:
    """Likely outlines, those that are quick to find first. Each may be a mirror image."""
    yield from _from_decoder(grey)
    finders: list[Finder] = []
    tried = set()
    largest = min(grey.size) / 20
    for across, most in _PASSES:
        smallest = max(max(grey.size) / across, _SMALLEST_MODULE)
        if smallest < largest:
            finders += find_finders(grey, smallest, largest)
            largest = smallest
        for pair in _pairs(finders)[:most]:
            if pair not in tried:
                tried.add(pair)
                yield from _from_pair(grey, *pair, templates)


def local_darkness(grey: Floats, pixels: float, window: float) -> Floats:
    """About 1 on a dark module and -1 on a light one, against the `window` modules around it."""
    sharp = cv2.GaussianBlur(grey, (0, 0), 0.22 * pixels)
    box = (round(window * pixels) | 1,) * 2
    darkness = cv2.blur(sharp, box) - sharp
    return np.asarray(np.tanh(darkness / (np.sqrt(cv2.blur(darkness**2, box).clip(0)) + 0.01)))


def _from_decoder(grey: Image.Image) -> Iterator[Outline]:
    """zxing-cpp tells neither polarity nor mirroring."""
    for factor in sorted({math.ceil(max(grey.size) / longest) for longest in _DECODER_SIDES}):
        small = grey.reduce(factor)
        for found in zxingcpp.read_barcodes(small, zxingcpp.BarcodeFormat.QRCode):
            at, version = found.position, found.extra.get("Version", "")
            points = at.top_left, at.top_right, at.bottom_right, at.bottom_left
            corners = factor * np.array([(point.x, point.y) for point in points], float)
            if version.isdigit():  # Micro QR has M1 to M4
                for inverted in (False, True):
                    yield Outline(corners, structure.side_of(int(version)), inverted)


def _pairs(finders: list[Finder]) -> list[tuple[Finder, Finder]]:
    """Those that could belong to one symbol, best first."""
    rated = []
    for a, b in itertools.combinations(finders, 2):
        ratio = abs(math.log(a.module / b.module))
        span = abs(a.centre - b.centre) / math.sqrt(a.module * b.module)
        twist = abs(_off_square(a.angle - b.angle))
        if a.inverted == b.inverted and ratio < 0.45 and twist <= 30 and 11 < span < 260:
            rated.append((a.likeness + b.likeness - 0.3 * ratio - 0.003 * twist, a, b))
    return [(a, b) for _, a, b in sorted(rated, key=lambda pair: -pair[0])]


def _off_square(degrees: float) -> float:
    return (degrees + 45) % 90 - 45


@dataclass(frozen=True)
class _Guess:
    """`centres` are those of the three finders, and of where a fourth would be, as corners go."""

    centres: Floats
    side: int
    loose: tuple[Floats, ...]  # for each search in turn, how much each centre moves
    score: float = -1


def _guesses(a: Finder, b: Finder) -> Iterator[_Guess]:
    """The squares that have `a` and `b` as two of their finders."""
    bearing = math.degrees(cmath.phase(b.centre - a.centre))
    askew = sum(abs(_off_square(bearing - one.angle)) for one in (a, b)) / 2
    for p, q in ((a.centre, b.centre), (b.centre, a.centre)):
        down, middle = 1j * (q - p), (p + q) / 2
        shapes = []
        if askew < 30:
            shapes.append(([p, q, q + down, p + down], _ALONE[2] + _ALONE[3], 3))
            shapes.append(([p, p - down, q - down, q], _ALONE[1] + _ALONE[2], 1))
        if askew > 15:
            shapes.append(([middle - down / 2, q, middle + down / 2, p], _ALONE[0] - _ALONE[2], 0))
        for points, together, third in shapes:
            span = abs(points[1] - points[0]) / math.sqrt(a.module * b.module)
            centres = np.array([(point.real, point.imag) for point in points])
            for side in map(structure.side_of, range(1, LARGEST_VERSION + 1)):
                if 0.8 < (side - 7) / span < 1.25:
                    yield _Guess(centres, side, (together, _ALONE[2], _ALONE[third]))


def _from_pair(grey: Image.Image, a: Finder, b: Finder, templates: Templates) -> Iterator[Outline]:
    guesses = list(_guesses(a, b))
    if not guesses:
        return
    matcher = _Matcher(grey, a, b, templates)

    def best(some: Iterator[_Guess], count: int) -> list[_Guess]:
        return sorted(some, key=lambda guess: -guess.score)[:count]

    square = best((matcher.search(g, _ALONE[2], 0) for g in guesses), 12)
    # Most codes are nearly square on, and for them this is enough.
    yield matcher.outline(matcher.polish(matcher.search(square[0], _ALONE[2], square[0].side / 4)))
    sheared = best((matcher.search(g, g.loose[0], 0.3 * g.side) for g in square), 5)
    leaning = best((matcher.search(g, g.loose[1], 0.25 * g.side) for g in sheared), 3)
    for turn in (2, 1):
        leaning = [matcher.search(g, g.loose[turn], 0.12 * g.side) for g in leaning]
    yield matcher.outline(best(map(matcher.polish, leaning), 1)[0])


class _Matcher:
    """Scores many guesses at once, on the part of a picture that is near two finders."""

    def __init__(self, grey: Image.Image, a: Finder, b: Finder, templates: Templates) -> None:
        self._module, self._inverted = math.sqrt(a.module * b.module), a.inverted
        middle, reach = (a.centre + b.centre) / 2, 1.6 * abs(a.centre - b.centre) + 6 * self._module
        box = np.add((middle.real, middle.imag), [[-reach], [reach]]).clip(0, grey.size)
        size = np.ceil((box[1] - box[0]) * _PIXELS / self._module)
        part = grey.resize(
            (int(size[0]), int(size[1])), Image.Resampling.BILINEAR, tuple(box.ravel().tolist()), 3
        )
        self._origin, self._scale = box[0], size / (box[1] - box[0])
        self._darkness = local_darkness(grey_of(part), _PIXELS, 7) * (-1 if a.inverted else 1)
        self._templates = templates
        self._sampled: dict[int, tuple[Floats, Floats]] = {}

    def search(self, guess: _Guess, moving: Floats, reach: float, step: float = 0.8) -> _Guess:
        """The best shift of the `moving` centres, up to `reach` modules."""
        steps = min(round(reach / step), _MOST_STEPS)
        along = np.arange(-steps, steps + 1) * step * self._module
        shifts = np.stack(np.meshgrid(along, along), -1).reshape(-1, 1, 2)
        shifts = shifts[np.hypot(*shifts[:, 0].T) <= 1.1 * along[-1]]
        tried = guess.centres + moving[:, None] * shifts
        scores = self._scores(tried, guess.side)
        return replace(guess, centres=tried[scores.argmax()], score=float(scores.max()))

    def polish(self, guess: _Guess) -> _Guess:
        for reach, moving in itertools.product((1.2, 0.6, 0.3), _ALONE[[2, 1, 3, 0]]):
            guess = self.search(guess, moving, reach, reach / 3)
        return guess

    def outline(self, guess: _Guess) -> Outline:
        matrix = homographies(_centres(guess.side), guess.centres)
        return Outline(mapped(matrix, SQUARE * guess.side), guess.side, self._inverted)

    def _scores(self, centres: Floats, side: int) -> Floats:
        if side not in self._sampled:
            self._sampled[side] = _sampled(self._templates((side - 17) // 4))
        points, expected = self._sampled[side]
        matrices = homographies(_centres(side), (centres - self._origin) * self._scale - 0.5)
        x, y, w = np.moveaxis(matrices, 1, 0).astype(np.float32) @ points
        with np.errstate(all="ignore"):  # some guesses reach the horizon
            values = cv2.remap(self._darkness, x / w, y / w, cv2.INTER_LINEAR)
        values = np.nan_to_num(values, copy=False)
        return np.asarray((values @ expected).max(axis=1) + _SHARPNESS * abs(values).mean(axis=1))


def _centres(side: int) -> Floats:
    return np.asarray(3.5 + SQUARE * (side - 7))


def _sampled(templates: Floats) -> tuple[Floats, Floats]:
    """Some modules' centres (3, modules), and each template there (modules, templates)."""
    side = templates.shape[-1]
    is_data = structure.skeleton((side - 17) // 4)[0] == Role.DATA
    drawn = np.random.default_rng(0).random(is_data.shape) * is_data.sum() < _DATA_SAMPLED
    rows, columns = np.nonzero(~is_data | drawn)
    expected = np.concatenate([templates[:, rows, columns], templates[:, columns, rows]])
    points = np.array([columns + 0.5, rows + 0.5, np.ones(len(rows))], np.float32)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    return points, expected.T
