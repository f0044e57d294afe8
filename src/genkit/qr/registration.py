"""Fits an outline to a symbol that is known, to a small part of a module."""

from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import grey_of
from genkit.qr.locating import local_darkness
from genkit.qr.perspective import SQUARE, Outline, mapped
from genkit.qr.structure import Bits

_PIXELS, _MARGIN = 6, 2
_UNTIL = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4


def register(grey: Image.Image, outline: Outline, dark: Bits) -> Outline:
    """By the enhanced correlation coefficient (Evangelidis and Psarakis, 2008)."""
    drawn = np.pad((dark == outline.inverted).astype(np.float32), _MARGIN, constant_values=0.5)
    edge = _MARGIN * _PIXELS
    template = local_darkness(drawn.repeat(_PIXELS, 0).repeat(_PIXELS, 1), _PIXELS, 3)
    seen = grey_of(outline.rectified(grey, outline.around(_MARGIN), _PIXELS))
    warp = np.array([[1, 0, edge], [0, 1, edge], [0, 0, 1]], np.float32)
    with suppress(cv2.error):  # it does not converge on what is no code
        _, warp = cv2.findTransformECC(
            template[edge:-edge, edge:-edge],
            local_darkness(seen, _PIXELS, 3),
            warp,
            cv2.MOTION_HOMOGRAPHY,
            _UNTIL,
            None,
            1,
        )
        corners = (mapped(warp, SQUARE * outline.side * _PIXELS - 0.5) + 0.5 - edge) / _PIXELS
        return replace(outline, corners=mapped(outline.homography, corners))
    return outline
