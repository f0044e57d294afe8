"""The built-in annotator against Clothing Co-Parsing's labels, on photos as users have them.

python -m benchmarks.annotator [test|validation]
"""

import sys
from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks.measuring import row
from genkit.person import keypoints, parses
from genkit.person.annotator.augmentation import darker_skin
from genkit.person.annotator.ccp import CcpDataset
from genkit.person.estimators import Estimators
from genkit.person.evaluation.tryon import torso_length
from genkit.runtime import cache, progress
from genkit.runtime.errors import InputError
from tests.random_models import SHARED

CCP = SHARED / "data/people/ccp_full"
CLASSES = ("Background", "Skin", "Shoes", "Top", "Bottom", "Jacket", "Hair")
CLASS_OF_PART = np.array([0, 1, 1, 2, 3, 4, 5, 6])


def half_length(photo):
    bottom = round(keypoints.torso(photo.points)[1, 1] + 0.15 * torso_length(photo))
    points = np.where(photo.points[:, 1:] < bottom, photo.points, np.nan)
    image = photo.image.crop((0, 0, photo.image.width, bottom))
    return replace(photo, image=image, points=points, parse=photo.parse[:bottom])


def small_in_a_large_frame(photo):
    """A quarter of the height of a 12-megapixel frame, which is filled with the photo's edges."""
    margins = (1700, 1300 - photo.image.height), (2600, 1400 - photo.image.width)
    pixels = np.pad(np.asarray(photo.image), (*margins, (0, 0)), mode="edge")
    points, parse = photo.points + np.array([2600, 1700]), np.pad(photo.parse, margins)
    return replace(photo, image=Image.fromarray(pixels), points=points, parse=parse)


def twelve_megapixels(photo):
    size = tuple(round(side * 5.13) for side in photo.image.size)
    points = keypoints.denormalize(keypoints.normalize(photo.points, photo.image.size), size)
    parse = parses.resize(photo.parse, size)
    return replace(photo, image=photo.image.resize(size), points=points, parse=parse)


def darkened(photo):
    return replace(photo, image=Image.fromarray(darker_skin(photo, 0.35).astype(np.uint8)))


def face_lightness(photo):
    face = np.asarray(photo.image.convert("L"))[photo.parse == parses.Label.FACE]
    return np.median(face) if face.size else 255


def score(photos):
    confusion, near, missed = np.zeros((7, 7)), [], 0
    for photo in photos:
        try:
            points = (estimators := Estimators()).keypoints(photo.image, photo.name).points
            parse = estimators.parse(photo.image, points, photo.name)
        except InputError:
            points, parse, missed = photo.points * np.nan, photo.parse * 0, missed + 1
        true, found = CLASS_OF_PART[photo.parts()], CLASS_OF_PART[parses.parts_of(parse)]
        confusion += np.bincount((7 * true + found).ravel(), minlength=49).reshape(7, 7)
        close = np.linalg.norm(points - photo.points, axis=1) < torso_length(photo) / 5
        near += list(close[keypoints.visible(photo.points)])
    shown = confusion.sum(1) > 1e-4 * confusion[1:].sum()
    iou = np.diag(confusion) / (confusion.sum(0) + confusion.sum(1) - np.diag(confusion)).clip(1)
    cells = [f"{x:.2f}" if there else "" for x, there in zip(iou, shown, strict=True)]
    return f"{iou[shown].mean():.3f}", *cells, f"{np.mean(near):.3f}", missed


if __name__ == "__main__":
    data = CcpDataset(CCP, sys.argv[1] if sys.argv[1:] else "test")
    photos = [data.photo(*listed) for listed in data.poses().items()]
    row("Photos", "Mean IoU", *CLASSES, "Joints", "Refused")
    with cache.scope(), progress.unheard():
        row(f"All {len(photos)}", *score(photos))
        row("The 20 with the darkest faces", *score(sorted(photos, key=face_lightness)[:20]))
        row("Every fourth", *score(photos[::4]))
        for change in (darkened, half_length, small_in_a_large_frame, twelve_megapixels):
            row(change.__name__.replace("_", " "), *score(map(change, photos[::4])))
