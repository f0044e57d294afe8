"""The mask of `--keep`, as editors save them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import read_cut_out, read_picture

_NOISE = 48  # how far JPEG and soft brushes stray from black and white
_STRAY = 0.02  # the share of a mask that may be something else
_FEATHERED = 0.25  # the share that may be grey
_HOW = "Paint what to keep in white, on black or on a transparent layer."


def read_mask(path: Path, size: tuple[int, int]) -> Image.Image:
    """White where a picture of this `size` is to be kept, at the mask's own resolution."""
    layer = read_cut_out(path)
    if layer and (clear := np.asarray(layer.getchannel("A")) < 128).any():
        kept = _of_layer(path, layer, clear)
    else:
        kept = _of_opaque(path, read_picture(path))
    height, width = kept.shape
    if abs(width * size[1] / size[0] - height) > max(0.01 * height, 1):
        raise InputError(
            f"{path} is {width}×{height} and the picture is "
            f"{'square' if size[0] == size[1] else '{}×{}'.format(*size)}. "
            "--keep needs a mask of the picture's shape, before any crop."
        )
    if kept.all() or not kept.any():
        raise InputError(f"{path} keeps {'everything' if kept.any() else 'nothing'}. {_HOW}")
    return Image.fromarray(kept).convert("L")


def _of_layer(path: Path, layer: Image.Image, clear: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """What is painted or cut out is kept, unless it is a mask in black and white."""
    grey = np.asarray(layer.convert("L"))
    shown = max((~clear).sum(), 1)
    white, black = ((tone & ~clear).sum() / shown for tone in (grey > 255 - _NOISE, grey < _NOISE))
    if white + black > 1 - _FEATHERED and min(white, black) > _STRAY:
        if clear.mean() > _STRAY:
            raise InputError(
                f"{path} has white, black and transparent areas, so it is unclear which to keep. "
                f"{_HOW}"
            )
        return ~clear & (grey > 127)
    if white < 0.5:
        progress.notice(f"{path} is transparent in places, so what is opaque in it is kept.")
    return ~clear


def _of_opaque(path: Path, mask: Image.Image) -> NDArray[np.bool_]:
    grey = np.asarray(mask.convert("L"))
    white = grey > 255 - _NOISE
    between = ~white & (grey >= _NOISE)
    if between.mean() > _FEATHERED or (between.any() and not white.any()):
        raise InputError(f"{path} is not in black and white, so it is no mask for --keep. {_HOW}")
    return grey > 127
