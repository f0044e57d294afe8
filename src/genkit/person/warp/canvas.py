"""Compositing warped pieces onto a photo, at its own size."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from genkit.person.parses import Parse
from genkit.person.warp import inpainting, masks
from genkit.person.warp.figure import Crop
from genkit.person.warp.masks import Coords, Field, Mask, Window

_PATCH, _SEAM = 0.09, 0.06  # torso lengths
_EDGE = 5  # pixels by which an edge may spread when it is enlarged
_SHADOW = 0.3  # how much light is lost right beside an edge


@dataclass(frozen=True, eq=False)
class Texture:
    """Pixels from a photo: each place of the canvas shows the source's at `coords`."""

    source: Crop
    coords: Coords
    known: Mask  # in the source. Anything else is made up from this


@dataclass(frozen=True, eq=False)
class Piece:
    alpha: Field
    label: int | Parse
    paint: Texture | Field  # or colours, at the working size
    shade: Field | None = None
    shadow: Field | float = 0  # how much of one it casts


def visibility(pieces: Sequence[Piece]) -> list[Field]:
    """How much of each piece shows at each pixel, under those after it."""
    shown, clear = [], np.float32(1)
    for piece in reversed(pieces):
        shown.append(piece.alpha * clear)
        clear = clear * (1 - piece.alpha)
    return shown[::-1]


def real_share(piece: Piece) -> Field:
    """1 where a piece's pixels are its source's, and 0 where they are made up."""
    assert isinstance(piece.paint, Texture)
    return masks.remap(piece.paint.known, piece.paint.coords)


