"""Scanning-robust projection (SRPGD): the least visible change that makes a picture scan.

Every pixel of the lattice descends on how visible its change is, plus a penalty on each margin
that the scanner model finds too small.
"""

import cv2
import numpy as np
from PIL import Image

from genkit.qr.colour import Colours
from genkit.qr.costs import given_up, module_costs
from genkit.qr.grid import LUMA, Grid
from genkit.qr.lattice import Lattice
from genkit.qr.markers import Markers
from genkit.qr.pinning import pin
from genkit.qr.rendering import detail_kept, rendered
from genkit.qr.scanner_model import ScannerModel
from genkit.qr.strength import Strength
from genkit.qr.structure import Floats, Role
from genkit.qr.symbol import Symbol
from genkit.qr.tune import T
from genkit.qr.visibility import Visibility

from genkit.qr.whole_modules import WholeModules

_FADE = 1.5  # modules beyond the symbol, where changes end
D = {}

def project(
    picture: Image.Image, grid: Grid, symbol: Symbol, salient: Floats, strength: Strength
) -> Image.Image:
    lattice = Lattice.around(grid, picture.size)
    rgb = lattice.resample(picture)
    markers = Markers(rgb, lattice, symbol, strength)
    colours = Colours(markers.tinted)
    scanner = ScannerModel(picture, colours, lattice, symbol, strength.strict)
    original, weight = rgb @ LUMA, lattice.resample(Image.fromarray(salient))
    weight = (weight / lattice.inner_means(weight).mean()) ** T("sal", 1)
    light, dark = module_costs(scanner.colours, weight, lattice)
    spared = given_up(symbol, np.where(symbol.dark, dark, light), strength.budget)
    importance = np.where(symbol.roles == Role.FORMAT, T("fmt", 1), 1) * ~spared
    importance = np.where(symbol.roles == Role.TIMING, np.maximum(T("timing", 1) * (lattice.inner_means(weight) < 2), strength.strict), importance)
    importance = np.where(markers.modules, T("wm", 1), importance).astype(np.float32)
    wanted = (strength.margin + T("mm", 0.08) * markers.modules).astype(np.float32)
    outside = lattice.outside()
    low, high = (np.where(outside > _FADE, original, end).astype(np.float32) for end in (0, 1))
    visibility = Visibility(original, weight, lattice.pitch)
    weights = [strength.pressure * own * importance for own in scanner.weights()]

    whole = WholeModules(lattice, symbol, importance * ~markers.modules)
    free = original.clip(low, high)
    levels = markers.allowed(markers.means(original))
    steps = T("steps", 120)
    speed, square = np.zeros_like(free), np.zeros_like(free)
    level_speed, level_square = np.zeros_like(levels), np.zeros_like(levels)
    multipliers = [np.zeros_like(margin) for margin in scanner.margins(free)]
    for step in range(steps):
        grey = markers.drawn(free, levels)
        if step % T("cal", 12) == T("cal", 12) - 1 and step < steps - 8:
            scanner.calibrate(grey, detail_kept(original, grey) * ~markers.covered)
        done = step / steps
        extra = T("warm", 0.08) * max(1 - done / 0.4, 0)
        margins = scanner.margins(grey, wanted + extra)
        by_margin = []
        for own, margin, multiplier in zip(weights, margins, multipliers, strict=True):
            short = -margin * T("rho", 1)
            multiplier[:] = (multiplier + T("eta", 0.3) * short).clip(0, 1)
            by_margin.append(-own * (multiplier + short).clip(0, 1))
        danger = scanner.pull_back(grey, by_margin)
        gradient = visibility.gradient(grey) + danger
        if strength.strict:
            gradient += strength.strict * T("aw", 30) * whole.gradient(grey)
        rate, unbiased = T("lr", 0.05) * (1 - done) + 0.0005, 1 - 0.9 ** (step + 1)
        by_level = markers.means(gradient)
        level_speed += 0.3 * (by_level - level_speed)
        level_square += 0.1 * (by_level**2 - level_square)
        levels = markers.allowed(levels - 0.6 * rate * level_speed / np.sqrt(level_square / unbiased + 1e-8))
        gradient[markers.covered] = 0
        gradient += T("broad", 2) * cv2.blur(gradient, (2 * lattice.pitch + 1,) * 2)
        speed += T("b1", 0.2) * (gradient - speed)
        # One step size for a module's width, so that a mark keeps the gradient's shape.
        square += 0.1 * (cv2.blur(gradient**2, (lattice.pitch,) * 2) - square)
        free = (free - rate * speed / np.sqrt(square / unbiased + T("eps", 1.0))).clip(low, high)
    grey = markers.drawn(free, levels)
    margins = scanner.margins(grey)
    D.update(levels=levels, wrong=[((m < 0) * (importance > 0)).sum((2, 3)).mean(0).round(1) for m in margins], spared=spared)
    slack = np.min([margin.min(axis=(0, 1)) for margin in margins[:3:2]], axis=0)
    slack = np.maximum(slack / 2, 1e-3) * np.where(symbol.dark, 1, -1) * (importance > 0)
    over = np.dstack([colours.at(grey), np.ones_like(grey)]) * markers.covered[..., None]
    result = rendered(picture, lattice, original, free, over, slack)
    pin(result, grid, symbol, (importance > 0) & ~markers.modules)
    return result
