"""Takes the room's light out of a photographed code."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from genkit.qr.grid import LUMA
from genkit.qr.structure import Bits, Floats

_WHITE = 0.92  # what is lighter than this share of the paper is grain
_PLAIN, _SAME = 0.85, 0.08  # in a plain code, this share of modules is this near its ink or paper
_TINT = 0.3  # saturation up to which paper is taken for white under a coloured lamp
_DARKEST = 0.25  # light that is made up for; any dimmer, and only noise would be raised
_UNSHADED = 0.97  # a picture with such highlights was most likely turned, not photographed
_GRAIN = 30  # levels, summed over the channels
_TILES = 5


@dataclass(frozen=True)
class Sheet:
    """A code seen square on."""

    picture: Image.Image
    corner: tuple[int, int]  # of the symbol
    pixels: int  # to a module
    light: Bits  # the symbol's light modules

    @cached_property
    def plain(self) -> bool:
        """Whether it is one ink on bare paper, which shows how the light falls."""
        reflected = self._modules / self._paper[..., None]
        return all(
            np.mean(abs(part - np.median(part, axis=0)).max(axis=-1) < _SAME) >= _PLAIN
            for part in (reflected[self.light], reflected[~self.light])
        )

    def evenly_lit(self) -> Image.Image:
        if not self.plain and self._smooth.max() > _UNSHADED:
            return self.picture
        light = self._light_on_paper() if self.plain else self._light_on_highlights()
        lit = np.asarray(self.picture, np.float32) / np.maximum(light, _DARKEST)
        # Brightening raises the camera's grain as well.
        smooth = cv2.bilateralFilter(lit.round().clip(0, 255).astype(np.uint8), 7, _GRAIN, 3)
        return Image.fromarray(smooth)

    @cached_property
    def _smooth(self) -> Floats:
        return (
            np.asarray(cv2.blur(np.asarray(self.picture), (self.pixels // 3,) * 2), np.float32)
            / 255
        )

    @property
    def _modules(self) -> Floats:
        x, y = (edge + self.pixels // 2 for edge in self.corner)
        return self._smooth[y :: self.pixels, x :: self.pixels][
            : len(self.light), : len(self.light)
        ]

    @property
    def _paper(self) -> Floats:
        """A morphological closing fills in dark modules and a logo, and keeps a shadow's edge."""
        window = np.ones((len(self.light) // 3 | 1,) * 2, np.uint8)
        return np.asarray(
            cv2.morphologyEx(self._modules @ LUMA, cv2.MORPH_CLOSE, window).clip(0.05)
        )

    def _light_on_paper(self) -> Floats:
        colour = np.median((self._modules / self._paper[..., None])[self.light], axis=0)
        white = _WHITE * colour if np.ptp(colour) < _TINT * colour.max() else colour.max()
        (x, y), extent = self.corner, len(self.light) * self.pixels
        beyond = (y, self.picture.height - y - extent), (x, self.picture.width - x - extent)
        falling = np.pad(cv2.resize(self._paper, (extent, extent)), beyond, "edge")
        return np.asarray(falling[..., None] * white)

    def _light_on_highlights(self) -> Floats:
        """Shade cannot be told from what was painted, so only a steady fall is taken for it: the
        lowest plane that lies over the highlights."""
        brightest = self._smooth.max(axis=-1)
        rows = np.array_split(brightest, _TILES)
        highlights = np.array([[t.max() for t in np.array_split(r, _TILES, axis=1)] for r in rows])
        along = (np.arange(_TILES) + 0.5) / _TILES - 0.5
        slopes = np.linspace(-0.8, 0.8, 65)
        across, down = (slope.reshape(-1, 1, 1) for slope in np.meshgrid(slopes, slopes))
        heights = (highlights - across * along - down * along[:, None]).max(axis=(1, 2))
        best = heights.argmin()
        x, y = (np.linspace(-0.5, 0.5, length) for length in self.picture.size)
        plane = heights[best] + across[best] * x + down[best] * y[:, None]
        return np.asarray(plane.clip(max=1)[..., None])
