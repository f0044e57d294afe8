"""Scanners that count a module's dark pixels, after a threshold about a module wide (OpenCV).

To them a solid dark area is light. So most of a module must stand out from its surround, and the
rest, its corners or the picture's own texture, makes up the mean.
"""

import cv2
import numpy as np

from genkit.qr.lattice import Lattice
from genkit.qr.structure import Bits, Floats
from genkit.qr.symbol import Symbol

_WINDOW = 0.65  # σ in modules
_MAJORITY = 0.75
_DARK_MARGIN = 0.025  # an even area is light, so a light module needs none
_RIM = 0.2  # in an even module, it is the corners that are left out


class WholeModules:
    def __init__(self, lattice: Lattice, symbol: Symbol, needed: Bits) -> None:
        pitch, (x, y) = lattice.pitch, lattice.border[:2]
        self._area = np.s_[y : y + symbol.side * pitch, x : x + symbol.side * pitch]
        self._cells = symbol.side, pitch, symbol.side, pitch
        self._sigma = _WINDOW * pitch
        self._sign = lattice.spread(np.where(symbol.dark, -1, 1))
        self._margin = lattice.spread(np.where(symbol.dark, _DARK_MARGIN, 0))
        self._needed = lattice.spread(needed)
        rows, columns = (along % 1 - 0.5 for along in lattice.local.coordinates(lattice.shape))
        self._rim = _RIM * (rows[:, None] ** 2 + columns**2)

    def _blurred(self, values: Floats) -> Floats:
        blurred: Floats = cv2.GaussianBlur(
            values, (2 * round(2.5 * self._sigma) + 1,) * 2, self._sigma
        )
        return blurred

    def gradient(self, grey: Floats) -> Floats:
        """Of a penalty on the best pixels of each module, while they are not on the right side."""
        short = self._margin - self._sign * (grey - self._blurred(grey))
        rank = (short + self._rim)[self._area].reshape(self._cells)
        side, pitch = self._cells[:2]
        last = round(_MAJORITY * pitch**2) - 1
        worst = np.partition(rank.swapaxes(1, 2).reshape(side, side, -1), last)[..., last]
        counted = np.zeros_like(grey)
        counted[self._area] = (rank <= worst[:, None, :, None]).reshape(side * pitch, -1)
        force = self._sign * self._needed * counted * (short / 0.03).clip(0, 1)
        gradient: Floats = self._blurred(force) - force
        return gradient
