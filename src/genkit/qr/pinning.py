"""Specks at module centres, for scanners that are given the file at its full size.

There, ZXing's and jsQR's window is no wider than two modules and they look at one pixel, so a speck
too small to see in print decides a module.
"""

import numpy as np
from PIL import Image

from genkit.qr.binarisers import BLOCK, block_thresholds, to_levels
from genkit.qr.colour import BT_709, Colours
from genkit.qr.grid import LUMA, Grid
from genkit.qr.structure import Bits
from genkit.qr.symbol import Symbol

_MISS, _LEAST_MISS = 0.03, 1.2  # how far off such a scanner may sample: in modules, and in pixels
_MARGIN, _DEPTH = 4, 14  # grey levels: what a sample needs, and what a speck gets
_SCANNERS = ((LUMA, np.floor), (BT_709, np.rint))  # ZXing and jsQR
_ROUNDS = 5  # a speck moves its own threshold, and its neighbours'


def pin(picture: Image.Image, grid: Grid, symbol: Symbol, where: Bits) -> None:
    """Changes `picture`, in the modules of `where` only."""
    miss = max(_MISS * grid.width, min(_LEAST_MISS, grid.width / 8))
    reach = int(miss + 2)
    steps = np.arange(-reach, reach + 1)
    rows, columns = np.nonzero(where)
    x, y = grid.x + (columns + 0.5) * grid.width, grid.y + (rows + 0.5) * grid.height
    xs = (x.astype(int)[:, None, None] + steps).clip(0, picture.width - 1)
    ys = (y.astype(int)[:, None, None] + steps[:, None]).clip(0, picture.height - 1)
    distance = np.hypot(xs + 0.5 - x[:, None, None], ys + 0.5 - y[:, None, None])
    sampled, speck = distance <= miss + 0.5, (miss + 1.5 - distance).clip(0, 1)
    sign = np.where(symbol.dark[where], -1, 1)[:, None, None]
    for _ in range(_ROUNDS):
        lacking = np.zeros_like(distance)
        failing = np.zeros(len(x), bool)
        for luma, rounding in _SCANNERS:
            levels = np.asarray(picture.convert("L", (*luma.tolist(), 0)))
            thresholds = block_thresholds(levels, rounding)[ys // BLOCK, xs // BLOCK]
            margins = sign * (levels[ys, xs] - thresholds)
            at_its_end = levels[ys, xs] == 255 * (sign > 0)
            failing |= (sampled & (margins < _MARGIN) & ~at_its_end).any(axis=(1, 2))
            lacking = np.maximum(lacking, _DEPTH - margins)
        if not failing.any():
            return
        for index in np.flatnonzero(failing):
            left, top = int(x[index]) - reach, int(y[index]) - reach
            box = left, top, left + len(steps), top + len(steps)
            colours = Colours(np.asarray(picture.crop(box), np.float32) / 255)
            change = sign[index] * speck[index] * lacking[index] / 255
            picture.paste(Image.fromarray(to_levels(colours.at(colours.grey + change))), box)