class Canvas:
    def __init__(self, crop: Crop, labels: Parse) -> None:
        self.crop, self.labels = crop, labels.copy()
        self.pixels = crop.full.astype(np.float32)
        self.opacity = (labels > 0).astype(np.float32)
        self.changed = np.zeros(crop.shape, bool)

    def copy(self) -> "Canvas":
        twin = copy.copy(self)
        twin.pixels, twin.changed = self.pixels.copy(), self.changed.copy()
        return twin

    def inpaint_background(self, hole: Mask, pieces: Sequence[Piece] = ()) -> None:
        """Put background in the hole, taking trouble only where `pieces` will leave it in view."""
        if not hole.any():
            return
        crop = self.crop
        known = ~(hole | masks.dilate(self.labels > 0, crop.px(0.015)))
        seen = hole & (sum(visibility(pieces)) < 0.98)
        fill = inpainting.patch_fill(crop.pixels, known, seen, crop.px(_PATCH), level=True)
        at = masks.window_of(hole, round(crop.px(2 * _SEAM)) + _EDGE)
        fill[at] = inpainting.feather_seam(fill[at], crop.pixels[at], known[at], crop.px(_SEAM))
        window = self._window(hole, 3)
        self._blend(window, self._painted(fill, window), self._alpha(hole, window))
        self.labels[hole], self.opacity[hole] = 0, 0
        self.changed |= masks.dilate(hole, 1)

    def composite(self, pieces: Sequence[Piece], shaded: Mask | None = None) -> None:
        """In order. Shadows fall on what is laid, and on the `shaded` pixels of the photo."""
        lit = np.zeros(self.crop.shape, bool) if shaded is None else shaded.copy()
        for piece, shown in zip(pieces, visibility(pieces), strict=True):
            if not (shown > 0.02).any():
                continue
            if np.any(piece.shadow):
                self._darken(_SHADOW * shadow_of(piece.alpha * piece.shadow, self.crop) * lit)
            window = self._window(piece.alpha > 0, self._margin(piece))
            if isinstance(piece.paint, Texture):
                colours = self._warped(piece.paint, window, shown > 0.02)
            else:
                colours = self._painted(piece.paint, window)
            if piece.shade is not None:
                colours = _shaded(colours, self._enlarged(piece.shade, window))
            self._blend(window, colours, self._alpha(piece.alpha, window))
            self.labels = np.where(piece.alpha > 0.5, piece.label, self.labels).astype(np.uint8)
            self.opacity = np.maximum(self.opacity, piece.alpha)
            self.changed |= piece.alpha > 0.01
            lit |= piece.alpha > 0.5

    def soften(self, edges: Mask) -> None:
        """Where a piece goes behind the photo's own pixels, the parse's steps would show."""
        edges = edges & (np.abs(cv2.Laplacian(self.labels, cv2.CV_16S)) > 0)
        if edges.any():
            window, sigma = self._window(edges, 3), 0.7 * min(self.crop.zoom.mean(), 2)
            blurred = masks.blur(self.pixels[window], sigma)
            self._blend(window, blurred, self._enlarged(edges, window))
            self.changed |= edges

    def restore(self, mask: Mask) -> None:
        """The photo's own pixels again."""
        self.changed &= ~(mask if self.crop.zoom.max() == 1 else masks.erode(mask, 1))
        if mask.any():
            window = self._window(mask, 3)
            self._blend(
                window, self.crop.full[window].astype(np.float32), self._alpha(mask, window)
            )

    def to_uint8(self) -> np.ndarray:
        levels, at = self.crop.full.copy(), self._window(self.changed, _EDGE)
        levels[at] = cv2.add(self.pixels[at], (0, 0, 0, 0), dtype=cv2.CV_8U)  # rounds and clips
        return levels

    def _darken(self, shadow: Field) -> None:
        shadow = np.maximum(shadow - 0.02, 0)
        if shadow.any():
            window = self._window(shadow > 0, 2)
            self.pixels[window] *= masks.rgb(1 - self._enlarged(shadow, window))
            self.changed |= shadow > 0

    def _margin(self, piece: Piece) -> float:
        """A piece that is partly made up needs its surroundings, to take patches from."""
        around = self.crop.px(0.25)
        if not isinstance(piece.paint, Texture):
            return around
        whole = (real_share(piece)[masks.dilate(piece.alpha > 0, _EDGE)] > 0.99).all()
        return min(_EDGE, around) if whole else around

    def _window(self, mask: Mask, margin: float) -> Window:
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        corners = np.array([[left - margin, top - margin], [left + width, top + height]], float)
        corners[1] += margin
        (x0, y0), (x1, y1) = (corners * self.crop.zoom).clip(0, self.pixels.shape[1::-1]).round()
        return slice(int(y0), int(y1)), slice(int(x0), int(x1))

    def _enlarged(self, field: Field, window: Window) -> Field:
        (zoom_x, zoom_y), (rows, columns) = self.crop.zoom, window
        if zoom_x == zoom_y == 1:
            return field[window].astype(np.float32)
        back = [[1 / zoom_x, 0, (columns.start + 0.5) / zoom_x - 0.5]]
        back += [[0, 1 / zoom_y, (rows.start + 0.5) / zoom_y - 0.5]]
        size = columns.stop - columns.start, rows.stop - rows.start
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        field = field.astype(np.float32, copy=False)
        return np.asarray(cv2.warpAffine(field, np.array(back), size, None, flags, border))

    def _alpha(self, alpha: Field, window: Window) -> Field:
        """An enlarged edge is made steeper again."""
        zoom = float(self.crop.zoom.mean())
        if zoom == 1:
            return self._enlarged(alpha, window)
        enlarged = self._enlarged(masks.blur(alpha, min(zoom - 1, 1)), window)
        return np.asarray(((enlarged - 0.5) * min(zoom, 2.2) + 0.5).clip(0, 1))

    def _blend(self, window: Window, colours: Field, alpha: Field) -> None:
        self.pixels[window] = cv2.blendLinear(colours, self.pixels[window], alpha, 1 - alpha)

    def _painted(self, colours: Field, window: Window) -> Field:
        """With the photo's own grain, which a smooth colour would lack."""
        enlarged = self._enlarged(colours, window)
        grey = self.crop.full[:: max(len(self.pixels) // 200, 1), :, 1].astype(np.float32)
        grain = np.clip(np.percentile(np.abs(np.diff(grey, axis=1)), 40), 0.6, 3)
        noise = np.random.default_rng(0).standard_normal(enlarged.shape[:2], np.float32)
        return np.asarray(enlarged + masks.rgb(np.float32(grain) * noise))

    def _warped(self, texture: Texture, window: Window, needed: Mask) -> Field:
        source, zoom = texture.source, float(self.crop.zoom.mean())
        pairs = np.ascontiguousarray(texture.coords, np.complex64).view(np.float32)
        coords = self._enlarged(pairs.reshape(*self.crop.shape, 2), window).view(np.complex64)
        coords = coords[..., 0] + np.complex64(0.5 + 0.5j)
        known = masks.remap(texture.known, coords - np.complex64(0.5 + 0.5j)) > 0.9
        # A larger source is reduced first, or its fine patterns would alias.
        shrink = min(1.15 * self.crop.unit * zoom / (source.unit * source.zoom.mean()), 1)
        shape = tuple(max(round(side * shrink), 1) for side in source.full.shape[:2])
        pixels = masks.resize(source.full, shape) if shrink < 1 else source.full
        scale_y, scale_x = np.divide(shape, source.shape).astype(np.float32)
        coords = masks.as_coords(coords.real * scale_x - 0.5, coords.imag * scale_y - 0.5)
        colours = masks.remap(pixels, coords, interpolation=cv2.INTER_CUBIC).astype(np.float32)
        if known.all():
            return colours
        hole = (self._enlarged(needed, window) > 0) & ~known
        if not known.any():
            typical = source.pixels[texture.known] if texture.known.any() else source.pixels[0]
            return np.asarray(np.zeros_like(colours) + np.median(typical, axis=0))
        return inpainting.patch_fill(colours, known, hole, self.crop.px(_PATCH) * zoom)


def inpaint(crop: Crop, known: Mask, hole: Mask) -> Crop:
    """A copy whose `hole` is filled with patches from `known`."""
    if not (hole.any() and known.any()):
        return crop
    drawn, filled = Canvas(crop, np.zeros(crop.shape, np.uint8)), copy.copy(crop)
    texture = Texture(crop, masks.pixel_grid(crop.shape), known & ~hole)
    drawn.composite([Piece(masks.blur(masks.dilate(hole, 1), 0.8), 0, texture)])
    filled.full = drawn.to_uint8()
    return filled


def shadow_of(alpha: Field, crop: Crop) -> Field:
    """Light comes from above, so it falls a little below."""
    at = masks.window_of(alpha > 0, round(crop.px(0.1)) + 2)
    lowered = masks.remap(alpha[at], masks.pixel_grid(alpha[at].shape) - 1j * crop.px(0.012))
    return masks.placed((1.6 * masks.blur(lowered, crop.px(0.018))).clip(0, 1), at, crop.shape)


def _shaded(colours: Field, shade: Field) -> Field:
    """Brightening fades out towards white, so that a pale print is not clipped away."""
    shade = masks.rgb(shade)
    return np.asarray(colours * (shade - np.maximum(shade - 1, 0) * (colours / 255) ** 2))
