"""Large shadows, such as a night sky, which a scanner with a local threshold reads as light.

A shadow has no darker shade to mark its modules with. A few light modules raise its threshold.
"""

import numpy as np

from genkit.qr.grid import local_mean
from genkit.qr.structure import Bits, Floats

_DARK, _WINDOW = 0.15, 5  # a mean grey, over so many modules
_LEAST_SHARE = 0.25  # of the symbol; a smaller shadow is lit by what lies round it
_GAP = 2.3  # modules


def shadow(greys: Floats) -> Bits:
    """From each module's mean grey."""
    dark: Bits = local_mean(greys, _WINDOW) < _DARK
    return dark if dark.mean() > _LEAST_SHARE else np.zeros_like(dark)


def spread_out(costs: Floats, allowed: Bits) -> Bits:
    """The cheapest of the allowed modules, with a gap between any two."""
    chosen, free, reach = np.zeros_like(allowed), allowed.copy(), int(_GAP)
    rows, columns = np.meshgrid(*map(np.arange, allowed.shape), indexing="ij")
    # Without a little noise, a flat area's lights would stand in rows.
    noisy = costs * (1 + 0.05 * np.random.default_rng(0).random(costs.shape))
    places: list[list[int]] = np.argwhere(allowed)[noisy[allowed].argsort()].tolist()
    for row, column in places:
        if free[row, column]:
            chosen[row, column] = True
            near = np.s_[
                max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1
            ]
            free[near] &= np.hypot(rows[near] - row, columns[near] - column) > _GAP
    return chosen
