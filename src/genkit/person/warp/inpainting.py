"""Patch-based inpainting, so that a pattern goes on across a hole."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from genkit.person.warp import masks
from genkit.person.warp.masks import Field, Mask

_PATCH = 20  # pixels on a side, on the small copy where patches are compared
_CANDIDATES = 1500
_GUESSED = 0.12  # the weight of a pixel that is not yet filled


def push_pull_fill(pixels: Field, known: Mask) -> Field:
    """Push-pull: the known colours, spread ever wider until they reach everywhere."""

    def pulled(total: Field, weight: Field) -> Field:
        if max(weight.shape) <= 2:
            mean = total.sum((0, 1)) / max(weight.sum(), 1e-12)
            return np.asarray(np.zeros_like(total) + mean)
        coarse = pulled(cv2.pyrDown(total), cv2.pyrDown(weight))
        wider = cv2.pyrUp(coarse, dstsize=weight.shape[::-1])
        mean, share = total / masks.rgb(weight + 1e-12), masks.rgb((3 * weight).clip(0, 1))
        return np.asarray(masks.lerp(wider, mean, share))

    weight = known.astype(np.float32)
    return pulled(pixels * masks.rgb(weight), weight)


def patch_fill(pixels: Field, known: Mask, hole: Mask, side: float, level: bool = False) -> Field:
    """`pixels`, with `hole` made of patches of `side` pixels from `known`.

    With `level`, patches come from the same height if they can, as a scene's ground and walls do.
    """
    zoom = max(round(side / _PATCH), 1)
    height, width = known.shape
    padding = (0, -height % zoom), (0, -width % zoom)
    pixels = np.pad(pixels, (*padding, (0, 0)), mode="edge")
    known, hole = np.pad(known, padding), np.pad(hole & ~known, padding)
    shape = len(known) // zoom, known.shape[1] // zoom
    sure = masks.resize(known.astype(np.float32), shape) > 0.99
    wanted = masks.resize(hole.astype(np.float32), shape) > 0
    small = push_pull_fill(masks.resize(pixels, shape), sure if sure.any() else ~wanted)
    cv2.copyTo(masks.resize(small, known.shape), (~known).astype(np.uint8), pixels)
    for size in (round(side / zoom), round(0.6 * side / zoom), 6) if wanted.any() else ():
        size = max(size - size % 2, 4)
        whole = cv2.erode(
            sure.astype(np.uint8), np.ones((size, size), np.uint8), anchor=(0, 0), borderValue=(0,)
        )
        if whole.sum() > 4 * size**2 * (size > 6):
            _quilt(pixels, ~known, small, sure, wanted, np.argwhere(whole), size, level)
            break
    return np.asarray(pixels[:height, :width])


def feather_seam(fill: Field, pixels: Field, known: Mask, width: float) -> Field:
    """For `width` pixels, the known ones run on into the fill, whose patches would leave a seam."""
    depth, spread = masks.distance_from(known), masks.nearest(pixels, known)
    softer = masks.rgb(masks.ramp(depth, 0, width / 2))
    carried = masks.lerp(masks.blur(spread, 1), masks.blur(spread, width / 4), softer)
    return np.asarray(masks.lerp(fill, carried, masks.rgb(masks.ramp(depth, width, width / 3))))


def _quilt(
    pixels: Field,
    free: Mask,
    small: Field,
    sure: Mask,
    wanted: Mask,
    sources: np.ndarray,
    size: int,
    level: bool,
) -> None:
    """Efros and Freeman's quilting, from the hole's edge inwards, in place."""
    rng, zoom = np.random.default_rng(0), len(pixels) // len(small)
    if level:  # only the hole's surroundings matter
        away = masks.distance_from(wanted)
        sources = sources[away[tuple(sources.T + size // 2)].argsort()[: 40 * _CANDIDATES]]
    sources = sources[rng.permutation(len(sources))[: _CANDIDATES * (1 + level)]]
    # Every other pixel is enough to compare by.
    windows = sliding_window_view(small, (size, size, 3))[:, :, 0, ::2, ::2]
    candidates = windows[tuple(sources.T)].reshape(len(sources), -1)
    squares = 3 * masks.grey((candidates**2).reshape(len(sources), -1, 3))
    rows, columns = sources.T.astype(np.float32, order="C")
    down, across = (120 / size, 12 / size) if level else (6 / size, 6 / size)
    done = sure.astype(np.float32)
    windowed = masks.ramp(np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5, 0, size / 5)
    feather = np.outer(windowed, windowed)
    for corner in _corners(sure, wanted, size):
        at = _square(corner, size)
        weight = masks.lerp(_GUESSED, 1, done[at][::2, ::2]).ravel()
        weight /= weight.sum()
        target = (small[at][::2, ::2].reshape(-1, 3) * weight[:, None]).ravel()
        away = down * np.abs(rows - int(corner[0])) + across * np.abs(columns - int(corner[1]))
        best = sources[(squares @ weight - 2 * (candidates @ target) + away).argmin()]
        source = _square(best, size)
        # The patch takes the tone of its new place, or its edges would show.
        tone = weight @ (small[at] - small[source])[::2, ::2].reshape(-1, 3) * 0.7
        share = feather / (feather + (1 - feather) * done[at] + 1e-6)
        small[at] = masks.lerp(small[at], small[source] + tone, (share * ~sure[at])[..., None])
        done[at] = np.maximum(done[at], feather)
        at, source = (_square(zoom * first, zoom * size) for first in (corner, best))
        share = masks.resize(share.astype(np.float32), free[at].shape) * free[at]
        pixels[at] = masks.lerp(pixels[at], pixels[source] + tone, share[..., None])


def _square(corner: np.ndarray, side: int) -> tuple[slice, slice]:
    return slice(corner[0], corner[0] + side), slice(corner[1], corner[1] + side)


def _corners(sure: Mask, wanted: Mask, size: int) -> list[np.ndarray]:
    """Of overlapping patches that cover the hole, those nearest to what is known first."""
    depth = masks.distance_from(sure)
    step = max(size * 3 // 5, 1)
    cells = np.unique(np.argwhere(wanted) // step @ (1 << 16, 1))
    middles = np.column_stack([cells >> 16, cells & 0xFFFF]) * step + step // 2
    corners = (middles - size // 2).clip(0, np.subtract(sure.shape, size))
    return list(corners[depth[tuple(corners.T + size // 2)].argsort(kind="stable")])
