"""The colour of crisp modules, and which pictures get them unasked."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from genkit.qr.colour import BT_709
from genkit.qr.grid import LUMA
from genkit.qr.settings import CodeSettings, Shape
from genkit.runtime.errors import InputError

_LIGHTEST_INK = 0.42  # in grey; past it, block thresholds take a finder's centre for paper
_OWN_INK = 0.3  # the most, for an ink that is taken from the picture
_SIDE = 256
_FLAT_STEP, _FLAT_SHARE = 2, 0.6  # grey levels within five pixels, and how much must be so even
_MAIN_COLOURS, _MAIN_SHARE = 6, 0.75


def require_contrast(settings: CodeSettings) -> None:
    rgb = np.array(settings.ink_colour, np.float32) / 255
    grey = max(float(rgb @ weights) for weights in (LUMA, BT_709))
    if grey > _LIGHTEST_INK:
        darker = _hex(rgb * (_LIGHTEST_INK - 0.01) / grey)
        raise InputError(
            f"--ink {settings.ink} has too little contrast with white for scanners: it is "
            f"{grey:.0%} as light, and the limit is {_LIGHTEST_INK:.0%}. Try --ink '{darker}'."
        )


def styled_for(picture: Image.Image, settings: CodeSettings) -> CodeSettings:
    """Blended marks would soil a logo's flat colours, so it gets crisp ones in its own ink."""
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BOX)
    rgb, near = np.asarray(small), np.ones((5, 5), np.uint8)
    flat = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, near).max(axis=-1) <= _FLAT_STEP
    # A clear sky is even too, but it runs through many colours.
    coarse, counts = np.unique((rgb >> 3).astype(int) @ (1024, 32, 1), return_counts=True)
    main = np.argsort(-counts, stable=True)[:_MAIN_COLOURS]
    if flat.mean() < _FLAT_SHARE or counts[main].sum() < _MAIN_SHARE * counts.sum():
        return settings
    codes = (rgb >> 3).astype(int) @ (1024, 32, 1)
    colours = [np.median(rgb[codes == coarse[one]], axis=0) / 255 for one in main]
    shares = counts[main] / counts.sum()
    inks = [c for c, share in zip(colours, shares, strict=True) if share > 0.005 and c.min() < 0.6]
    ink = next((colour for colour in inks if colour @ BT_709 <= _OWN_INK), None)
    if ink is None:
        ink = inks[0] * _OWN_INK / (inks[0] @ BT_709) if inks else np.zeros(3)
    return replace(settings, ink=settings.ink or _hex(ink), shape=settings.shape or Shape.ROUNDED)


def _hex(rgb: np.ndarray) -> str:
    return "#" + bytes((rgb.clip(0, 1) * 255).round().astype(np.uint8)).hex()
