"""Takes the room's light out of a photographed code."""

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import LUMA
from genkit.qr.structure import Bits, Floats

_PAPER = 0.92  # of its own mean: what is lighter is grain, and becomes white
_PLAIN = 0.8  # the share of light modules that are bare paper, in a code that is no picture
_TINT = 0.3  # saturation up to which paper is taken for white under a coloured lamp
_MOST_GAIN = 3


def evenly_lit(sheet: Image.Image, box: tuple[int, int, int, int], light: Bits) -> Image.Image:
    """`light` marks the light modules of the symbol in `box`.

    On a plain code they show how the light falls. In a picture, shade cannot be told from what
    was painted, so only the exposure is set.
    """
    side, pixels = len(light), (box[2] - box[0]) // len(light)
    colours = np.asarray(sheet, np.float32) / 255
    centres = np.s_[box[1] + pixels // 2 : box[3] : pixels, box[0] + pixels // 2 : box[2] : pixels]
    modules = cv2.blur(colours, (pixels // 3,) * 2)[centres]
    paper = _paper(modules @ LUMA)
    reflected = modules / paper[..., None]
    if np.mean(abs(reflected[light] @ LUMA - 1) < 0.15) < _PLAIN:
        gain = 1 / np.quantile(modules.max(axis=-1), 0.995)
        lit = colours * np.clip(0.97 * gain, 1, _MOST_GAIN)
    else:
        white = np.median(reflected[light], axis=0)
        if np.ptp(white) > _TINT * white.max():
            white = white.max() / _PAPER
        falling = cv2.resize(paper, (side * pixels,) * 2)
        outside = (box[1], sheet.height - box[3]), (box[0], sheet.width - box[2])
        lit = colours / (np.pad(falling, outside, "edge")[..., None] * white * _PAPER)
    return Image.fromarray((255 * lit).round().clip(0, 255).astype(np.uint8))


def _paper(grey: Floats) -> Floats:
    """A morphological closing fills in the dark modules and a logo, and keeps a shadow's edge."""
    window = np.ones((len(grey) // 3 | 1,) * 2, np.uint8)
    return np.asarray(cv2.morphologyEx(grey, cv2.MORPH_CLOSE, window).clip(0.05))
