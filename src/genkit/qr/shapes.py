"""Modules as crisp shapes in one ink, drawn only where the picture would misread."""

import itertools
import math
from dataclasses import replace

import numpy as np
from PIL import Image, ImageChops

from genkit.qr.artwork import Artwork, Colour, Mark
from genkit.qr.colour import Colours
from genkit.qr.costs import SALIENT, Costs
from genkit.qr.grid import LUMA, Grid
from genkit.qr.markers import marker_centres, marker_modules
from genkit.qr.pinning import pin
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.settings import CodeSettings, FinderShape, Shape
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Floats, Indices, Role
from genkit.qr.symbol import Symbol

_PAPER = (255, 255, 255)
# Of the usual size. The small one, for a module that is nearly right, still holds BoofCV's votes.
_SIZES = (0, 0.72, 1)
_ROUNDS = 4  # shapes move their neighbours' thresholds
_WORTHWHILE = 0.06  # in grey: the least by which a shape differs from what it covers

# A module's side and the radius of its corners, for the area of a unit square.
_OUTLINES = {
    Shape.SQUARE: (1, 0),
    Shape.ROUNDED: (1.04, 0.3),
    Shape.CIRCLE: (1.13, 0.565),
    Shape.DIAMOND: (1, 0.08),
}
# The radii of a marker's corners, from its centre outwards. They are small because BoofCV takes a
# finder for a quadrilateral, and jsQR measures its diagonals.
_ROUNDED = (0.5, 0.4, 0.32, 0.8)


def shaped(
    picture: Image.Image,
    costs: Costs,
    symbol: Symbol,
    strength: Strength,
    settings: CodeSettings,
    keep: Image.Image | None = None,
) -> Artwork:
    lattice, style = costs.lattice, _Style(symbol, strength, settings)
    covered = marker_modules(symbol, strength)
    # Error correction goes where shapes would really fall, which the estimate may not have seen.
    sizes = _sizes(picture, costs, style, ~covered)
    drawn = np.maximum(costs.module_weight * (sizes > 0), costs.own(symbol))
    drawn *= costs.module_weight > SALIENT  # elsewhere a shape is no blemish
    needed = replace(costs, light=drawn, dark=drawn).must_read(symbol, strength) & ~covered
    sizes = _sizes(picture, costs, style, needed)
    grid = lattice.grid
    marks = style.markers(grid) + [
        style.module(grid, row, column, _SIZES[sizes[row, column]])
        for row, column in np.argwhere(sizes).tolist()
    ]
    if keep:
        marks = [mark for mark in marks if not keep.crop(mark.box).getbbox()]
    flat = Artwork(picture, tuple(marks)).flattened()
    pinned = flat.copy()
    pin(pinned, grid, symbol, needed & (sizes == 0) & ~costs.protected)
    specks = ImageChops.difference(flat, pinned).convert("L").point(lambda level: 255 * bool(level))
    return Artwork(Image.composite(pinned, picture, specks), tuple(marks))


