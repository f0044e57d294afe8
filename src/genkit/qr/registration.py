"""Fits an outline to a symbol that is known, to a small part of a module."""

from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
from numpy.polynomial.legendre import leggrid2d, legvander2d
from PIL import Image

from genkit.qr.grid import grey_of
from genkit.qr.locating import local_darkness
from genkit.qr.perspective import SQUARE, Outline, mapped
from genkit.qr.structure import Bits, Floats

_PIXELS, _MARGIN = 6, 2
_UNTIL = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4
_DEGREE, _STEPS = 3, 8
_CURLED = 1.025  # times the correlation without a bend


def register(grey: Image.Image, outline: Outline, dark: Bits) -> Outline:
    """By the enhanced correlation coefficient."""
    edge = _MARGIN * _PIXELS
    seen = grey_of(outline.rectified(grey, outline.around(_MARGIN), _PIXELS))
    warp = np.array([[1, 0, edge], [0, 1, edge], [0, 0, 1]], np.float32)
    with suppress(cv2.error):  # it does not converge on what is no code
        _, warp = cv2.findTransformECC(
            _template(dark == outline.inverted),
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


def uncurled(sheet: Image.Image, corner: tuple[int, int], pixels: int, light: Bits) -> Image.Image:
    """Takes out the gentle bend that paper or a lens leaves after a homography.

    The symbol starts at `corner`, with `pixels` to a module.
    """
    extent = len(light) * pixels
    symbol = sheet.convert("L").crop((*corner, corner[0] + extent, corner[1] + extent))
    template = _template(light)
    seen = grey_of(symbol.resize((len(template),) * 2, Image.Resampling.BILINEAR))
    bend = _bend(local_darkness(seen, _PIXELS, 3), template)
    if bend is None:
        return sheet
    x, y = (np.arange(length, dtype=np.float32) for length in sheet.size)
    # A polynomial goes astray beyond the symbol, so the margin moves with the symbol's edge.
    u, v = (
        (2 * (at - start) / extent - 1).clip(-1, 1)
        for at, start in zip((x, y), corner, strict=True)
    )
    dx, dy = (leggrid2d(v, u, part).astype(np.float32) for part in bend * pixels / _PIXELS)
    colours, edges = np.asarray(sheet), cv2.BORDER_REPLICATE
    return Image.fromarray(
        cv2.remap(colours, x + dx, y[:, None] + dy, cv2.INTER_CUBIC, None, edges)
    )


def _bend(seen: Floats, template: Floats) -> Floats | None:
    """The Legendre coefficients of the x and y by which `seen` is displaced, by Lucas-Kanade.

    None unless that explains much: what is painted near a module moves it a little as well.
    """
    step = max(len(template) // 120, 1)
    rows, columns = np.indices(template.shape, np.float32)[:, 2:-2:step, 2:-2:step]
    wanted, down, across = (
        a[2:-2:step, 2:-2:step].ravel() for a in (template, *np.gradient(template))
    )
    v, u = (2 * at.ravel() / len(template) - 1 for at in (rows, columns))
    basis = legvander2d(v, u, (_DEGREE, _DEGREE))
    jacobian = np.hstack([basis * across[:, None], basis * down[:, None]])
    solver = np.linalg.solve(jacobian.T @ jacobian, jacobian.T)
    bend = np.zeros((2, basis.shape[1]))
    correlations = []
    for _ in range(_STEPS):
        dx, dy = (bend @ basis.T).reshape(2, *rows.shape).astype(np.float32)
        moved = cv2.remap(
            seen, columns + dx, rows + dy, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        correlations.append(np.corrcoef(wanted, moved.ravel())[0, 1])
        bend += (solver @ (wanted - moved.ravel())).reshape(2, -1)
    curled = correlations[-1] > _CURLED * correlations[0]
    return bend.reshape(2, _DEGREE + 1, _DEGREE + 1) if curled else None


def _template(light: Bits) -> Floats:
    """The symbol's `local_darkness`, on a surround that may be of any grey."""
    drawn = np.pad(light.astype(np.float32), _MARGIN, constant_values=0.5)
    inside = slice(_MARGIN * _PIXELS, -_MARGIN * _PIXELS)
    return local_darkness(drawn.repeat(_PIXELS, 0).repeat(_PIXELS, 1), _PIXELS, 3)[inside, inside]
