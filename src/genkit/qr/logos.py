"""Logos and other pictures in flat colours, which blended marks would soil."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from genkit.qr.artwork import Colour
from genkit.qr.colour import hex_of, lightness
from genkit.qr.costs import PROTECTED
from genkit.qr.grid import Grid
from genkit.qr.lettering import find_lettering
from genkit.qr.settings import CodeSettings, Shape
from genkit.qr.structure import Bits, Floats

_SIDE = 256
_FLAT_STEP, _FLAT_SHARE = 3, 0.6  # levels within five pixels, and how much must be so even
_MAIN_COLOURS, _MAIN_SHARE, _EXACT_SHARE = 6, 0.75, 0.5
_LIGHTEST_INK = 0.25
_EDGE_STEP = 24  # levels
_CUT_SHARE = 0.1  # of an edge
_WORDMARK = 2.5  # times as wide as it is high
_BAY = 0.12  # of an emblem's length: a narrower gap is part of it
_STROKE = 7  # pixels: a drawing's lines are thinner


@dataclass(frozen=True)
class Logo:
    rgb: np.ndarray  # reduced to a square
    colours: list[Floats]  # the main ones, the commonest first
    picture_size: tuple[int, int]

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
        colours = [np.median(rgb[codes == coarse[one]], axis=0) for one in main]
        # Night and fog have few colours too, but they shade into each other.
        is_exact = np.any([abs(rgb - colour).max(axis=-1) <= 1 for colour in colours], axis=0)
        if is_exact.mean() < _EXACT_SHARE:
            return None
        logo = cls(rgb, [colour / 255 for colour in colours], picture.size)
        # A studio portrait has a plain ground too, but it is shaded, and the frame cuts it off.
        is_portrait = logo._is_cut_off and is_exact[logo._painted].mean() < _EXACT_SHARE
        return None if is_portrait else logo

    @cached_property
    def _corners(self) -> np.ndarray | None:
        """Their colour, if all four have the same."""
        corners = self.rgb[:: _SIDE - 1, :: _SIDE - 1].reshape(4, 3)
        return np.median(corners, axis=0) if np.ptp(corners, axis=0).max() < _EDGE_STEP else None

    @property
    def background(self) -> Colour:
        colour = 255 * self.colours[0] if self._corners is None else self._corners
        return tuple(colour.round().astype(int).tolist())

    @cached_property
    def _painted(self) -> Bits:
        painted: Bits = (abs(self.rgb - np.array(self.background)) > _EDGE_STEP).any(axis=-1)
        return painted

    @property
    def _is_cut_off(self) -> bool:
        """A logo that was trimmed touches opposite edges."""
        turned = (np.rot90(self._painted, turns) for turns in range(4))
        return any(one[0].mean() > _CUT_SHARE and not one[-2:].any() for one in turned)

    @cached_property
    def figure(self) -> Bits:
        """All that is not background, with what it encloses."""
        painted = self._with_bays if self.is_emblem else self._painted
        _, regions = cv2.connectedComponents(np.pad(~painted, 1, constant_values=1).view("B"))
        figure: Bits = regions[1:-1, 1:-1] != regions[0, 0]
        return figure

    @property
    def _with_bays(self) -> Bits:
        """A module inside a C, or between two letters, would read as part of the word."""
        painted = self._painted.view(np.uint8)
        extent = max(np.multiply(cv2.boundingRect(painted)[2:], self.picture_size))
        radii = np.minimum(_BAY * extent / np.array(self.picture_size) // 2, _SIDE // 4).astype(int)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radii + 1).tolist())
        margin = int(radii.max()) + 1
        closed = cv2.morphologyEx(np.pad(painted, margin), cv2.MORPH_CLOSE, disc)
        return np.asarray(closed[margin:-margin, margin:-margin] > 0)

    @cached_property
    def is_emblem(self) -> bool:
        """Solid shapes or lettering on a ground; not a line drawing, and not a page."""
        painted = self._painted.view(np.uint8)
        if self._corners is None or not painted.any():
            return False
        solid = cv2.morphologyEx(painted, cv2.MORPH_OPEN, np.ones((_STROKE,) * 2, np.uint8)) > 0
        *_, width, height = cv2.boundingRect(painted)
        if width * self.picture_size[0] > _WORDMARK * height * self.picture_size[1]:
            solid |= find_lettering(self.rgb)
        return bool(solid[self._painted].mean() > 0.5)

    def styled(self, settings: CodeSettings, grid: Grid) -> CodeSettings:
        """With crisp modules, by default in the logo's own dark colour. Where there is nothing
        under the code to resemble, it is an ordinary upright one."""
        inks = [colour for colour in self.colours if colour.min() < 0.6] or [np.zeros(3)]
        ink = next((one for one in inks if lightness(one) <= 1.3 * _LIGHTEST_INK), None)
        if ink is None:
            ink = inks[0] * _LIGHTEST_INK / lightness(inks[0])
        x0, y0, x1, y1 = (np.array(grid.box) * _SIDE / (self.picture_size * 2)).astype(int)
        if np.ptp(self.rgb[y0 : y1 + 1, x0 : x1 + 1], axis=(0, 1)).max() < _EDGE_STEP:
            settings = replace(settings, standard_padding=True, rotation=settings.rotation or 0)
        shape = settings.shape or Shape.ROUNDED
        return replace(settings, ink=settings.ink or hex_of(ink), shape=shape)

    def protections(self, salient: Floats) -> Iterator[Floats]:
        """`salient`, with less and less of the logo left to error correction: all of it, its
        outlines, and its lettering."""
        outlines = _steps(self.rgb, 3) > 2 * _EDGE_STEP
        parts: tuple[Bits, ...] = (self.figure | outlines, outlines, find_lettering(self.rgb))
        for part in parts:
            if part.any():
                grown = cv2.dilate(part.astype(np.float32), np.ones((3, 3), np.uint8))
                yield salient + PROTECTED * cv2.resize(grown, salient.shape[::-1])


def _steps(rgb: np.ndarray, window: int) -> np.ndarray:
    """The largest difference within each window."""
    spread = cv2.morphologyEx(rgb, cv2.MORPH_GRADIENT, np.ones((window, window), np.uint8))
    largest: np.ndarray = spread.max(axis=-1)
    return largest
