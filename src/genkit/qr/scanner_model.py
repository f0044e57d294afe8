"""How scanners read, as a model that can be differentiated.

A scanner samples a blurred picture near each module's centre and compares that with a threshold.
Scanners differ in the threshold: the mean of a wide window (zbar), the means of a few blocks of
pixels (ZXing, jsQR), the finders' own mid-grey (BoofCV), or one for the whole frame (quirc).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from genkit.qr.binarisers import BLOCK, BLOCKS_IN_WINDOW, block_thresholds, mid_range_thresholds, otsu_threshold, to_levels
from genkit.qr.camera import zoom_for
from genkit.qr.colour import Colours, printed, printed_slope
from genkit.qr.grid import box_filter
from genkit.qr.lattice import REACH, Lattice
from genkit.qr.structure import Floats, Role
from genkit.qr.symbol import Symbol
from genkit.qr.tune import T

_WHITE, _BLACK = 1.0, 0.08  # paper, on the scale of the inks
_LENS = 0.8  # σ in pixels
_USUAL_FRAME = 36  # modules

Offsets = tuple[tuple[int, int], ...]
_CENTRE: Offsets = ((0, 0),)
_PLUS: Offsets = ((1, 0), (-1, 0), (0, 1), (0, -1))
_CROSS: Offsets = ((1, 1), (-1, -1), (1, -1), (-1, 1))


@dataclass(frozen=True)
class View:
    printed: bool
    blur: float  # σ in modules
    offsets: Offsets  # by how many lattice pixels a scanner may miss a centre
    windows: tuple[tuple[float, float], ...]  # for a mean: its width in modules, and the paper
    blocks: tuple[tuple[float, float], ...]  # for blocks: pixels to a module, and the paper
    weight: float = 1


def views(side: int, strict: float) -> list[View]:
    """Distances are for the whole symbol, so more modules get fewer pixels each."""
    near = _USUAL_FRAME * zoom_for(side) / (side + 3)
    found = [
        View(False, 0, _CENTRE, ((6, _WHITE),), ((20 * near, _WHITE),) if T("fileb", 0) else ()),
        View(False, 0.05, _PLUS, ((8, _WHITE),), ((8 * near, _WHITE),), T("w1", 0.5)),
        View(True, 0.04, _PLUS if T("closeplus", 1) else _CENTRE, ((7, _WHITE),), ((17 * near, _WHITE), (12 * near, _WHITE))),
        View(
            True, T("mid", 0.11) / near, _PLUS if T("midplus", 0) else _CROSS,
            ((7, _WHITE), (7, _BLACK)), ((8 * near, _WHITE), (9 * near, _BLACK)), T("w3", 1),
        ),
        View(
            True, T("far", 0.22) / near, _PLUS if T("farplus", 0) else _CROSS,
            ((11, _WHITE),), ((5.5 * near, _WHITE),), T("w4", 1),
        ),
    ]  # fmt: skip
    if strict:
        corners = tuple((2 * down, 2 * right) for down, right in _CROSS)
        found.append(View(True, 0.1, corners, ((T("ow", 4), _WHITE),), (), strict * T("w5", 1)))
    return found


class ScannerModel:
    """Margins: how far each module's sample lies on the right side of each view's thresholds.

    They are smooth in the picture, but for the part that `calibrate` measures and holds fixed.
    """

    def __init__(
        self, picture: Image.Image, colours: Colours, lattice: Lattice, symbol: Symbol, strict: float = 0
    ) -> None:
        self._lattice, self._strict = lattice, strict
        self.views = views(symbol.side, strict)
        self.colours = colours
        self._sign = np.where(symbol.dark, -1, 1).astype(np.float32)
        self._off_picture = 1 - lattice.means(np.ones(lattice.shape, np.float32))
        self._corner_weights, self._corner_shares = _finder_threshold(symbol)
        self._random = np.random.default_rng(0)
        self._filters, self._papers, self._detail = [], [], {}
        grey = picture.convert("L")
        coarse = lattice.resample(grey)
        for view in self.views:
            widths = [width for width, _ in view.windows]
            widths += [BLOCK * BLOCKS_IN_WINDOW / pitch for pitch, _ in view.blocks]
            size = symbol.side + 2 * REACH
            self._filters.append(np.array([box_filter(size, w)[REACH:-REACH] for w in widths]))
            papers = [paper for _, paper in view.windows + view.blocks]
            self._papers.append(np.array(papers, np.float32)[:, None, None] * self._off_picture)
            for pitch, _ in view.blocks:
                seen = lattice.resample(grey, pitch)
                self._detail[pitch] = seen - _resized(coarse, seen.shape)
        self._corrections: dict[tuple[int, int], Floats] = {}
        self._print_shift = np.zeros(lattice.shape, np.float32)
        self._luma_shift = np.zeros_like(self._sign)
        self._otsu = np.zeros((len(self.views), 2), np.float32)

    def _tones(self, grey: Floats) -> dict[bool, Floats]:
        return {False: grey, True: printed(grey) + self._print_shift}

    def _blurred(self, values: Floats, view: View) -> Floats:
        if not view.blur:
            return values
        sigma = view.blur * self._lattice.pitch
        return cv2.GaussianBlur(values, (2 * int(2.5 * sigma + 0.9) + 1,) * 2, sigma)

    def _window_means(self, means: Floats, index: int) -> Floats:
        filters = self._filters[index]
        return filters @ (means + self._papers[index]) @ filters.transpose(0, 2, 1)

    def calibrate(self, grey: Floats, detail: Floats | float = 1) -> None:
        """Runs the real block rule, which no mean follows, at a new turn and offset.

        `detail` is how much of the picture's finest texture is left at each pixel.
        """
        self._print_shift = self.colours.print_shift(grey)
        shift = self.colours.bt_709_shift(grey)
        shift = self._lattice.centres(shift - cv2.blur(shift, (4 * self._lattice.pitch,) * 2))
        self._luma_shift = np.minimum(self._sign * shift, 0) * T("luma", 1)
        tones = self._tones(grey)
        for index, view in enumerate(self.views):
            tone = tones[view.printed]
            smooth = self._window_means(self._lattice.means(tone), index)
            for slot, (pitch, paper) in enumerate(view.blocks, len(view.windows)):
                real = self._block_thresholds(tone, detail, view, pitch, paper)
                new = np.nanmax(self._sign * (real - smooth[slot]), axis=0)
                old = self._corrections.get((index, slot), new)
                # The worse of two turns counts for more.
                rate = np.where(new > old, T("up", 0.9), T("down", 0.2))
                self._corrections[index, slot] = (old + rate * (new - old)).astype(np.float32)
            if self._strict:
                frame = self._blurred(tone, view)
                pad = len(frame) // 4 if view.printed else len(frame) // 8 * index
                self._otsu[index] = [
                    otsu_threshold(to_levels(np.pad(frame, pad, constant_values=paper))) / 255
                    for paper in (view.windows[0][1], view.windows[-1][1])
                ]

    def _block_thresholds(
        self, tone: Floats, detail: Floats | float, view: View, pitch: float, paper: float
    ) -> Floats:
        fine = self._detail[pitch]
        kept = _resized(detail, fine.shape) if isinstance(detail, np.ndarray) else detail
        seen = _resized(tone, fine.shape) + kept * fine
        turns = int(self._random.integers(4)) if view.printed else 0
        before = self._random.integers(2 * BLOCK, 3 * BLOCK, 2)
        after = 2 * BLOCK + -(before + seen.shape) % BLOCK
        seen = np.pad(seen, list(zip(before, after, strict=True)), constant_values=paper)
        if view.printed:
            seen = 0.08 + 0.8 * cv2.GaussianBlur(seen, (5, 5), _LENS)
        levels = to_levels(seen)
        turned = np.rot90(block_thresholds(np.rot90(levels, turns)), -turns)
        thresholds = np.array([turned, mid_range_thresholds(levels)][:T("rules", 2)]) / 255
        if view.printed:
            thresholds = (thresholds - 0.08) / 0.8
        lattice, middles = self._lattice, np.arange(len(self._sign)) + 0.5
        rows, columns = (
            ((start + (middles * lattice.pitch + border) * own / whole) // BLOCK).astype(int)
            for start, border, own, whole in zip(
                before, lattice.border[1::-1], fine.shape, lattice.shape, strict=True
            )
        )
        return thresholds[:, rows[:, None], columns]

    def margins(self, grey: Floats, wanted=None) -> list[Floats]:
        """For each view, (offsets, thresholds, side, side)."""
        lattice, tones = self._lattice, self._tones(grey)
        means = {key: lattice.means(tone) for key, tone in tones.items()}
        found = []
        for index, view in enumerate(self.views):
            seen, own = self._blurred(tones[view.printed], view), means[view.printed]
            samples = np.array([lattice.centres(seen, *offset) for offset in view.offsets])
            corners = self._corner_weights @ lattice.centres(seen).ravel()
            whole = [(corners @ self._corner_shares).reshape(self._sign.shape)]
            if self._strict:
                whole += [np.full_like(whole[0], level) for level in self._otsu[index]]
            bars = self._sign * np.concatenate([self._window_means(own, index), whole])
            for slot in range(len(view.windows), len(view.windows) + len(view.blocks)):
                bars[slot] += self._corrections.get((index, slot), 0) - self._luma_shift
            if wanted is not None:
                # No sample can clear a threshold near black or white by much, nor needs to.
                room = (self._sign > 0) - bars
                kinds = [T("mw", 0.6)] * len(view.windows) + [T("mb", 1)] * len(view.blocks) + [1] * len(whole)
                bars += np.minimum(np.array(kinds, np.float32)[:, None, None] * wanted, np.maximum(T("room", 0.3) * room, T("least", 0.01)))
            found.append((self._sign * samples)[:, None] - bars)
        return found

    def weights(self) -> list[Floats]:
        """How much each margin counts, shaped to go with `margins`."""
        found = []
        for view in self.views:
            own = [1] * len(view.windows) + [T("wb", 1)] * len(view.blocks) + [T("wf", 1)]
            own += [self._strict * T("wo", 0.5)] * 2 if self._strict else []
            found.append(np.array(own, np.float32)[:, None, None] * view.weight / len(view.offsets))
        return found

    def pull_back(self, grey: Floats, by_margin: list[Floats]) -> Floats:
        """A gradient with respect to the margins, as one with respect to the picture."""
        lattice = self._lattice
        by_tone = {key: np.zeros_like(grey) for key in (False, True)}
        by_mean = {key: np.zeros_like(self._off_picture) for key in (False, True)}
        for view, filters, gradient in zip(self.views, self._filters, by_margin, strict=True):
            by_sample, by_threshold = self._sign * gradient.sum(1), -self._sign * gradient.sum(0)
            by_seen = np.zeros_like(grey)
            for offset, own in zip(view.offsets, by_sample, strict=True):
                lattice.centres(by_seen, *offset)[:] += own
            by_corner = self._corner_shares @ by_threshold[len(filters)].ravel()
            lattice.centres(by_seen)[:] += (by_corner @ self._corner_weights).reshape(
                self._sign.shape
            )
            by_tone[view.printed] += self._blurred(by_seen, view)
            spread = filters.transpose(0, 2, 1) @ by_threshold[: len(filters)] @ filters * T("game", 0.3)
            by_mean[view.printed] += spread.sum(0)
        for key in by_tone:
            by_tone[key] += lattice.spread(by_mean[key] / lattice.pitch**2)
        return by_tone[False] + printed_slope(grey) * by_tone[True]


def _resized(values: Floats, shape: tuple[int, ...]) -> Floats:
    return cv2.resize(values, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _finder_threshold(symbol: Symbol) -> tuple[Floats, Floats]:
    """A threshold that runs between four corners: each finder's mid-grey, and the fourth
    corner's mean. Gives each module's weight in each corner, and each corner's share in each."""
    side = symbol.side
    weights = np.zeros((2, 2, side, side), np.float32)
    near = np.s_[:8], np.s_[-8:]
    for down, right in np.ndindex(2, 2):
        corner = near[down], near[right]
        if (symbol.roles[corner] == Role.FINDER).all():
            dark = symbol.dark[corner]
            weights[down, right][corner] = np.where(dark, 0.5 / dark.sum(), 0.5 / (~dark).sum())
        else:
            wide = np.s_[:10], np.s_[-10:]
            weights[down, right][wide[down], wide[right]] = 0.01
    along = np.linspace(0, 1, side, dtype=np.float32)
    ramps = np.array([1 - along, along])
    shares = ramps[:, None, :, None] * ramps[None, :, None, :]
    return weights.reshape(4, -1), shares.reshape(4, -1)
