"""One label for one garment. Where the network is unsure of the kind, it hedges patch by patch."""

import cv2
import numpy as np
from numpy.typing import NDArray

from genkit.person import keypoints
from genkit.person.annotator.head import CLASSES
from genkit.person.keypoints import Points
from genkit.person.parses import Label, Parse

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_CLOTHES = [CLASSES.index(name) for name in ("upperclothes", "dress", "coat", "pants", "skirt")]
_SAME_CLOTH = 0.8  # the Bhattacharyya coefficient of two regions' colours
_PLAUSIBLE = 0.15  # the mean probability, in one region, of its neighbour's label
_SMALLEST = 30  # cells


def coherent(probabilities: Floats, pixels: NDArray[np.uint8]) -> Floats:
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
        if max(likeness, default=0) > _SAME_CLOTH:
            other, area = regions[host := int(np.argmax(likeness))]
            regions[host] = other, area | mask
            moved = merged[kind] * beside
            merged[kind] -= moved
            merged[other] += moved
    return merged


def plausible(labels: Parse, points: Points) -> Parse:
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
        labels[dress] = np.broadcast_to(
            np.where(v > 0.6, Label.SKIRT, Label.UPPER_CLOTHES)[:, None], dress.shape
        )[dress]
    return labels


def _regions(classes: NDArray[np.int_]) -> list[tuple[int, Mask]]:
    """Smallest first."""
    found = []
    for kind in _CLOTHES:
        count, numbers = cv2.connectedComponents((classes == kind).astype(np.uint8))
        sizes = np.bincount(numbers.ravel())
        found += [(kind, numbers == n) for n in range(1, count) if sizes[n] > _SMALLEST]
    return sorted(found, key=lambda region: region[1].sum())
