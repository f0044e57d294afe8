"""Logos and other pictures in flat colours, which blended marks would soil."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from PIL import Image

from genkit.qr.colour import hex_of, lightness
from genkit.qr.costs import PROTECTED
from genkit.qr.lettering import find_lettering
from genkit.qr.settings import CodeSettings, Shape
from genkit.qr.structure import Bits, Floats

_SIDE = 256
_FLAT_STEP, _FLAT_SHARE = 3, 0.6  # levels within five pixels, and how much must be so even
_MAIN_COLOURS, _MAIN_SHARE = 6, 0.75
_LIGHTEST_INK = 0.25
_EDGE_STEP = 40  # levels


@dataclass(frozen=True)
class Logo:
    rgb: np.ndarray
    colours: list[Floats]  # the main ones, with the background first

    @classmethod
    def of(cls, picture: Image.Image) -> "Logo | None":
        rgb = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX))
        # A clear sky is even too, but it runs through many colours.
        codes = (rgb >> 3).astype(int) @ (1024, 32, 1)
        coarse, counts = np.unique(codes, return_counts=True)
        main = np.argsort(-counts, stable=True)[:_MAIN_COLOURS]
        is_flat = (_steps(rgb, 5) <= _FLAT_STEP).mean() >= _FLAT_SHARE
        if not is_flat or counts[main].sum() < _MAIN_SHARE * codes.size:
            return None
        main = main[counts[main] > 0.005 * codes.size]
        return cls(rgb, [np.median(rgb[codes == coarse[one]], axis=0) / 255 for one in main])

    def styled(self, settings: CodeSettings) -> CodeSettings:
        """With crisp modules, by default in the logo's own dark colour."""
        inks = [colour for colour in self.colours if colour.min() < 0.6] or [np.zeros(3)]
        ink = next((one for one in inks if lightness(one) <= 1.3 * _LIGHTEST_INK), None)
        if ink is None:
            ink = inks[0] * _LIGHTEST_INK / lightness(inks[0])
        shape = settings.shape or Shape.ROUNDED
        return replace(settings, ink=settings.ink or hex_of(ink), shape=shape)

    def protections(self, salient: Floats) -> Iterator[Floats]:
        """`salient`, with less and less of the logo left to error correction: all that is not
        background, its outlines, and its lettering."""
        figure = (abs(self.rgb - 255 * self.colours[0]) > _EDGE_STEP).any(axis=-1)
        outlines = _steps(self.rgb, 3) > _EDGE_STEP
        parts: tuple[Bits, ...] = (figure | outlines, outlines, find_lettering(self.rgb))
        for part in parts:
            if part.any():
                grown = cv2.dilate(part.astype(np.float32), np.ones((3, 3), np.uint8))
                yield salient + PROTECTED * cv2.resize(grown, salient.shape[::-1])


def _steps(rgb: np.ndarray, window: int) -> np.ndarray:
    """The largest difference within each window."""
    spread = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((window, window), np.uint8))
    largest: np.ndarray = spread.max(axis=-1)
    return largest
