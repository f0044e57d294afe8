"""A garment's exact edge. The network's is coarse, and misses the gap under a sleeve."""

import cv2
import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from genkit.person.warp import masks
from genkit.person.warp.masks import Field, Mask

_SIDE = 400
_MOST_CHANGE = 0.12  # of its area. More, and colour has taken a print for the backdrop


def snapped(probability: Field, image: Image.Image) -> Mask:
    """At the size of `image`."""
    pixels = np.asarray(ImageOps.contain(image, (_SIDE, _SIDE)))
    probability = masks.resized(probability, pixels.shape)
    likely = _whole(probability > 0.5)
    mask = likely
    if 0.02 < likely.mean() < 0.98:
        states = _trimap(pixels, likely, probability)
        cv2.setRNGSeed(0)
        cv2.grabCut(pixels, states, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
        cut = masks.opened(states & 1 > 0, 2)
        cut = _whole(cut) & ~_gaps(_whole(cut), cut)
        lost = likely & ~cut
        if lost.sum() < _MOST_CHANGE * likely.sum() and not masks.eroded(lost, 13).any():
            mask = cut
    return masks.resized(mask.astype(np.float32), image.size[::-1]) > 0.5


def _whole(mask: Mask) -> Mask:
    found = masks.components(ndimage.binary_fill_holes(mask))
    return found[0] if found else mask


def _gaps(whole: Mask, cut: Mask) -> Mask:
    """Tall holes near the sides, which a sleeve closes off. Others are prints of its colour."""
    left, _, width, height = cv2.boundingRect(whole.astype(np.uint8))
    gaps = np.zeros_like(cut)
    for hole in masks.components(whole & ~cut):
        x, _, wide, tall = cv2.boundingRect(hole.astype(np.uint8))
        aside = abs(x + wide / 2 - left - width / 2) > 0.2 * width
        gaps |= hole & (aside and tall > max(1.5 * wide, 0.1 * height))
    return gaps


def _trimap(pixels: Field, likely: Mask, probability: Field) -> Field:
    depth = ndimage.distance_transform_edt(likely)
    near = masks.dilated(likely, 4)
    hull = cv2.convexHull(cv2.findNonZero(likely.astype(np.uint8)))
    within = cv2.fillConvexPoly(np.zeros(likely.shape, np.uint8), hull, 1) > 0
    possible = near | (within & (probability > 0.01))
    inner, outer = depth > 0.55 * depth.max(), masks.dilated(possible, 25) & ~possible
    states = np.where(possible, cv2.GC_PR_BGD, cv2.GC_BGD).astype(np.uint8)
    states[possible & masks.likelier(pixels, inner, outer, 8)] = cv2.GC_PR_FGD
    states[likely & ~masks.likelier(pixels, outer, inner, 5)] = cv2.GC_PR_FGD
    states[depth > 0.75 * depth.max()] = cv2.GC_FGD
    return np.asarray(states)
