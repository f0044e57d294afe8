"""Turns a crooked, mirrored or light-on-dark code into an ordinary one."""

import math
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image, ImageOps

from genkit.qr.grid import LUMA
from genkit.qr.lighting import Sheet
from genkit.qr.perspective import SQUARE, Box, Outline
from genkit.qr.recognising import Recognised
from genkit.qr.registration import uncurled
from genkit.qr.structure import Floats

_LEAST_MODULE, _LEAST_SIDE, _LARGEST_SIDE = 10, 600, 2400  # pixels, of a symbol that is redrawn
_QUIET_ZONE, _LEAST_MARGIN = 4, 1  # modules
_HELD_UPRIGHT = 20  # degrees; within this, a picture's way up is trusted over its symbol's
_PIXELS = 6  # to a module, at which the sheet's edges are looked for
_EDGE = 6  # grey levels
_STRIP = 2**20  # pixels


def straighten(picture: Image.Image, found: Recognised) -> tuple[Image.Image, Recognised]:
    """The picture, and the code as it then lies. Only a crooked one is resampled."""
    outline, info = found.outline, picture.info
    if outline.mirrored:
        picture, outline = _flipped(picture, outline)
    if outline.crooked:
        picture, outline = _square_on(picture, outline, found)
        info = {}  # a photograph's resolution says nothing of the print's size
    if outline.inverted:
        picture, outline = _lightness_inverted(picture), replace(outline, inverted=False)
    picture.info = info
    return picture, replace(found, outline=outline)


def _flipped(picture: Image.Image, outline: Outline) -> tuple[Image.Image, Outline]:
    """Left to right, which keeps the sky on top, unless that leaves the code upside down."""
    across = replace(outline, corners=outline.corners * (-1, 1) + (picture.width, 0))
    if across.turns != 2:
        return ImageOps.mirror(picture), across
    down = replace(outline, corners=outline.corners * (1, -1) + (0, picture.height))
    return ImageOps.flip(picture), down


def _square_on(
    picture: Image.Image, outline: Outline, found: Recognised
) -> tuple[Image.Image, Outline]:
    side = outline.side
    wanted = min(max(outline.module, _LEAST_SIDE / side), _LARGEST_SIDE / side)
    pixels = max(round(wanted), _LEAST_MODULE)
    left, top, right, bottom = (round(margin * pixels) for margin in _margins(picture, outline))
    extent = side * pixels
    box = -left / pixels, -top / pixels, side + right / pixels, side + bottom / pixels
    light = found.symbol.dark == outline.inverted
    flat = uncurled(outline.rectified(picture, box, pixels), (left, top), pixels, light)
    sheet = Sheet(flat, (left, top), pixels, light)
    # Scanners need some room around the finders, even if the sheet has none.
    border = max(_LEAST_MARGIN * pixels - min(left, top, right, bottom), 0)
    result = ImageOps.expand(sheet.evenly_lit(), border, "black" if outline.inverted else "white")
    corners = SQUARE * extent + (left + border, top + border)
    if not sheet.plain and abs((outline.angle + 45) % 90 - 45) < _HELD_UPRIGHT:
        for _ in range(outline.turns):
            corners = corners[:, ::-1] * (1, -1) + (0, result.width)
            result = result.transpose(Image.Transpose.ROTATE_90)
    return result, replace(outline, corners=corners)


def _margins(picture: Image.Image, outline: Outline) -> Box:
    """The modules to keep on the left, top, right and bottom: the whole sheet if its four edges
    show, and else a quiet zone."""
    reach = math.ceil(0.6 * outline.side)
    seen = outline.rectified(picture, outline.around(reach), _PIXELS)
    colours, start = cv2.GaussianBlur(np.asarray(seen, np.float32), (0, 0), 0.8), reach * _PIXELS
    edges = [_sheet_edge(np.rot90(colours, turns)[start:-start, start::-1]) for turns in range(4)]
    shown = [edge for edge in edges if edge is not None]
    left, top, right, bottom = shown if len(shown) == 4 else [min([_QUIET_ZONE, *shown])] * 4
    return left, top, right, bottom


def _sheet_edge(outwards: Floats) -> float | None:
    """How many modules lie before the clearest straight edge that runs along a whole side."""
    steps = abs(outwards[:, 2:] - outwards[:, :-2]).max(axis=-1)
    clearness = np.quantile(steps, 0.15, axis=0)
    peaks = np.where(clearness >= np.maximum(np.roll(clearness, 1), _EDGE), clearness, 0)
    # Close to the symbol, an edge may be a frame painted around it.
    for nearest in (2 * _PIXELS, 2 * _PIXELS // 3):
        if peaks[nearest:].any():
            # It is blurred, and none of what lies behind it should show.
            return float(nearest + peaks[nearest:].argmax() - 1) / _PIXELS
    return None


def _lightness_inverted(picture: Image.Image) -> Image.Image:
    """Each grey becomes its opposite and keeps its hue: white on navy gives black on pale blue,
    where a negative would give black on yellow."""
    result = np.array(picture)
    for strip in np.array_split(result, math.ceil(picture.width * picture.height / _STRIP)):
        grey = (strip @ LUMA)[..., None]
        chroma = strip - grey
        room = np.where(chroma > 0, grey, 255 - grey) / np.maximum(abs(chroma), 1e-3)
        strip[:] = (
            (255 - grey + chroma * room.min(-1, keepdims=True).clip(0, 1)).round().clip(0, 255)
        )
    return Image.fromarray(result)
