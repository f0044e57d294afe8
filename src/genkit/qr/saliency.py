"""Where the eye goes in a picture."""

import numpy as np
from PIL import Image

from genkit.qr.grid import local_mean
from genkit.qr.region import working_size
from genkit.qr.structure import Floats

_SIDE = 96
_FLOOR = 0.35  # no part of a picture is free to spoil


def saliency(picture: Image.Image) -> Floats:
    """About 1 on average, at the picture's working size: high at unusual colours, at detail, and
    near the centre, which is where subjects and faces are."""
    small = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BOX).convert("YCbCr"))
    colours = small.astype(np.float32) / 255 * np.array([1, 2, 2], np.float32)
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])[::4]
    # A colour that the border also has is background.
    distances = np.linalg.norm(colours[:, :, None] - border, axis=-1)
    unusual = local_mean(np.quantile(distances, 0.15, axis=-1).astype(np.float32), 7)
    detail = local_mean(abs(colours[..., 0] - local_mean(colours[..., 0], 5)), 9)
    along = np.exp(-0.5 * (np.linspace(-1, 1, _SIDE) / 0.6) ** 2)
    score = sum(part / (part.mean() + 0.01) for part in (unusual, detail)) * np.outer(along, along)
    weights = (_FLOOR + (1 - _FLOOR) * (score + 0.01) / (score + 0.01).mean()) ** 0.7
    resized = Image.fromarray(weights.astype(np.float32)).resize(
        working_size(picture.size), Image.Resampling.BILINEAR
    )
    return np.asarray(resized)
