"""A picture of where a code is weak."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from genkit.qr.grid import grey_of
from genkit.qr.recognising import recognise
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.strength import Strength

_SIDE = 1024
_DOUBTERS = 2  # the narrowest threshold doubts the middle of any solid area, even in a plain code


def weak_map(picture: Image.Image, payload: str | None) -> Image.Image:
    """Red: most modelled scanners misread the module. Amber: some do, or nearly do."""
    shown = ImageOps.contain(picture, (_SIDE, _SIDE))
    own = recognise(shown, payload, trusted=True).own
    grey, grid, strength = grey_of(shown), own.grid, Strength.at(0.5)
    scanner = ScannerModel(grey, np.zeros_like(grey), grid, own.symbol, strength.miss)
    margins = scanner.margins(np.zeros((grid.side, grid.side), np.float32))
    misread = np.median(margins, axis=0) < 0
    shown = Image.blend(shown.convert("L"), Image.new("L", shown.size, 255), 0.3).convert("RGB")
    draw = ImageDraw.Draw(shown)
    for row, column in np.argwhere(np.sort(margins, axis=0)[_DOUBTERS - 1] < strength.margin / 2):
        x, y = grid.x + column * grid.width, grid.y + row * grid.height
        colour = "#e00000" if misread[row, column] else "#ffa000"
        square = (x + 1, y + 1, x + grid.width - 1, y + grid.height - 1)
        draw.rectangle(square, outline=colour, width=max(round(grid.width / 7), 1))
    return shown
