"""Scanning-robust projection (SRPGD): the least visible change that makes a picture scan.

Every pixel of the lattice descends on how visible its change is, under the scanner model's margins
as constraints, by the method of multipliers.
"""

import cv2
import numpy as np
from PIL import Image

from genkit.qr.colour import Colours
from genkit.qr.costs import Costs
from genkit.qr.grid import LUMA
from genkit.qr.markers import Markers
from genkit.qr.pinning import pin
from genkit.qr.rendering import detail_kept, rendered
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.strength import Strength
from genkit.qr.structure import Bits, Floats
from genkit.qr.symbol import Symbol
from genkit.qr.visibility import Visibility
from genkit.qr.whole_modules import WholeModules

_STEPS, _STEPS_WHEN_DENSE, _DENSE_FROM = 96, 60, 81  # the last in modules
_CALIBRATIONS = 7
_RATE, _MULTIPLIER_RATE = 0.05, 0.3
_OVERSHOOT, _OVERSHOOT_UNTIL = 0.08, 0.4  # marks start plainly enough, and then fade
_MARKER_MARGIN = 0.08  # on top of the others'
_SWAY = 0.3  # at 1, modules are read by a waffle around them and not by their own colour
_FADE = 1.0  # modules beyond the symbol, where changes end
_WHOLE_MODULES = 150  # their weight against looks


def project(picture: Image.Image, costs: Costs, symbol: Symbol, strength: Strength) -> Image.Image:
    lattice, original = costs.lattice, costs.rgb @ LUMA
    outside = lattice.outside()
    fixed = costs.kept | (outside > _FADE) | ((outside > 0) & (original > 0.995))  # a white margin
    markers = Markers(costs.rgb, lattice, symbol, strength, fixed)
    scanner = ScannerModel(picture, lattice, symbol, strength)
    needed = costs.must_read(symbol, strength) | markers.modules
    free, grey = _descend(costs, symbol, strength, scanner, markers, needed, fixed)

    slack = np.min([margins.min(axis=(0, 1)) for margins in scanner.margins(grey)[:3]], axis=0)
    slack = np.maximum(slack / 2, 1e-3) * np.where(symbol.dark, 1, -1) * needed
    over = np.dstack([Colours(markers.tinted).at(grey), np.ones_like(grey)])
    result = rendered(picture, lattice, original, free, over * markers.covered[..., None], slack)
    pin(result, lattice.grid, symbol, needed & ~markers.modules)
    return result


def _descend(
    costs: Costs,
    symbol: Symbol,
    strength: Strength,
    scanner: ScannerModel,
    markers: Markers,
    needed: Bits,
    fixed: Bits,
) -> tuple[Floats, Floats]:
    """The picture's greys, without the markers and with them."""
    lattice, original, colours = costs.lattice, costs.rgb @ LUMA, Colours(markers.tinted)
    visibility = Visibility(original, costs.weight, lattice.pitch)
    whole_modules = WholeModules(lattice, symbol, needed & ~markers.modules)
    low, high = (np.where(fixed, original, end).astype(np.float32) for end in (0, 1))
    wanted = (strength.margin + _MARKER_MARGIN * markers.modules).astype(np.float32)
    weights = [-strength.pressure * own * needed for own in scanner.weights()]
    multipliers = [np.zeros_like(own) for own in scanner.margins(original)]
    free, levels = original, markers.allowed(markers.means(original))
    pixel_steps, level_steps = _Adam(lattice.pitch), _Adam(1)
    steps = _STEPS if symbol.side < _DENSE_FROM else _STEPS_WHEN_DENSE
    for step in range(steps):
        grey, done = markers.drawn(free, levels), step / steps
        if step and step % (steps // (_CALIBRATIONS + 1)) == 0:
            scanner.calibrate(colours, grey, detail_kept(original, grey) * ~markers.covered)
        margins = scanner.margins(grey, wanted + _OVERSHOOT * max(1 - done / _OVERSHOOT_UNTIL, 0))
        forces = []
        for weight, margin, multiplier in zip(weights, margins, multipliers, strict=True):
            multiplier[:] = (multiplier - _MULTIPLIER_RATE * margin).clip(0, 1)
            forces.append(weight * (multiplier - margin).clip(0, 1))
        gradient = visibility.gradient(grey) + scanner.pull_back(grey, forces, _SWAY)
        if strength.strict:
            gradient += strength.strict * _WHOLE_MODULES * whole_modules.gradient(grey)
        rate = _RATE * (1.01 - done)
        levels = markers.allowed(levels - rate / 2 * level_steps.direction(markers.means(gradient)))
        gradient[markers.covered] = 0
        gradient += 2 * cv2.blur(gradient, (2 * lattice.pitch + 1,) * 2)  # broad tones are slowest
        free = (free - rate * pixel_steps.direction(gradient)).clip(low, high)
    return free, markers.drawn(free, levels)


class _Adam:
    """With one step size for `window` pixels, so that a mark keeps the gradient's shape."""

    def __init__(self, window: int) -> None:
        self._window, self._steps = (window, window), 0
        self._mean: Floats = np.zeros((), np.float32)
        self._square: Floats = np.zeros((), np.float32)

    def direction(self, gradient: Floats) -> Floats:
        self._steps += 1
        self._mean = 0.8 * self._mean + 0.2 * gradient
        self._square = 0.9 * self._square + 0.1 * cv2.blur(gradient**2, self._window)
        direction: Floats = self._mean / np.sqrt(self._square / (1 - 0.9**self._steps) + 1)
        return direction
