"""How scanners read, as a model that can be differentiated.

A scanner samples a blurred picture near each module's centre and compares that with a threshold.
Scanners differ in the threshold: the mean of a wide window (zbar), a few blocks of pixels (ZXing,
jsQR), the finders' own mid-grey (BoofCV), or one for the whole frame (quirc).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from genkit.qr import binarisers
from genkit.qr.binarisers import BLOCK, BLOCKS_IN_WINDOW, to_levels
from genkit.qr.camera import zoom_for
from genkit.qr.colour import Colours, printed, printed_slope
from genkit.qr.grid import box_filter
from genkit.qr.lattice import CROSS, PLUS, REACH, Lattice
from genkit.qr.shadows import shadow
from genkit.qr.strength import Strength
from genkit.qr.structure import Floats, side_of
from genkit.qr.symbol import Symbol

_WHITE, _BLACK = 1.0, 0.08  # paper, where the inks run from 0 to 1
_INK, _PRINT_RANGE = 0.08, 0.8  # as a camera sees them
_LENS = 0.8  # σ in pixels
_USUAL_FRAME = 36  # modules
_LARGEST_MODULES = 1.1  # times the usual: a small symbol is often printed small
_MEAN_MARGIN = 0.6  # of the others': a wide mean is the steadiest threshold
_ROOM, _LEAST_MARGIN = 0.3, 0.015  # the share of the way to black or white that a margin may ask
_TOWARDS_WORSE, _TOWARDS_BETTER = 0.9, 0.08  # how far one turn of the blocks moves their correction


@dataclass(frozen=True)
class View:
    printed: bool
    blur: float  # σ in modules
    offsets: tuple[tuple[int, int], ...]  # by how many lattice pixels a scanner may miss a centre
    means: tuple[tuple[float, float], ...]  # each with its width in modules, and the paper
    blocks: tuple[tuple[float, float], ...]  # each with the pixels to a module, and the paper


def views(side: int, blur: float) -> list[View]:
    """The file, a thumbnail, and photographs of a print from near to far."""
    size = _USUAL_FRAME * zoom_for(side) / (side + 3)  # more modules get fewer pixels each
    size = min(size, _LARGEST_MODULES)
    # Without an alignment pattern, scanners misjudge a tilted symbol by twice as much.
    cross = tuple((2 * down, 2 * right) for down, right in CROSS) if side == side_of(1) else CROSS
    near, mid = ((18 * size, _WHITE), (12 * size, _WHITE)), ((8 * size, _WHITE), (9 * size, _BLACK))
    return [
        View(False, 0, ((0, 0),), ((6, _WHITE),), ()),
        View(False, 0.05, PLUS, ((8, _WHITE),), ((8 * size, _WHITE),)),
        View(True, 0.09, (*CROSS, (0, 0)), ((7, _WHITE),), near),
        View(True, 0.11 * blur / size, cross, ((7, _WHITE), (7, _BLACK), (14, _BLACK)), mid),
        View(
            True, 0.22 * blur / size, cross, ((11, _WHITE), (20, _WHITE)), ((5.5 * size, _WHITE),)
        ),
    ]


class ScannerModel:
    """Margins: how far each module's sample lies on the right side of each view's thresholds.

    They are smooth in the picture, but for the part that `calibrate` measures and holds fixed.
    """

    def __init__(
        self, picture: Image.Image, lattice: Lattice, symbol: Symbol, strength: Strength
    ) -> None:
        self._lattice, self._strict = lattice, strength.strict
        self.views = views(symbol.side, strength.blur)
        self._sign = np.where(symbol.dark, -1, 1).astype(np.float32)
        self._corners, self._corner_shares = binarisers.finder_threshold(symbol.dark, symbol.roles)
        self._random = np.random.default_rng(0)
        off_picture = 1 - lattice.means(np.ones(lattice.shape, np.float32))
        grey = picture.convert("L")
        coarse = lattice.resample(grey)
        self._dark_in_shadow = symbol.dark & shadow(lattice.inner_means(coarse))
        self._filters, self._papers, self._detail = [], [], {}
        for view in self.views:
            widths = [width for width, _ in view.means]
            widths += [BLOCK * BLOCKS_IN_WINDOW / pitch for pitch, _ in view.blocks]
            filters = [box_filter(len(off_picture), width)[REACH:-REACH] for width in widths]
            for one in filters:  # what lies further out is taken to be like the outermost modules
                one[np.arange(len(one)), np.where(np.arange(len(one)) < len(one) / 2, 0, -1)] += (
                    1 - one.sum(axis=1)
                )
            self._filters.append(np.array(filters))
            self._papers.append(np.array([off_picture * p for _, p in view.means + view.blocks]))
            for pitch, _ in view.blocks:
                seen = lattice.resample(grey, pitch)
                self._detail[pitch] = seen - _resized(coarse, seen.shape)
        self._corrections: dict[tuple[int, int], Floats] = {}
        self._print_shift: Floats = np.zeros(lattice.shape, np.float32)
        self._frame_thresholds = np.full((len(self.views), 2 * bool(self._strict), 1, 1), 0.5, "f")

    def _tones(self, grey: Floats) -> dict[bool, Floats]:
        return {False: grey, True: printed(grey) + self._print_shift}

    def _blurred(self, values: Floats, view: View) -> Floats:
        if not view.blur:
            return values
        sigma = view.blur * self._lattice.pitch
        blurred: Floats = cv2.GaussianBlur(values, (2 * int(2.5 * sigma + 0.9) + 1,) * 2, sigma)
        return blurred

    def _local_means(self, means: Floats, index: int) -> Floats:
        filters = self._filters[index]
        local: Floats = filters @ (means + self._papers[index]) @ filters.transpose(0, 2, 1)
        return local

    def calibrate(self, colours: Colours, grey: Floats, detail: Floats) -> None:
        """Runs the real block rules, which no mean follows, at a new turn and offset.

        `detail` is how much of the picture's finest texture is left at each pixel.
        """
        lattice = self._lattice
        self._print_shift = colours.print_shift(grey)
        shift = colours.bt_709_shift(grey)
        shift = lattice.centres(shift - cv2.blur(shift, (4 * lattice.pitch,) * 2))
        lost_to_colour = np.maximum(-self._sign * shift, 0)
        tones = self._tones(grey)
        for index, view in enumerate(self.views):
            tone = tones[view.printed]
            smooth = self._local_means(lattice.means(tone), index)
            for slot, (pitch, paper) in enumerate(view.blocks, len(view.means)):
                real = self._block_thresholds(tone, detail, view, pitch, paper)
                new = np.fmax(*(self._sign * (real - smooth[slot]))) + lost_to_colour
                old = self._corrections.get((index, slot), new)
                rate = np.where(new > old, _TOWARDS_WORSE, _TOWARDS_BETTER).astype(np.float32)
                self._corrections[index, slot] = old + rate * (new - old)
            if self._strict:
                frame = self._blurred(tone, view)
                for slot, (_, paper) in enumerate((view.means[0], view.means[-1])):
                    page = np.pad(frame, slot * len(frame) // 4, constant_values=paper)
                    threshold = binarisers.otsu_threshold(to_levels(page))
                    self._frame_thresholds[index, slot] = threshold / 255

    def _block_thresholds(
        self, tone: Floats, detail: Floats, view: View, pitch: float, paper: float
    ) -> Floats:
        """At each module's centre, by both rules."""
        fine = self._detail[pitch]
        seen = _resized(tone, fine.shape) + _resized(detail, fine.shape) * fine
        before = self._random.integers(2 * BLOCK, 3 * BLOCK, 2)
        after = 2 * BLOCK + -(before + seen.shape) % BLOCK
        seen = np.pad(seen, list(zip(before, after, strict=True)), constant_values=paper)
        black, span, turns = 0.0, 1.0, 0
        if view.printed:
            black, span, turns = _INK, _PRINT_RANGE, int(self._random.integers(4))
            seen = black + span * cv2.GaussianBlur(seen, (5, 5), _LENS)
        levels = to_levels(seen)
        turned = np.rot90(binarisers.block_thresholds(np.rot90(levels, turns)), -turns)
        both = np.array([turned, binarisers.mid_range_thresholds(levels)], np.float32)
        lattice, middles = self._lattice, np.arange(len(self._sign)) + 0.5
        rows, columns = (
            ((start + (middles * lattice.pitch + border) * own / whole) // BLOCK).astype(int)
            for start, border, own, whole in zip(
                before, lattice.border[1::-1], fine.shape, lattice.shape, strict=True
            )
        )
        thresholds: Floats = (both[:, rows[:, None], columns] / 255 - black) / span
        return thresholds

    def margins(self, grey: Floats, wanted: Floats | None = None) -> list[Floats]:
        """For each view, (offsets, thresholds, side, side), less each module's `wanted` margin."""
        lattice, tones = self._lattice, self._tones(grey)
        means = {key: lattice.means(tone) for key, tone in tones.items()}
        found = []
        for index, view in enumerate(self.views):
            seen = self._blurred(tones[view.printed], view)
            samples = np.array([lattice.centres(seen, *offset) for offset in view.offsets])
            by_finders = self._corners @ lattice.centres(seen).ravel() @ self._corner_shares
            bars = np.concatenate(
                [
                    self._sign * self._local_means(means[view.printed], index),
                    self._sign * by_finders.reshape(1, *self._sign.shape),
                    self._sign * self._frame_thresholds[index],
                ]
            )
            for slot in range(len(view.means), len(view.means) + len(view.blocks)):
                bars[slot] += self._corrections.get((index, slot), 0)
            if wanted is not None:
                # No sample can clear a threshold near black or white by much, and few need to.
                room = np.maximum(_ROOM * ((self._sign > 0) - bars), _LEAST_MARGIN)
                # But to zbar, all is light that is not three levels under its mean.
                room[: len(view.means), self._dark_in_shadow] = 1
                share = np.where(np.arange(len(bars)) < len(view.means), _MEAN_MARGIN, 1)
                bars += np.minimum(share[:, None, None].astype(np.float32) * wanted, room)
            found.append((self._sign * samples)[:, None] - bars)
        return found

    def weights(self) -> list[Floats]:
        """How much each margin counts, shaped to go with `margins`."""
        frames = [self._strict] * self._frame_thresholds.shape[1]
        return [
            np.array([1] * (len(filters) + 1) + frames, "f")[:, None, None] / len(view.offsets)
            for view, filters in zip(self.views, self._filters, strict=True)
        ]

    def pull_back(self, grey: Floats, by_margin: list[Floats], sway: float = 1) -> Floats:
        """A gradient with respect to the margins, as one with respect to the picture.

        `sway` scales the part that acts on a module through its neighbours' thresholds.
        """
        lattice = self._lattice
        by_tone = {key: np.zeros_like(grey) for key in (False, True)}
        by_mean = {key: np.zeros_like(self._papers[0][0]) for key in (False, True)}
        for view, filters, gradient in zip(self.views, self._filters, by_margin, strict=True):
            by_sample, by_threshold = self._sign * gradient.sum(1), -self._sign * gradient.sum(0)
            by_seen = np.zeros_like(grey)
            for offset, own in zip(view.offsets, by_sample, strict=True):
                lattice.centres(by_seen, *offset)[:] += own
            by_finder = self._corner_shares @ by_threshold[len(filters)].ravel() @ self._corners
            lattice.centres(by_seen)[:] += by_finder.reshape(self._sign.shape)
            by_tone[view.printed] += self._blurred(by_seen, view)
            spread = filters.transpose(0, 2, 1) @ by_threshold[: len(filters)] @ filters
            by_mean[view.printed] += spread.sum(0)
        for key in by_tone:
            by_tone[key] += lattice.spread(by_mean[key] * (sway / lattice.pitch**2))
        return by_tone[False] + printed_slope(grey) * by_tone[True]


def _resized(values: Floats, shape: tuple[int, ...]) -> Floats:
    resized: Floats = cv2.resize(values, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return resized
