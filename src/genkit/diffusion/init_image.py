"""The picture that img2img and inpainting start from, and its mask."""

import hashlib
import math
from pathlib import Path

from PIL import Image, ImageOps

from genkit.diffusion.settings import SMALLEST_SIDE, InitImage, Size
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import flatten, read_picture
from genkit.runtime.recipe import Recipe, describe_input

_MOST_AREAS = 2  # of the model's own pictures; past that, models repeat their subject
_ASPECT_TOLERANCE = 0.01


def read_init_image(init_image: InitImage) -> tuple[Image.Image, Image.Image | None]:
    """The picture in RGB, and its mask in grey at the same size."""
    image = _read(init_image.image)
    if init_image.mask is None:
        return image, None
    mask = _read(init_image.mask).convert("L")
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


def _describe(source: Path | Image.Image) -> dict[str, str]:
    if isinstance(source, Image.Image):
        return {"name": "(in memory)", "sha256": hashlib.sha256(source.tobytes()).hexdigest()}
    return describe_input(source)
