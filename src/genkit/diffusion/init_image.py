"""The picture that img2img and inpainting start from, and its mask."""

import hashlib
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from genkit.diffusion.settings import SMALLEST_SIDE, InitImage, Size
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import flatten, read_cut_out, read_picture
from genkit.runtime.recipe import Recipe, describe_input

_MOST_AREAS = 2  # of the model's own pictures; past that, models repeat their subject
_ASPECT_TOLERANCE = 0.01
_NOISE = 12  # levels
_PHOTO_SHARE = 0.3  # of a mask, in colours that no brush has


def read_init_image(init_image: InitImage) -> tuple[Image.Image, Image.Image | None]:
    """The picture in RGB, and its mask in grey at the same size."""
    image = _read(init_image.image)
    if init_image.mask is None:
        return image, None
    mask = _read_mask(init_image.mask)
    if abs(math.log(mask.width * image.height / (mask.height * image.width))) > _ASPECT_TOLERANCE:
        raise InputError(
            f"--mask is {mask.width}x{mask.height} and --image is {image.width}x{image.height}. "
            "Give a mask of the picture's shape."
        )
    mask = mask.resize(image.size, Image.Resampling.NEAREST)
    if not mask.getbbox():
        raise InputError("--mask is all black, so nothing would be redrawn. Paint that part white.")
    return image, mask


def drawing_size(size: tuple[int, int], native_side: int, multiple: int) -> Size:
    """The picture's own size, or its shape at the model's own area if it is much larger."""
    areas = math.prod(size) / native_side**2
    scale = areas**-0.5 if areas > _MOST_AREAS else 1
    scale = max(scale, SMALLEST_SIDE / min(size))
    return Size(*(max(round(side * scale / multiple), 1) * multiple for side in size))


def describe_init_image(init_image: InitImage) -> Recipe:
    return {
        "image": _describe(init_image.image),
        "mask": None if init_image.mask is None else _describe(init_image.mask),
        "strength": init_image.denoising_strength,
    }


def _read(source: Path | Image.Image) -> Image.Image:
    if isinstance(source, Image.Image):
        return flatten(ImageOps.exif_transpose(source))
    return read_picture(source)


def _read_mask(source: Path | Image.Image) -> Image.Image:
    """White where it is to be redrawn, from a mask as editors and other tools save it."""
    if layer := cut_out(source):
        redrawn = _of_layer(np.asarray(layer))
    else:
        rgb = np.asarray(_read(source))
        redrawn = rgb.max(axis=-1) * np.uint8(255 if rgb.max() == 1 else 1)  # labels of 0 and 1
        is_tinted = (np.ptp(rgb, axis=-1) > _NOISE) & (rgb.min(axis=-1) > _NOISE)
        if is_tinted.mean() > _PHOTO_SHARE:
            raise InputError(
                "--mask looks like a photograph. Give it a picture that is white where --image is "
                "to be redrawn, and black elsewhere."
            )
    # JPEG's noise is no wish to blend.
    return Image.fromarray(redrawn).point(
        lambda v: 0 if v < _NOISE else 255 if v > 255 - _NOISE else v
    )


def _of_layer(rgba: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Strokes on a clear layer, or a hole erased in a picture."""
    alpha, rgb = rgba[..., 3], rgba[..., :3]
    shown = rgb[alpha > 127]
    white, black = shown.min(axis=-1) > 255 - _NOISE, shown.max(axis=-1) < _NOISE
    if white.any() and (white | black).mean() > 0.9:
        strokes: NDArray[np.uint8] = np.minimum(alpha, rgb.max(axis=-1))
        return strokes
    is_stroke = 0 < len(shown) < alpha.size / 2 and shown.std(axis=0).max() < _NOISE
    part = "painted" if is_stroke else "transparent"
    progress.notice(f"--mask is not white on black, so what is {part} in it is redrawn.")
    return alpha if is_stroke else 255 - alpha


def cut_out(source: Path | Image.Image) -> Image.Image | None:
    """In RGBA, if it is transparent anywhere."""
    if not isinstance(source, Image.Image):
        return read_cut_out(source)
    layer = ImageOps.exif_transpose(source).convert("RGBA")
    return None if layer.getchannel("A").getextrema()[0] == 255 else layer


def _describe(source: Path | Image.Image) -> dict[str, str]:
    if isinstance(source, Image.Image):
        return {"name": "(in memory)", "sha256": hashlib.sha256(source.tobytes()).hexdigest()}
    return describe_input(source)
