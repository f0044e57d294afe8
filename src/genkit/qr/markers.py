"""Finder and alignment patterns. Scanners find these by their edges, so they are crisp and even."""

import cv2
import numpy as np
from qrcode import util

from genkit.qr.grid import LUMA
from genkit.qr.lattice import Lattice
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Floats, Role
from genkit.qr.symbol import Symbol
from genkit.qr.tune import T


def marker_centres(symbol: Symbol) -> list[tuple[int, int, Role]]:
    centres = np.zeros_like(symbol.upright)
    centres[np.ix_(*[util.pattern_position(symbol.version)] * 2)] = True
    centres &= np.rot90(symbol.roles, -symbol.turns) == Role.ALIGNMENT
    centres[3, 3] = centres[3, -4] = centres[-4, 3] = True
    places = np.argwhere(np.rot90(centres, symbol.turns)).tolist()
    return [(row, column, Role(symbol.roles[row, column])) for row, column in places]


class Markers:
    """Each marker has one dark and one light grey to choose, shaded a little by the picture."""

    def __init__(self, rgb: Floats, lattice: Lattice, symbol: Symbol, strength: Strength) -> None:
        grey, self.tinted = rgb @ LUMA, rgb.copy()
        rows, columns = lattice.local.coordinates(lattice.shape)
        labels = np.full(lattice.shape, -1)
        shading = np.zeros_like(grey)
        centres = marker_centres(symbol)
        self._lightest = np.full(len(centres), strength.light, np.float32)
        self._ratio = strength.dark
        for index, (row, column, role) in enumerate(centres):
            # Where each ring ends, from the dark centre outwards.
            ends = [1.5, 2.5, 3.5, 3.5 + strength.ring]
            if role is Role.ALIGNMENT:
                ends = [0.5, 1.5, 1.5 + strength.alignment_ring]
                self._lightest[index] *= T("ac", 0.9)
            dy, dx = abs(rows - row - 0.5), abs(columns - column - 0.5)
            near = np.ix_(dy < ends[-1], dx < ends[-1])
            light = np.searchsorted(ends, np.maximum(dy[near[0]], dx[near[1]])) % 2
            labels[near] = 2 * index + light
            for colour in (0, 1):
                own = light == colour
                smooth = _blurred(grey[near], own, T("ssig", 0.6) * lattice.pitch)
                depth = max(strength.shading, 1e-6)
                shading[near] += own * depth * np.tanh((smooth - smooth[own].mean()) / depth)
                tint = _blurred(rgb[near], own[..., None], T("tsig", 2) * lattice.pitch)
                self.tinted[near] = np.where(own[..., None], tint, self.tinted[near])
        if strength.quiet:  # one light grey for the quiet zone and the finders in it
            outside = lattice.outside()
            finders = [2 * i + 1 for i, (*_, role) in enumerate(centres) if role is Role.FINDER]
            joined = np.isin(labels, finders) | ((outside > 0) & (outside < strength.ring))
            labels[joined], shading[joined] = finders[0], 0
            timing = (lattice.spread(symbol.roles == Role.TIMING) > 0) & (labels < 0)
            labels[timing] = (finders[0] - lattice.spread(symbol.dark))[timing]
            tint = _blurred(rgb, joined[..., None], T("tsig", 2) * lattice.pitch)
            self.tinted[joined] = tint[joined]
        self.covered = labels >= 0
        self._labels, self._shading = labels[self.covered], shading[self.covered]
        self._areas = np.bincount(self._labels, minlength=2 * len(centres)).clip(1).reshape(-1, 2)
        self.modules = lattice.centres(self.covered.astype(np.float32)) > 0

    def means(self, values: Floats) -> Floats:
        """(markers, 2): over the dark part, and over the light."""
        sums = np.bincount(self._labels, values[self.covered], self._areas.size).reshape(-1, 2)
        means: Floats = (sums / self._areas).astype(np.float32)
        return means

    def allowed(self, levels: Floats) -> Floats:
        """The nearest levels that have enough contrast."""
        light = levels[:, 1].clip(self._lightest, 1)
        return np.stack([levels[:, 0].clip(0, self._ratio * light), light], axis=1)

    def drawn(self, grey: Floats, levels: Floats) -> Floats:
        grey = grey.copy()
        grey[self.covered] = (levels.ravel()[self._labels] + self._shading).clip(0, 1)
        return grey


def _blurred(values: Floats, part: Bits, sigma: float) -> Floats:
    """From the pixels of `part` alone."""
    weight = np.broadcast_to(part, values.shape).astype(np.float32)
    total, share = (cv2.GaussianBlur(each, (0, 0), sigma) for each in (values * weight, weight))
    return total / np.maximum(share, 1e-6)