class _Style:
    def __init__(self, symbol: Symbol, strength: Strength, settings: CodeSettings) -> None:
        self.symbol, self.strength, self.ink = symbol, strength, settings.ink_colour
        self._shape = settings.shape or Shape.ROUNDED
        is_angular = self._shape in (Shape.SQUARE, Shape.DIAMOND)
        usual = FinderShape.SQUARE if is_angular else FinderShape.ROUNDED
        self._finder = settings.finder_shape or usual

    def module(self, grid: Grid, row: int, column: int, size: float) -> Mark:
        side, radius = _OUTLINES[self._shape]
        diagonal = self._shape is Shape.DIAMOND
        size = min(size * self.strength.shape_size, (1.1 / math.sqrt(2) if diagonal else 1) / side)
        colour = self.ink if self.symbol.dark[row, column] else _PAPER
        return _mark(grid, row, column, size * side, size * radius, colour, diagonal)

    def markers(self, grid: Grid) -> list[Mark]:
        marks = self._frame(grid) if self.strength.framed else []
        is_rounded = self._finder is FinderShape.ROUNDED and not self.strength.framed
        for row, column, role in marker_centres(self.symbol):
            sides = (3, 5, 7, 7 + 2 * self.strength.ring) if role is Role.FINDER else (1, 3, 5)
            rings = zip(sides, _ROUNDED, itertools.cycle((self.ink, _PAPER)))
            for side, radius, colour in reversed(list(rings)):
                marks.append(_mark(grid, row, column, side, is_rounded * radius, colour))
        return marks

    def _frame(self, grid: Grid) -> list[Mark]:
        """The quiet zone, and the timing patterns as whole modules."""
        x0, y0, x1, y1 = grid.grown(1).box
        x, y, across, down = (x0 + x1) / 2, (y0 + y1) / 2, grid.width, grid.height
        marks = [Mark(x, at, x1 - x0, down, 0, _PAPER) for at in (y0 + down / 2, y1 - down / 2)]
        marks += [
            Mark(at, y, across, y1 - y0, 0, _PAPER) for at in (x0 + across / 2, x1 - across / 2)
        ]
        for row, column in np.argwhere(self.symbol.roles == Role.TIMING).tolist():
            colour = self.ink if self.symbol.dark[row, column] else _PAPER
            marks.append(_mark(grid, row, column, 1, 0, colour))
        return marks


def _mark(
    grid: Grid,
    row: int,
    column: int,
    side: float,
    radius: float,
    colour: Colour,
    diagonal: bool = False,
) -> Mark:
    x, y = grid.x + (column + 0.5) * grid.width, grid.y + (row + 0.5) * grid.height
    return Mark(x, y, side * grid.width, side * grid.height, radius * grid.width, colour, diagonal)


def _sizes(picture: Image.Image, costs: Costs, style: _Style, needed: Bits) -> Indices:
    """For each module, the first of `_SIZES` at which every modelled scanner reads it."""
    lattice, symbol, strength = costs.lattice, style.symbol, style.strength
    scanner = ScannerModel(picture, lattice, symbol, strength)
    ground = Image.fromarray((costs.rgb * 255).round().astype(np.uint8))
    ground = Artwork(ground, tuple(style.markers(lattice.local))).flattened()
    rgb = np.asarray(ground, np.float32) / 255
    bare = (rgb == costs.rgb).all(axis=-1)
    colour = np.where(lattice.spread(symbol.dark)[..., None], style.ink, _PAPER).astype("f") / 255
    tiles = np.array([_cover(style, lattice.pitch, size) for size in _SIZES])
    gain = np.where(symbol.dark, -1, 1) * lattice.inner_means((colour - rgb) @ LUMA)
    wanted = np.full(symbol.dark.shape, strength.margin / 3, np.float32)
    # A module that is plainly of the other colour gets the usual size, so that a field is even.
    contrast = 1 - float(np.array(style.ink) @ LUMA) / 255
    largest = len(_SIZES) - 1
    sizes: Indices = largest * (needed & (gain > (0.2 if strength.strict else 0.6) * contrast))
    (left, top), span = lattice.border[:2], symbol.side * lattice.pitch
    for _ in range(_ROUNDS):
        cover = np.zeros(lattice.shape, np.float32)
        cover[top : top + span, left : left + span] = tiles[sizes].swapaxes(1, 2).reshape(span, -1)
        colours = Colours(rgb + cover[..., None] * (colour - rgb))
        scanner.calibrate(colours, colours.grey, bare * (1 - cover))
        worst = [own.mean(axis=0).min(axis=0) for own in scanner.margins(colours.grey, wanted)]
        failing = needed & (np.min(worst, axis=0) < 0) & (gain > _WORTHWHILE)
        sizes = np.minimum(sizes + failing, largest)
    return sizes


def _cover(style: _Style, pitch: int, size: float) -> Floats:
    """How much of each pixel of a module its shape covers."""
    fine = 8 * pitch
    tile = Image.new("RGB", (fine, fine))
    if size:
        mark = style.module(Grid(0, 0, fine, fine, 1), 0, 0, size)
        replace(mark, colour=_PAPER).draw(tile)
    return np.asarray(tile.convert("L").reduce(8), np.float32) / 255
