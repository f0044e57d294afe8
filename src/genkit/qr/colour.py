"""Changing a colour's lightness, and how light it then is to a scanner and in print."""

import numpy as np

from genkit.qr.grid import LUMA
from genkit.qr.structure import Floats

BT_709 = np.array([0.2126, 0.7152, 0.0722], np.float32)
_DOT_GAIN = 0.16  # how much darker a 50% tint prints
_NEARLY_GREY = 0.1  # keeps the noise in black and white from becoming a colour


def lightness(rgb: Floats) -> float:
    """Of one colour, to the scanner that sees it lightest."""
    return max(float(rgb @ weights) for weights in (LUMA, BT_709))


def hex_of(rgb: Floats) -> str:
    return "#" + bytes((rgb.clip(0, 1) * 255).round().astype(np.uint8)).hex()


def printed(grey: Floats) -> Floats:
    return grey - 4 * _DOT_GAIN * grey * (1 - grey)


def printed_slope(grey: Floats) -> Floats:
    return 1 - 4 * _DOT_GAIN * (1 - 2 * grey)


class Colours:
    """RGB values from 0 to 1, at any other grey and the same hue."""

    def __init__(self, rgb: Floats) -> None:
        self.grey: Floats = rgb @ LUMA
        self._chroma = rgb - self.grey[..., None]
        red, green, blue = np.moveaxis(self._chroma, -1, 0)
        self._above = np.maximum(np.maximum(red, green), np.maximum(blue, 1e-6))
        self._below = -np.minimum(np.minimum(red, green), np.minimum(blue, -1e-6))

    def _saturation(self, grey: Floats) -> Floats:
        """A pale colour deepens as it darkens, and a dark one as it lightens; else both go grey."""
        before, after = (each * (1 - each) + _NEARLY_GREY for each in (self.grey, grey))
        in_gamut = np.minimum((1 - grey) / self._above, grey / self._below)
        saturation: Floats = np.minimum(np.maximum(after / before, 1), in_gamut)
        return saturation

    def at(self, grey: Floats) -> Floats:
        grey = grey.clip(0, 1)
        return grey[..., None] + self._saturation(grey)[..., None] * self._chroma

    def print_shift(self, grey: Floats) -> Floats:
        """Each ink gains alone, so a colour prints this much lighter than its grey."""
        shift: Floats = 4 * _DOT_GAIN * self._saturation(grey) ** 2 * (self._chroma**2 @ LUMA)
        return shift

    def bt_709_shift(self, grey: Floats) -> Floats:
        """How much lighter it is to a scanner that weighs the channels as HDTV does (jsQR)."""
        shift: Floats = self._saturation(grey) * (self._chroma @ BT_709)
        return shift
