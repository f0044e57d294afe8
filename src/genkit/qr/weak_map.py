"""A picture of where a code is weak."""

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from genkit.qr.colour import Colours
from genkit.qr.lattice import Lattice
from genkit.qr.recognising import recognise
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.strength import Strength

_SIDE = 1024
_DOUBTERS = 0.2  # a local threshold doubts the middle of any solid area, even in a plain code
_NEARLY = 0.015  # in grey


def weak_map(picture: Image.Image, payload: str | None) -> Image.Image:
    """Red: most modelled scanners misread the module. Amber: some do, or nearly do."""
    shown = ImageOps.contain(picture, (_SIDE, _SIDE))
    own = recognise(shown, payload, trusted=True).own
    grid, lattice = own.grid, Lattice.around(own.grid, shown.size)
    colours = Colours(lattice.resample(shown))
    scanner = ScannerModel(shown, lattice, own.symbol, Strength.at(0.5))
    scanner.calibrate(colours, colours.grey, np.ones_like(colours.grey))
    margins = np.concatenate([view.mean(axis=0) for view in scanner.margins(colours.grey)])
    misread = np.median(margins, axis=0) < 0
    shown = Image.blend(shown.convert("L"), Image.new("L", shown.size, 255), 0.3).convert("RGB")
    draw = ImageDraw.Draw(shown)
    for row, column in np.argwhere(np.quantile(margins, _DOUBTERS, axis=0) < _NEARLY):
        x, y = grid.x + column * grid.width, grid.y + row * grid.height
        colour = "#e00000" if misread[row, column] else "#ffa000"
        square = (x + 1, y + 1, x + grid.width - 1, y + grid.height - 1)
        draw.rectangle(square, outline=colour, width=max(round(grid.width / 7), 1))
    return shown
