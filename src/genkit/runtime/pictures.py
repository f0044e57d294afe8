"""Pictures as people have them, read as 8-bit sRGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from genkit.runtime.errors import InputError

MOST_PIXELS = 120_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "ICO", "PPM")
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def _open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    from pillow_heif import HeifImageFile

    return HeifImageFile(file, name)  # type: ignore[no-untyped-call]


# pillow-heif's own registration would load libheif for every command.
Image.register_open("HEIF", _open_heif, lambda head: head[4:8] == b"ftyp" and head[8:11] != b"avi")
Image.register_extensions("HEIF", [".heic", ".heif", ".hif"])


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
    with _decoded(path, needed_side) as stored:
        return flatten(stored)


def read_unconverted(path: Path) -> Image.Image:
    """As `read_picture`, but CMYK stays CMYK, and a picture with a profile keeps it in `info`."""
    with _decoded(path) as stored:
        profile = stored.info.get("icc_profile")
        mode = _mode_in(profile, stored) if profile else None
        if not mode and stored.mode != "CMYK":
            return flatten(stored)
        with warnings.catch_warnings(action="ignore"):  # that a palette's alpha is dropped
            own = _in_8_bits(stored).convert(mode or "CMYK")
        if alpha := _alpha(stored):
            own = Image.composite(
                own, Image.new(own.mode, own.size, _backdrop(_in_srgb(stored))), alpha
            )
        own.info = _resolution(stored) | ({"icc_profile": profile} if mode else {})
        return own


def read_cut_out(path: Path) -> Image.Image | None:
    """As `read_picture`, with its transparency; None if it has none."""
    with open_picture(path) as header:
        if not header.has_transparency_data:
            return None
    with _decoded(path) as stored:
        picture = _in_srgb(stored)
    return None if picture.getchannel("A").getextrema()[0] == 255 else picture


@contextmanager
def _decoded(path: Path, needed_side: int | None = None) -> Iterator[Image.Image]:
    with open_picture(path) as stored:
        try:
            if needed_side:
                stored.draft(None, (needed_side, needed_side))
            ImageOps.exif_transpose(stored, in_place=True)
        except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
            cause = str(error).strip()
            raise InputError(f"{path} is damaged ({cause}). Save or download it again.") from error
        yield stored


def flatten(picture: Image.Image) -> Image.Image:
    flat = _in_srgb(picture)
    if flat.mode == "RGBA":
        backdrop = Image.new("RGB", flat.size, _backdrop(flat))
        backdrop.paste(flat, mask=flat)
        flat = backdrop
    flat.info = _resolution(picture)
    return flat


def _resolution(picture: Image.Image) -> dict[str | tuple[int, int], Any]:
    dpi = picture.info.get("dpi")
    return {"dpi": dpi} if dpi and all(1 < value < 100_000 for value in dpi) else {}


def _backdrop(picture: Image.Image) -> str:
    """White, unless all that shows is white too, as in a logo made for a dark page."""
    shown = picture.convert("L").histogram(picture.getchannel("A").point(lambda alpha: alpha > 127))
    return "#303030" if sum(shown[225:]) > 0.995 * sum(shown) else "white"


def _in_srgb(picture: Image.Image) -> Image.Image:
    """A new RGB picture, or RGBA if it has transparency of any kind."""
    profile, alpha = picture.info.get("icc_profile"), _alpha(picture)
    picture = _in_8_bits(picture)
    with warnings.catch_warnings(action="ignore"):  # that a palette's alpha is dropped
        colours = (profile and _through_profile(picture, profile)) or picture.convert("RGB")
    if alpha:
        colours.putalpha(alpha)
    return colours


def _in_8_bits(picture: Image.Image) -> Image.Image:
    """Pillow would clip deep grey to white."""
    if not picture.mode.startswith("I") and picture.mode != "F":
        return picture
    levels = np.asarray(picture, np.float32) * (255 if picture.mode == "F" else 1 / 257)
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def _alpha(picture: Image.Image) -> Image.Image | None:
    if not picture.has_transparency_data:
        return None
    if picture.mode.startswith("I"):
        return Image.fromarray(np.asarray(picture) != picture.info["transparency"]).convert("L")
    return (picture if "A" in picture.getbands() else picture.convert("RGBA")).getchannel("A")


def _mode_in(profile: bytes, picture: Image.Image) -> str | None:
    """The profile's mode, if colours can be converted both out of it and into it."""
    with suppress(ImageCms.PyCMSError, OSError):
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode := _fitting_mode(own, picture):
            srgb = ImageCms.createProfile("sRGB")
            ImageCms.buildTransform(own, srgb, mode, "RGB")
            ImageCms.buildTransform(srgb, own, "RGB", mode)
            return mode
    return None


def _fitting_mode(profile: ImageCms.ImageCmsProfile, picture: Image.Image) -> str | None:
    mode = _PROFILE_MODES.get(profile.profile.xcolor_space)
    base = "CMYK" if picture.mode == "CMYK" else Image.getmodebase(picture.mode)
    return mode if mode == base or (mode == "RGB" and base != "CMYK") else None


def _through_profile(picture: Image.Image, profile: bytes) -> Image.Image | None:
    """None if the profile is damaged or does not fit its picture: viewers, too, ignore it then."""
    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode := _fitting_mode(source, picture):
            colours = picture if picture.mode == mode else picture.convert(mode)
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(colours, source, srgb, outputMode="RGB")
    return None
