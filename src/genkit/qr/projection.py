"""Scanning-robust projection (SRPGD): the least visible change that makes a picture scan.

Each module may get a soft dot that pulls it towards its colour. The dots' amounts descend on
how visible they are plus the risk that the scanner model sees, projected onto [0, 1].
"""

import numpy as np
from PIL import Image

from genkit.qr.grid import LUMA, Grid, grey_of, local_mean
from genkit.qr.markers import with_markers
from genkit.qr.region import Region
from genkit.qr.scanner_model import Risk, ScannerModel
from genkit.qr.strength import Strength
from genkit.qr.structure import Floats, Role
from genkit.qr.symbol import Symbol

_DOT_EDGE = 0.36  # the width of a dot's soft rim, in modules
_DOT_MEAN = 0.2  # about how light a module is with a light dot on black
_BLACK_FLOOR = 0.06
_FAINT_DOT = 0.12
_ITERATIONS = 150
_RISK_WEIGHT = 0.3
_ENERGY_WEIGHT = 20
_JUST_VISIBLE = 0.03  # in grey, on a flat area


def project(
    picture: Image.Image, grid: Grid, symbol: Symbol, salient: Floats, strength: Strength
) -> Image.Image:
    region = Region.around(grid, picture.size)
    grey = grey_of(region.crop(picture))
    change = _change(grey, region.local(grid), symbol, region.crop_map(salient), strength)
    projected = picture.copy()
    if region.size == region.extent:
        projected.paste(with_grey(picture.crop(region.box), change), region.box)
        return projected
    # As a share of the way to white or black, a change also flattens the finer texture.
    room = np.maximum(np.where(change > 0, 1 - grey, grey), 1 / 255)
    for box, share in region.enlarged_strips(change / room):
        strip = picture.crop(box)
        projected.paste(with_grey(strip, share * abs((share > 0) - grey_of(strip))), box)
    return projected


def _change(
    original: Floats, grid: Grid, symbol: Symbol, salient: Floats, strength: Strength
) -> Floats:
    """How much lighter each pixel must be."""
    grey = with_markers(
        _with_raised_blacks(original, grid, symbol, strength), grid, symbol, strength
    )
    rows, columns = grid.coordinates(grey.shape)
    row, column = (np.floor(along).clip(0, grid.side - 1).astype(int) for along in (rows, columns))
    owner = np.ix_(row, column)
    distance = np.hypot((rows - row - 0.5)[:, None], columns - column - 0.5, dtype=np.float32)
    rim = np.clip((strength.radius - distance) / _DOT_EDGE + 0.5, 0, 1)
    dotted = ~np.isin(symbol.roles, (Role.FINDER, Role.ALIGNMENT))
    push = dotted[owner] * rim**2 * (3 - 2 * rim) * ((~symbol.dark)[owner] - grey)
    amounts = _descend(
        _Visibility(grey, push, grid, salient),
        ScannerModel(grey, push, grid, symbol, strength.miss),
        Risk(symbol, strength.margin, strength.budget),
        _least_amounts(grey, push, grid, symbol),
    )
    change: Floats = grey + amounts[owner] * push - original
    return change


def _with_raised_blacks(grey: Floats, grid: Grid, symbol: Symbol, strength: Strength) -> Floats:
    """Nothing can be darker than a solid black area, so a local threshold reads it as light."""
    expected = np.maximum(grid.sample(grey), _DOT_MEAN * ~symbol.dark)
    shortfall = np.maximum(_BLACK_FLOOR + strength.margin - local_mean(expected, 5), 0)
    if not shortfall.any():
        return grey
    rows, columns = grid.windows(grey.shape, blur=1)
    rise: Floats = (rows * grid.height).T @ shortfall @ (columns * grid.width)
    return grey + rise * (1 - grey)


def _least_amounts(grey: Floats, push: Floats, grid: Grid, symbol: Symbol) -> Floats:
    """Where picture and symbol are both of one colour, zxing puts its threshold between the dots
    and their ground, and misreads any module that has none. So there, every module gets one."""
    solid = abs(local_mean(symbol.dark.astype(np.float32), 3) - symbol.dark) < 0.01
    flat = grid.sample(grey**2) - grid.sample(grey) ** 2 < _JUST_VISIBLE**2
    depth = np.maximum(abs(grid.sample(push, blur=0.1)), _FAINT_DOT)
    least: Floats = solid * flat * _FAINT_DOT / depth
    return least


class _Visibility:
    """How much dots show: their contrast against the texture that hides them, which saturates so
    that a few clear dots beat many faint ones, plus their energy; more where the eye goes."""

    def __init__(self, grey: Floats, push: Floats, grid: Grid, salient: Floats) -> None:
        self._energy = grid.sample(push**2)
        self._contrast = self._energy - grid.sample(push) ** 2
        self._texture = 2 * (grid.sample(grey**2) - grid.sample(grey) ** 2) + _JUST_VISIBLE**2
        self.weight = grid.sample(salient)

    def gradient(self, amounts: Floats) -> Floats:
        """Of weight · (a²c / (a²c + texture) + k · a² · energy)."""
        masked = self._contrast * self._texture / (amounts**2 * self._contrast + self._texture) ** 2
        return 2 * self.weight * amounts * (masked + _ENERGY_WEIGHT * self._energy)


def _descend(visibility: _Visibility, scanner: ScannerModel, risk: Risk, least: Floats) -> Floats:
    """Adam, from dots that are plainly enough: the risk has no gradient far on the wrong side."""
    amounts = np.full_like(visibility.weight, 0.7)
    mean = square = np.zeros_like(amounts)
    for step in range(_ITERATIONS):
        danger = scanner.pull_back(risk.gradient(scanner.margins(amounts)))
        gradient = visibility.gradient(amounts) + _RISK_WEIGHT * danger
        mean, square = 0.7 * mean + 0.3 * gradient, 0.95 * square + 0.05 * gradient**2
        direction = mean / (np.sqrt(square / (1 - 0.95 ** (step + 1))) + 1e-6)
        amounts = np.clip(amounts - 0.04 * (1 - step / _ITERATIONS) * direction, least, 1)
    return amounts


def with_grey(picture: Image.Image, change: Floats) -> Image.Image:
    """Lighter or darker by `change`, at the same hue, as saturated as the gamut allows."""
    pixels = np.array(picture)
    touched = abs(change) > 0.5 / 255
    rgb = pixels[touched].astype(np.float32) / 255
    before = (rgb @ LUMA)[:, None]
    chroma, after = rgb - before, np.clip(before + change[touched][:, None], 0, 1)
    room = np.where(chroma > 0, 1 - after, after) / np.maximum(abs(chroma), 1e-6)
    fit = np.minimum(np.minimum(room[:, :1], room[:, 1:2]), np.minimum(room[:, 2:], 1))
    pixels[touched] = ((after + fit * chroma) * 255).round().clip(0, 255)
    return Image.fromarray(pixels)
