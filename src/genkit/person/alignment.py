"""Whether stored annotations lie on the person in their photo, judged without a model."""

import numpy as np
from PIL import Image

from genkit.person import keypoints, parses
from genkit.person.keypoints import Points
from genkit.person.parses import Parse

_GRID = (176, 256)
_HEIGHT = 200  # of the person, in the copy that is examined
_SHIFT = 5
# On 80 street photos, their own parses scored 1.36 or more and others' parses 1.17 or less.
_MIN_AGREEMENT = 1.2
_MAX_ON_BACKDROP = 0.3


def parse_fits(image: Image.Image, parse: Parse) -> bool:
    limbs = np.argwhere(np.isin(parses.resize(parse, _GRID), (*parses.ARMS, *parses.LEGS)))
    places = keypoints.denormalize(
        keypoints.normalize(limbs[:, ::-1].astype(np.float32), _GRID), image.size
    )
    skin_fits = len(places) < 20 or points_fit(image, places[:: len(places) // 200 + 1])
    return skin_fits and _edge_agreement(image, parse) > _MIN_AGREEMENT


def points_fit(image: Image.Image, points: Points) -> bool:
    """Whether few lie on a plain backdrop: a pixel just like both ends of its row."""
    places = (
        points[keypoints.visible(points)].round().clip(0, np.subtract(image.size, 1)).astype(int)
    )
    rows = [[image.getpixel((at, y)) for at in (x, 0, image.width - 1)] for x, y in places.tolist()]
    return bool((np.ptp(np.array(rows), axis=1).max(axis=-1) <= 2).mean() < _MAX_ON_BACKDROP)


def _edge_agreement(image: Image.Image, parse: Parse) -> float:
    """How much stronger the photo's edges are on the parse's outlines than a little way off.

    About 1 for the parse of another photo.
    """
    from scipy import ndimage

    left, top, right, bottom = Image.fromarray(parse).getbbox() or (0, 0, *image.size)
    margin = (bottom - top) // 20
    box = max(left - margin, 0), max(top - margin, 0), min(right + margin, image.width), bottom
    scale = _HEIGHT / max(box[2] - box[0], box[3] - box[1])
    size = max(round((box[2] - box[0]) * scale), 2), max(round((box[3] - box[1]) * scale), 2)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box, 2), np.float32)
    labels = np.asarray(Image.fromarray(parse).resize(size, Image.Resampling.NEAREST, box))
    parts, on, off = parses.parts_of(labels), [], []
    for axis in (0, 1):
        steps = np.log1p(np.abs(np.diff(pixels, axis=axis)).max(axis=-1) / 8)
        steps, outline = ndimage.maximum_filter1d(steps, 3, axis), np.diff(parts, axis=axis) != 0
        on += list(steps[outline])
        off += [*np.roll(steps, _SHIFT, axis)[outline], *np.roll(steps, -_SHIFT, axis)[outline]]
    return float((np.mean(on) + 0.01) / (np.mean(off) + 0.01)) if on else 1
