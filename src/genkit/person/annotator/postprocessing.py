"""Mending the network's parse: one label for one garment, and exact edges by GrabCut."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from genkit.person import keypoints
from genkit.person.annotator.head import CLASSES
from genkit.person.keypoints import Points
from genkit.person.parses import Label, Parse
from genkit.person.warp import masks
from genkit.person.warp.masks import Field, Mask

Floats = NDArray[np.float32]

_CLOTHES = [CLASSES.index(name) for name in ("upperclothes", "dress", "coat", "pants", "skirt")]
_MIN_COLOUR_SIMILARITY = 0.8  # the Bhattacharyya coefficient of two regions' colours
_PLAUSIBLE = 0.15  # the mean probability, in one region, of its neighbour's label
_MIN_AREA = 30  # cells
_SIDE = 400
_MAX_CHANGE = 0.12  # of its area. More, and colour has taken a print for the backdrop


def merge_garment_regions(probabilities: Floats, pixels: NDArray[np.uint8]) -> Floats:
    """A region joins a larger neighbour of the same cloth, if the network allows that label."""
    bins = pixels // 20 @ np.array([169, 13, 1])
    merged, regions = probabilities.copy(), _regions(probabilities.argmax(axis=0))

    def colours(mask: Mask) -> Floats:
        return np.asarray(np.sqrt(np.bincount(bins[mask], minlength=13**3) / mask.sum()))

    while regions:
        kind, mask = regions.pop(0)
        beside = cv2.dilate(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
        likeness = [
            float(colours(mask) @ colours(area))
            if (beside & area).any() and probabilities[other][mask].mean() > _PLAUSIBLE
            else 0
            for other, area in regions
        ]
        if max(likeness, default=0) > _MIN_COLOUR_SIMILARITY:
            other, area = regions[host := int(np.argmax(likeness))]
            regions[host] = other, area | mask
            moved = merged[kind] * beside
            merged[kind] -= moved
            merged[other] += moved
    return merged


def fix_implausible_labels(labels: Parse, points: Points) -> Parse:
    """Trousers on the chest are a denim jacket, and a dress below a top is a skirt."""
    neck, hips = keypoints.torso(points)[:, 1]
    if not hips > neck:
        return labels
    v = (np.arange(len(labels)) - neck) / (hips - neck)
    pants, dress, top = (labels == x for x in (Label.PANTS, Label.DRESS, Label.UPPER_CLOTHES))
    labels, torso = labels.copy(), (hips - neck) ** 2
    if pants[v < 0.5].sum() > 0.12 * torso:
        labels[pants & (v < 1)[:, None]] = Label.COAT
    if top[v < 0.7].sum() > 0.12 * torso and dress[v < 0.6].sum() < 0.15 * top[v < 0.6].sum():
        by_row = np.where(v > 0.6, Label.SKIRT, Label.UPPER_CLOTHES)
        labels[dress] = by_row[np.nonzero(dress)[0]]
    return labels


def _regions(classes: NDArray[np.int_]) -> list[tuple[int, Mask]]:
    """Smallest first."""
    found = []
    for kind in _CLOTHES:
        count, numbers = cv2.connectedComponents((classes == kind).astype(np.uint8))
        sizes = np.bincount(numbers.ravel())
        found += [(kind, numbers == n) for n in range(1, count) if sizes[n] > _MIN_AREA]
    return sorted(found, key=lambda region: region[1].sum())


def grabcut_mask(probability: Field, image: Image.Image) -> Mask:
    """At the size of `image`."""
    pixels = np.asarray(ImageOps.contain(image, (_SIDE, _SIDE)))
    probability = masks.resize(probability, pixels.shape)
    likely = _whole(probability > 0.5)
    mask = likely
    if 0.02 < likely.mean() < 0.98:
        states = _trimap(pixels, likely, probability)
        cv2.setRNGSeed(0)
        cv2.grabCut(pixels, states, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
        cut = masks.opening(states & 1 > 0, 2)
        cut = _whole(cut) & ~_gaps(_whole(cut), cut)
        lost = likely & ~cut
        if lost.sum() < _MAX_CHANGE * likely.sum() and not masks.erode(lost, 13).any():
            mask = cut
    return masks.resize(mask.astype(np.float32), image.size[::-1]) > 0.5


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
    near = masks.dilate(likely, 4)
    hull = cv2.convexHull(cv2.findNonZero(likely.astype(np.uint8)))
    within = cv2.fillConvexPoly(np.zeros(likely.shape, np.uint8), hull, 1) > 0
    possible = near | (within & (probability > 0.01))
    inner, outer = depth > 0.55 * depth.max(), masks.dilate(possible, 25) & ~possible
    states = np.where(possible, cv2.GC_PR_BGD, cv2.GC_BGD).astype(np.uint8)
    states[possible & masks.colour_likelier(pixels, inner, outer, 8)] = cv2.GC_PR_FGD
    states[likely & ~masks.colour_likelier(pixels, outer, inner, 5)] = cv2.GC_PR_FGD
    states[depth > 0.75 * depth.max()] = cv2.GC_FGD
    return np.asarray(states)
