"""Finder patterns of any size, angle and polarity, even where they are only painted in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import grey_of
from genkit.qr.structure import Floats

_PIXELS = 2  # to a module, at which a picture is compared with the pattern
_REACH = 6 * _PIXELS
_ANGLES = range(0, 90, 15)
_SCALE_STEP = 1.12
_PEAKS_A_SCALE, _KEPT = 8, 40


@dataclass(frozen=True)
class Finder:
    """A finder pattern, perhaps."""

    centre: complex  # x + iy
    module: float
    angle: float  # degrees clockwise
    inverted: bool
    likeness: float


def find_finders(grey: Image.Image, smallest: float, largest: float) -> list[Finder]:
    """The likeliest, best first, with modules between these sizes in pixels."""
    scales = math.ceil(math.log(largest / smallest, _SCALE_STEP)) + 1
    found = [one for size in np.geomspace(smallest, largest, scales) for one in _at(grey, size)]
    kept: list[Finder] = []
    for one in sorted(found, key=lambda finder: -finder.likeness):
        if len(kept) < _KEPT and not any(_same(one, other) for other in kept):
            kept.append(one)
    return kept


def _same(a: Finder, b: Finder) -> bool:
    near = abs(a.centre - b.centre) < 2 * b.module
    return near and a.inverted == b.inverted and 0.7 < a.module / b.module < 1.4


def _at(grey: Image.Image, module: float) -> Iterable[Finder]:
    """The peaks of the normalised correlation with a finder and its separator."""
    width, height = (round(length * _PIXELS / module) for length in grey.size)
    small = grey_of(grey.resize((width, height), Image.Resampling.BOX, reducing_gap=4))
    # The wider window holds a turned finder's corners, which else would match any edge nearby.
    windows = (9 * _PIXELS + 1,) * 2, (2 * _REACH + 1,) * 2
    variance = np.maximum(*(cv2.blur(small**2, w) - cv2.blur(small, w) ** 2 for w in windows))
    spread = 2 * np.sqrt(variance.clip(0)) + 0.06
    responses = np.stack(
        [cv2.filter2D(small, -1, _kernel(a), borderType=cv2.BORDER_REPLICATE) for a in _ANGLES]
    )
    for inverted, strongest in ((False, responses.max(0)), (True, -responses.min(0))):
        likeness = strongest / spread
        for _ in range(_PEAKS_A_SCALE):
            _, peak, _, (x, y) = cv2.minMaxLoc(likeness)
            centre = complex((x + 0.5) * grey.width / width, (y + 0.5) * grey.height / height)
            angle = _ANGLES[(responses[:, y, x] * (-1 if inverted else 1)).argmax()]
            yield Finder(centre, float(module), angle, inverted, peak)
            cv2.circle(likeness, (x, y), 4 * _PIXELS, [-1], cv2.FILLED)


@cache
def _kernel(angle: float) -> Floats:
    """The mean of a finder's light rings, less that of its dark ones."""
    size, fine = 2 * _REACH + 1, 4
    along = ((np.arange(size * fine) + 0.5) / fine - size / 2) / _PIXELS
    turned = (along + 1j * along[:, None]) * np.exp(-1j * math.radians(angle))
    ring = np.maximum(abs(turned.real), abs(turned.imag)).round()
    light, dark = np.isin(ring, (2, 4)), np.isin(ring, (0, 1, 3))
    weights = light / light.sum() - dark / dark.sum()
    return np.asarray(weights.reshape(size, fine, size, fine).sum((1, 3)), np.float32)
