"""Finder and alignment patterns. Scanners find these by their edges, so they are crisp and even."""

import cv2
import numpy as np
from qrcode import util

from genkit.qr.grid import LUMA
from genkit.qr.lattice import Lattice
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Floats, Role
from genkit.qr.symbol import Symbol

_SHADING_BLUR, _TINT_BLUR = 0.6, 2.0  # σ in modules; block thresholds take a sharp one for an edge
_ALIGNMENT_LIGHT = 0.9  # of a finder's: it is looked for where it is expected


def marker_centres(symbol: Symbol) -> list[tuple[int, int, Role]]:
    centres = np.zeros_like(symbol.upright)
    centres[np.ix_(*[util.pattern_position(symbol.version)] * 2)] = True
    centres &= np.rot90(symbol.roles, -symbol.turns) == Role.ALIGNMENT
    centres[3, 3] = centres[3, -4] = centres[-4, 3] = True
    places = np.argwhere(np.rot90(centres, symbol.turns)).tolist()
    return [(row, column, Role(symbol.roles[row, column])) for row, column in places]


def marker_modules(symbol: Symbol, strength: Strength) -> Bits:
    """The modules that are drawn whole, whatever the picture has there."""
    timing = (symbol.roles == Role.TIMING) & strength.framed
    whole: Bits = np.isin(symbol.roles, (Role.FINDER, Role.ALIGNMENT)) | timing
    return whole


class Markers:
    """Each marker has one dark and one light grey to choose, in the picture's blurred colours."""

    def __init__(
        self, rgb: Floats, lattice: Lattice, symbol: Symbol, strength: Strength, fixed: Bits
    ) -> None:
        grey, self.tinted = rgb @ LUMA, rgb.copy()
        rows, columns = lattice.local.coordinates(lattice.shape)
        labels, shading = np.full(lattice.shape, -1), np.zeros_like(grey)
        centres, depth = marker_centres(symbol), max(strength.shading, 1e-6)
        is_finder = np.array([role is Role.FINDER for *_, role in centres])
        for index, (row, column, _) in enumerate(centres):
            # Where each ring ends, from the dark centre outwards.
            ends = [1.5, 2.5, 3.5] if is_finder[index] else [0.5, 1.5]
            ends.append(ends[-1] + strength.ring)
            dy, dx = abs(rows - row - 0.5), abs(columns - column - 0.5)
            near = np.ix_(dy < ends[-1], dx < ends[-1])
            light = np.searchsorted(ends, np.maximum(dy[near[0]], dx[near[1]])) % 2
            labels[near] = 2 * index + light
            for part in (light == 0, light == 1):
                smooth = _blurred(grey[near], part, _SHADING_BLUR * lattice.pitch)
                shading[near] += part * depth * np.tanh((smooth - smooth[part].mean()) / depth)
                tint = _blurred(rgb[near], part[..., None], _TINT_BLUR * lattice.pitch)
                self.tinted[near] = np.where(part[..., None], tint, self.tinted[near])
        if strength.framed:
            # One light grey for the quiet zone, the finders in it and the timing patterns.
            outside, lights = lattice.outside(), 2 * np.flatnonzero(is_finder) + 1
            joined = np.isin(labels, lights) | ((outside > 0) & (outside < strength.ring))
            labels[joined], shading[joined] = lights[0], 0
            timing = (lattice.spread(symbol.roles == Role.TIMING) > 0) & (labels < 0)
            labels[timing] = (lights[0] - lattice.spread(symbol.dark))[timing]
        self.covered: Bits = (labels >= 0) & ~fixed
        self.modules: Bits = lattice.centres(self.covered)
        self._labels, self._shading = labels[self.covered], shading[self.covered]
        self._areas = np.bincount(self._labels, minlength=2 * len(centres)).clip(1).reshape(-1, 2)
        self._least_light = strength.light * np.where(is_finder, 1, _ALIGNMENT_LIGHT)
        self._most_dark = strength.dark

    def means(self, values: Floats) -> Floats:
        """(markers, 2): over the dark part, and over the light."""
        sums = np.bincount(self._labels, values[self.covered], self._areas.size).reshape(-1, 2)
        means: Floats = (sums / self._areas).astype(np.float32)
        return means

    def allowed(self, levels: Floats) -> Floats:
        """The nearest greys that have enough contrast."""
        light = levels[:, 1].clip(self._least_light, 1)
        return np.stack([levels[:, 0].clip(0, self._most_dark * light), light], axis=1)

    def drawn(self, grey: Floats, levels: Floats) -> Floats:
        grey = grey.copy()
        grey[self.covered] = (levels.ravel()[self._labels] + self._shading).clip(0, 1)
        return grey


def _blurred(values: Floats, part: Bits, sigma: float) -> Floats:
    """From the pixels of `part` alone."""
    weight = np.broadcast_to(part, values.shape).astype(np.float32)
    total, share = (cv2.GaussianBlur(each, (0, 0), sigma) for each in (values * weight, weight))
    blurred: Floats = total / np.maximum(share, 1e-6)
    return blurred
