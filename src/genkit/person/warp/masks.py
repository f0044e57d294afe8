"""Small operations on masks and smooth fields. Sizes are in pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]
Field = NDArray[Any]  # float32, (height, width) or with channels
Coords = NDArray[Any]  # complex64: x + iy in a picture, u + iv in a chart
Window = tuple[slice, slice]

EVERYWHERE: Window = np.s_[:, :]


def _disc(radius: float) -> NDArray[Any]:
    side = 2 * max(round(radius), 1) + 1
    return np.asarray(cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))


def window_of(mask: Mask, margin: int = 0) -> Window:
    """Its bounding box."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    rows = slice(max(top - margin, 0), top + height + margin)
    return rows, slice(max(left - margin, 0), left + width + margin)


def placed(field: Field, at: Window, shape: tuple[int, ...], outside: Any = 0) -> Field:
    """A picture of this `shape` that has `field` in a window."""
    whole = np.full((*shape, *field.shape[2:]), outside, field.dtype)
    whole[at] = field
    return whole


def dilate(mask: Mask, radius: float) -> Mask:
    disc = _disc(radius)
    at = window_of(mask, len(disc) // 2)
    return placed(cv2.dilate(mask[at].astype(np.uint8), disc) > 0, at, mask.shape)


def erode(mask: Mask, radius: float) -> Mask:
    at = window_of(mask, 1)
    return placed(~dilate(~mask[at], radius), at, mask.shape)


def opening(mask: Mask, radius: float) -> Mask:
    return dilate(erode(mask, radius), radius)


def distance_from(mask: Mask) -> Field:
    return np.asarray(cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3).clip(0, 1e4))


def nearest(field: Field, known: Mask) -> Field:
    """At each pixel, the value at the nearest `known` one."""
    places = ndimage.distance_transform_edt(~known, None, False, return_indices=True)
    return np.asarray(field[tuple(places)])


def blur(field: Field, sigma: float) -> Field:
    """Gaussian. A wide one is taken on a smaller copy."""
    field, step = field.astype(np.float32, copy=False), int(sigma // 3)
    if step < 2 or min(field.shape[:2]) < 2 * step:
        return np.asarray(cv2.GaussianBlur(field, (0, 0), max(sigma, 0.3)))
    small = resize(field, (field.shape[0] // step, field.shape[1] // step))
    return resize(cv2.GaussianBlur(small, (0, 0), sigma / step), field.shape)


def resize(field: Field, shape: tuple[int, ...]) -> Field:
    interpolation = cv2.INTER_AREA if shape[0] < len(field) else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(field, (shape[1], shape[0]), interpolation=interpolation))


def local_mean(field: Field, mask: Mask, sigma: float) -> Field:
    """Of the pixels in `mask` nearby; far from any, of them all."""
    weight = mask.astype(np.float32)
    overall = field[mask].mean(axis=0) if mask.any() else 0
    near = blur(weight, sigma) + 1e-3
    if field.ndim == 3:
        weight, near, overall = rgb(weight), rgb(near), np.tile(overall, (mask.shape[1], 1))
    return np.asarray((blur(field * weight, sigma) + 1e-3 * overall) / near, np.float32)


def rgb(field: Field) -> Field:
    """In three channels. NumPy is several times slower to broadcast over a short last axis."""
    return np.asarray(cv2.merge([field.astype(np.float32, copy=False)] * 3))


def grey(pixels: Field) -> Field:
    """The mean of the three channels, ten times as fast as `mean`."""
    return np.asarray((pixels[..., 0] + pixels[..., 1] + pixels[..., 2]) / 3)


def hypot(x: Any, y: Any) -> Field:
    """Ten times as fast as NumPy's, which guards against overflow."""
    return np.asarray(np.sqrt(x * x + y * y))


def as_coords(x: Any, y: Any) -> Coords:
    """x + iy, without complex arithmetic."""
    z = np.empty(np.broadcast(x, y).shape, np.complex64)
    z.real, z.imag = x, y
    return z


def ramp(values: Any, start: Any, end: Any) -> Field:
    """0 at `start`, 1 at `end`, and flat outside."""
    return np.asarray(np.clip((values - start) / (end - start), 0, 1), np.float32)


def lerp(one: Any, other: Any, share: Any) -> Any:
    return one + share * (other - one)


def remap(
    field: Field, coords: Coords, outside: float = 0, interpolation: int = cv2.INTER_LINEAR
) -> Field:
    pairs = np.ascontiguousarray(coords, np.complex64).view(np.float32).reshape(*coords.shape, 2)
    field = field.astype(np.float32) if field.dtype == bool else field
    return np.asarray(cv2.remap(field, pairs, None, interpolation, borderValue=(outside,) * 4))


def colour_likelier(pixels: Field, one: Mask, other: Mask, odds: float) -> Mask:
    """Where a pixel's colour is `odds` times as common in `one` as in `other`."""
    red, green, blue = cv2.split((pixels.astype(np.uint8) // 16).astype(np.uint16))
    bins = 256 * red + 16 * green + blue
    counts = (np.bincount(bins[m], minlength=16**3) / max(m.sum(), 1) for m in (one, other))
    first, second = (ndimage.gaussian_filter(c.reshape(16, 16, 16), 0.6).ravel() for c in counts)
    return np.asarray((first > odds * second + 1e-5).take(bins))


def flood_fill(mask: Mask, into: Mask) -> Mask:
    """With those parts of `into` that touch it."""
    count, numbers = cv2.connectedComponents((mask | into).astype(np.uint8))
    return np.asarray((np.bincount(numbers[mask], minlength=count) > 0).take(numbers))


def components(mask: Mask) -> list[Mask]:
    """Largest first."""
    at = window_of(mask, 1)
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(mask[at].astype(np.uint8))
    largest = sorted(range(1, count), key=lambda n: -stats[n, 4])[:40]
    return [placed(numbers == n, at, mask.shape) for n in largest]


def convex_hull(mask: Mask) -> Mask:
    if not mask.any():
        return mask
    corners = cv2.convexHull(cv2.findNonZero(mask.astype(np.uint8)))
    return np.asarray(cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), corners, (1,)) > 0)


def symmetry(mask: Mask) -> float:
    """Its intersection with its own mirror image, left to right, over their union."""
    columns = np.flatnonzero(mask.any(axis=0))
    own = mask[:, columns[0] : columns[-1] + 1]
    return float((own & own[:, ::-1]).sum() / (own | own[:, ::-1]).sum())


def pixel_grid(shape: tuple[int, ...]) -> Coords:
    columns, rows = (np.arange(side, dtype=np.float32) for side in shape[1::-1])
    return as_coords(columns, rows[:, None])
