"""Draws a change that was worked out on the lattice, at the picture's own resolution."""

import cv2
import numpy as np
from PIL import Image

from genkit.qr.colour import Colours
from genkit.qr.lattice import Lattice
from genkit.qr.structure import Floats

_CENTRE, _CENTRE_EDGE = 0.3, 0.15  # in modules: the radius that scanners sample, and its soft rim
_STEEPEST = 3


def detail_kept(original: Floats, grey: Floats) -> Floats:
    """Texture finer than the lattice fades as a pixel nears white or black."""
    room = np.maximum(np.where(grey > original, 1 - original, original), 0.05)
    kept: Floats = (1 - 1.3 * abs(grey - original) / room).clip(0, 1)
    return kept


def rendered(
    picture: Image.Image,
    lattice: Lattice,
    original: Floats,
    grey: Floats,
    markers: Floats,
    slack: Floats,
) -> Image.Image:
    """`markers` is RGBA. `slack` is how far a speck of texture at each module's centre may stray:
    lighter where it is positive, in a dark module, and else darker."""
    change, near = grey - original, np.ones((3, 3), np.uint8)
    rows, columns = (abs(along % 1 - 0.5) for along in lattice.local.coordinates(lattice.shape))
    centre = ((_CENTRE - np.hypot(rows[:, None], columns)) / _CENTRE_EDGE).clip(0, 1)
    slack = lattice.spread(slack)
    smooth = cv2.merge([original, change])
    limits = cv2.merge([cv2.erode(change, near), cv2.dilate(change, near), centre, slack])
    fading = detail_kept(original, grey)
    zoom = max(lattice.grid.width / lattice.pitch, 1)
    steepness = min(zoom, _STEEPEST)
    result = picture.copy()
    for box, rows, columns in lattice.strips():
        before, change = cv2.split(_sampled(smooth, rows, columns, cv2.INTER_CUBIC))
        low, high, centre, slack = cv2.split(_sampled(limits, rows, columns))
        # A mark with a steep edge looks drawn; a soft one looks like dirt.
        middle = (low + high) / 2
        change = (middle + steepness * (change - middle)).clip(low, high)
        colours = Colours(np.asarray(picture.crop(box), np.float32) / 255)
        detail = (colours.grey - before) * _sampled(fading, rows, columns)
        side = np.sign(slack)
        detail -= centre * side * np.maximum(side * detail - abs(slack), 0)
        # Each lattice pixel as a square, with edges one picture pixel wide.
        squares = (
            np.floor(at) + ((at % 1 - 0.5) * zoom + 0.5).clip(0, 1) for at in (rows, columns)
        )
        over = _sampled(markers, *squares)
        rgb = colours.at(before + change + detail) * (1 - over[..., 3:]) + over[..., :3]
        result.paste(Image.fromarray(cv2.convertScaleAbs(rgb, alpha=255)), box)
    return result


def _sampled(values: Floats, rows: Floats, columns: Floats, how: int = cv2.INTER_LINEAR) -> Floats:
    x, y = np.meshgrid(columns.astype(np.float32), rows.astype(np.float32))
    sampled: Floats = cv2.remap(values, x, y, how, borderMode=cv2.BORDER_REPLICATE)
    return sampled
