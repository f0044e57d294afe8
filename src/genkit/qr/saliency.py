"""Where a change to a picture hurts: on faces, on lettering, and where the eye goes."""

import math

import cv2
import numpy as np
from PIL import Image

from genkit.qr.faces import Face, find_faces
from genkit.qr.lettering import find_lettering
from genkit.qr.structure import Floats

_SIDE, _LONGEST_SIDE = 640, 1024  # the map has at most the area of a square of _SIDE
_PRIOR_SIDE = 96
_FLOOR = 0.5  # no part of a picture is free to spoil

# Times the background's weight.
_MOST_PRIOR, _LETTERING, _FEATURES = 3.0, 3.8, 6.0
_SMALL_FACE, _FRAME_FILLING_FACE = 4.5, 1.8  # cheeks and forehead

# Ellipses, as x, y and two radii, in face sizes from the face's centre.
_HEAD = 0.0, 0.02, 0.46, 0.6
_EYES_NOSE_MOUTH = (
    (-0.19, -0.12, 0.16, 0.12),
    (0.19, -0.12, 0.16, 0.12),
    (0.0, 0.07, 0.12, 0.13),
    (0.0, 0.28, 0.21, 0.11),
)


def saliency(picture: Image.Image) -> Floats:
    """A weight for each pixel of a reduced copy: 1 on average, and at least 0.5."""
    small = _reduced(picture)
    rgb, weights = np.asarray(small), _prior(small)
    lettering = find_lettering(rgb)
    background = float(np.median(weights[~lettering])) if not lettering.all() else 1.0
    soft = cv2.GaussianBlur(lettering.astype(np.float32), (0, 0), 1.5)
    weights = np.minimum(weights, _MOST_PRIOR * background)
    weights += soft * (_LETTERING * background - weights)
    for face in find_faces(rgb):
        _weigh_face(weights, face, background)
    return _normalised(weights)


def _reduced(picture: Image.Image) -> Image.Image:
    width, height = picture.size
    scale = min(_SIDE / math.sqrt(width * height), _LONGEST_SIDE / max(width, height), 1)
    size = max(round(scale * width), 1), max(round(scale * height), 1)
    return picture.resize(size, Image.Resampling.HAMMING, reducing_gap=2).convert("RGB")


def _prior(picture: Image.Image) -> Floats:
    """High at unusual colours, at detail, and near the centre, which is where subjects are."""
    small = picture.resize((_PRIOR_SIDE, _PRIOR_SIDE), Image.Resampling.BOX).convert("YCbCr")
    colours = np.asarray(small, np.float32) / 255 * np.array([1, 2, 2], np.float32)
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])[::4]
    # A colour that the border also has is background.
    squares = sum((colours[:, :, None, c] - border[:, c]) ** 2 for c in range(3))
    unusual = cv2.blur(np.sqrt(np.sort(squares)[..., round(0.15 * len(border))]), (7, 7))
    detail = cv2.blur(abs(colours[..., 0] - cv2.blur(colours[..., 0], (5, 5))), (9, 9))
    along = np.exp(-0.5 * (np.linspace(-1, 1, _PRIOR_SIDE) / 0.6) ** 2)
    score = sum(part / (part.mean() + 0.01) for part in (unusual, detail)) * np.outer(along, along)
    weights = (0.35 + 0.65 * (score + 0.01) / (score + 0.01).mean()) ** 0.7
    resized: Floats = cv2.resize(weights.astype(np.float32), picture.size)
    return resized


def _weigh_face(weights: Floats, face: Face, background: float) -> None:
    height, width = weights.shape
    top, left = (max(round(centre - face.size), 0) for centre in (face.y, face.x))
    patch = weights[top : round(face.y + face.size), left : round(face.x + face.size)]
    down = (np.arange(patch.shape[0], dtype=np.float32)[:, None] + top - face.y) / face.size
    across = (np.arange(patch.shape[1], dtype=np.float32) + left - face.x) / face.size
    cos, sin = math.cos(math.radians(face.tilt)), math.sin(math.radians(face.tilt))
    u, v = cos * across + sin * down, cos * down - sin * across

    def ellipse(x: float, y: float, wide: float, tall: float, softness: float) -> Floats:
        radius = np.sqrt(((u - x) / wide) ** 2 + ((v - y) / tall) ** 2)
        inside: Floats = np.clip(0.5 + (1 - radius) / softness, 0, 1)
        return inside

    # A small face can be spared whole. One that fills the frame must carry the code somewhere.
    share = face.size / min(width, height)
    skin = float(np.interp(share, (0.25, 0.8), (_SMALL_FACE, _FRAME_FILLING_FACE)))
    features = np.max([ellipse(*each, softness=0.8) for each in _EYES_NOSE_MOUTH], axis=0)
    wanted = background * (skin + (_FEATURES - skin) * features)
    patch += ellipse(*_HEAD, softness=0.4) * (wanted - patch)


def _normalised(weights: Floats) -> Floats:
    above_floor = np.maximum(weights / weights.mean() - _FLOOR, 0)
    normalised: Floats = _FLOOR + (1 - _FLOOR) * above_floor / above_floor.mean()
    return normalised.astype(np.float32)
