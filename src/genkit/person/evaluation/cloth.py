"""Whether a try-on keeps the new garment's pattern, and loses the old garment."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from genkit.person import keypoints
from genkit.person.photos import Photo

Mask = NDArray[np.bool_]

PATTERNED = 8.0  # levels of fine contrast
CONTRAST_KEPT = (0.7, 1.4)
_FINE = 0.02  # of the torso's length: the σ below which detail counts as fine
_SAME = 2  # levels


def torso_length(photo: Photo) -> float:
    return float(np.linalg.norm(np.diff(keypoints.torso(photo.points), axis=0)))


def fine_contrast(image: Image.Image, mask: Mask, torso: float) -> float | None:
    """The root mean square of the fine detail in grey, away from the garment's edge."""
    if not np.isfinite(torso):
        return None
    grey, sigma = np.asarray(image.convert("L"), np.float32), _FINE * torso
    inner = ndimage.distance_transform_edt(mask) > 1.5 * sigma
    detail = (grey - ndimage.gaussian_filter(grey, sigma))[inner]
    return float(np.sqrt(np.mean(detail**2))) if detail.size > (0.15 * torso) ** 2 else None


def remaining(made: Image.Image, photo: Image.Image, old: Mask) -> float:
    """The share of the old garment's pixels that still have their value."""
    change = np.abs(np.asarray(made.convert("RGB"), int) - np.asarray(photo))[old]
    return float((change.max(axis=-1) <= _SAME).mean())
