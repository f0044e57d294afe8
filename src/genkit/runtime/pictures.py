"""Pictures as people have them, read as 8-bit sRGB."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from genkit.runtime.errors import InputError

MOST_PIXELS = 120_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "ICO", "PPM")


def open_picture(path: Path) -> Image.Image:
    """The file's header, checked against the limit; no pixel is decoded yet."""
    too_large = InputError(f"{path} is over the limit of {MOST_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is not a picture in {', '.join(FORMATS)} format.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if picture.width * picture.height > MOST_PIXELS:
        picture.close()
        raise too_large
    return picture


def upright_size(path: Path) -> tuple[int, int]:
    """The size that `read_picture` would give."""
    with open_picture(path) as stored:
        turned = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (stored.height, stored.width) if turned else stored.size


def read_picture(path: Path, needed_side: int | None = None) -> Image.Image:
    """Upright, in sRGB, and opaque. Of its metadata, only the resolution is kept.

    A JPEG far larger than `needed_side` is decoded at a fraction of its size, which is faster.
    """
    with open_picture(path) as stored:
        try:
            if needed_side:
                stored.draft(None, (needed_side, needed_side))
            return flatten(ImageOps.exif_transpose(stored))
        except (OSError, SyntaxError) as error:
            raise InputError(f"{path} is damaged ({error}). Save or download it again.") from error


def read_cut_out(path: Path) -> Image.Image | None:
    """As `read_picture`, with its transparency; None if it has none."""
    with open_picture(path) as stored:
        if not stored.has_transparency_data:
            return None
        picture = ImageOps.exif_transpose(stored).convert("RGBA")
    profile = picture.info.get("icc_profile")
    picture = _in_srgb(picture, profile) if profile else picture
    return None if picture.getchannel("A").getextrema()[0] == 255 else picture


def flatten(picture: Image.Image) -> Image.Image:
    profile, dpi = picture.info.get("icc_profile"), picture.info.get("dpi")
    if picture.mode.startswith("I") or picture.mode == "F":
        # Pillow would clip deep grey to white.
        levels = np.asarray(picture) * (255.0 if picture.mode == "F" else 1 / 257)
        picture = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if profile and picture.mode in ("RGB", "RGBA", "CMYK"):
        picture = _in_srgb(picture, profile)
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        backdrop = Image.new("RGBA", picture.size, _backdrop(picture))
        picture = Image.alpha_composite(backdrop, picture)
    flat = picture.convert("RGB")
    flat.info = {"dpi": dpi} if dpi and all(1 < value < 100_000 for value in dpi) else {}
    return flat


def _backdrop(picture: Image.Image) -> str:
    """White, unless all that shows is white too, as in a logo made for a dark page."""
    shown = picture.convert("L").histogram(picture.getchannel("A").point(lambda alpha: alpha > 127))
    return "#303030" if sum(shown[225:]) > 0.995 * sum(shown) else "white"


def _in_srgb(picture: Image.Image, profile: bytes) -> Image.Image:
    try:
        converted = ImageCms.profileToProfile(
            picture,
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            outputMode="RGBA" if picture.mode == "RGBA" else "RGB",
        )
    except ImageCms.PyCMSError:
        return picture  # viewers, too, ignore a profile that does not fit its picture
    return converted or picture
