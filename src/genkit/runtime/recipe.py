"""How a picture was made, kept inside its file: versioned JSON, and AUTOMATIC1111's text."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from genkit import __version__
from genkit.runtime import provenance, versioned_json
from genkit.runtime.documents import open_document
from genkit.runtime.errors import InputError
from genkit.runtime.generation_metadata import exif_texts, read_generation
from genkit.runtime.parameters import written
from genkit.runtime.pictures import MOST_PIXELS, flatten, open_picture

FORMAT_VERSION = 1
CHUNK = "genkit"
PROMPT_SYNTAX = {"prompt_syntax": "automatic1111-1.8"}  # see diffusion/old_prompts.py for others

Recipe = dict[str, Any]

# The formats that can carry a recipe.
_ANIMATED = {".png": "PNG", ".gif": "GIF", ".webp": "WEBP"}
_STILL = _ANIMATED | {".jpg": "JPEG", ".jpeg": "JPEG", ".tif": "TIFF", ".tiff": "TIFF"}
_QUALITY: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    recipe: Recipe

    def save(self, path: Path) -> None:
        """In the format that the suffix names, or else as PNG, which loses nothing."""
        kind = _format_of(path, _STILL, "PNG")
        _storable(self.image, kind).save(path, kind, **self._options(kind))

    def _options(self, kind: str) -> dict[str, Any]:
        carried = metadata_for(kind, self.recipe, self.image.size, self.image.info.get("dpi"))
        return _QUALITY.get(kind, {}) | {k: v for k, v in carried.items() if v is not None}


@dataclass(frozen=True)
class Animation(Picture):
    """`image` is its first frame, and the recipe gives its `fps`."""

    later: Sequence[Image.Image]
    as_gif: bool = False

    def save(self, path: Path) -> None:
        kind = _format_of(path, _ANIMATED, "GIF" if self.as_gif else "PNG")
        first, *later = (_storable(frame, kind) for frame in (self.image, *self.later))
        frames = {"append_images": later, "duration": 1000 / self.recipe["fps"], "loop": 0}
        if kind == "GIF" and first.mode == "RGBA":
            frames["disposal"] = 2  # or earlier frames show through
        first.save(path, kind, save_all=True, **frames, **self._options(kind))


def _storable(image: Image.Image, kind: str) -> Image.Image:
    """JPEG has no transparency, and a GIF's is all or nothing."""
    if kind == "GIF" and image.mode == "RGBA":
        opaque = image.getchannel("A").point(lambda level: 255 * (level >= 128))
        solid = image.convert("RGB").convert("RGBA")
        return Image.composite(solid, Image.new("RGBA", image.size), opaque)
    return flatten(image) if kind == "JPEG" else image


def _format_of(path: Path, formats: Mapping[str, str], usual: str) -> str:
    suffix = Path(path).suffix.lower()
    if suffix and suffix not in formats:
        raise InputError(f"This picture cannot be saved as {suffix}. Use {', '.join(formats)}.")
    return formats.get(suffix, usual)


def metadata_for(
    kind: str, recipe: Recipe, size: tuple[int, int], dpi: tuple[float, float] | None
) -> dict[str, Any]:
    """Pillow's options for a file that carries the recipe and, where it can, the resolution."""
    text, parameters = json.dumps(recipe), written(recipe, size).encode(errors="replace").decode()
    if kind == "TIFF":
        return {"description": text, "dpi": dpi}
    if kind == "GIF":
        return {"comment": text}
    if kind in ("JPEG", "WEBP"):
        exif = Image.Exif()
        comment = b"UNICODE\0" + parameters.encode("utf-16-be")
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment] = comment
        if kind == "WEBP":  # it has no comment
            exif[ExifTags.Base.ImageDescription] = text
        if dpi:
            exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = dpi
            exif[ExifTags.Base.ResolutionUnit] = 2  # inches
        # JFIF's own field holds whole numbers, and readers prefer it.
        is_whole = dpi and all(abs(round(one) / one - 1) < 0.002 for one in dpi)
        return {"comment": text, "exif": exif} | ({"dpi": dpi} if is_whole else {})
    chunks = PngInfo()
    chunks.add_text("parameters", parameters)
    chunks.add_text(CHUNK, text)
    return {"pnginfo": chunks, "compress_level": 3, "dpi": dpi}


def new_recipe(command: str, **settings: Any) -> Recipe:
    header = {"version": FORMAT_VERSION, "genkit": __version__, "command": command}
    return (
        header
        | settings
        | (PROMPT_SYNTAX if settings.get("prompt") or "sampling" in settings else {})
    )


def describe_input(path: Path) -> dict[str, str]:
    """A file as a recipe may name it: no folders, and enough to tell whether it has changed."""
    provenance.remember(path)
    return {"name": path.name, "sha256": file_hash(path)}


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def parse_recipe(text: str, source: object) -> Recipe:
    name = f"The recipe in {source}"
    stored = versioned_json.parse(text, name, "The file is damaged.")
    return versioned_json.of_version(FORMAT_VERSION, stored, name)


def recorded_size(recipe: Any) -> tuple[int, int] | None:
    """The pixels of the picture in a PDF or an SVG."""
    match recipe:
        case {"page": {"pixels": [int(width), int(height)]}} if width > 0:
            return (width, height) if 0 < width * height <= MOST_PIXELS else None
    return None


def describe_picture(path: Path) -> dict[str, Any]:
    kind, size, texts = _stored(path)
    recipe = parse_recipe(texts[CHUNK], path) if CHUNK in texts else None
    return {
        "name": path.name,
        "kind": "picture",
        "format": kind,
        "size": size or recorded_size(recipe),
        "recipe": recipe,
        "parameters": None if recipe else texts.get("parameters"),
        "generation": None if recipe else read_generation(texts),
    }


def _stored(path: Path) -> tuple[str | None, tuple[int, int] | None, dict[str, str]]:
    """The file's format, its pixels if it counts in pixels, and its texts."""
    if document := open_document(path):
        text = document.text(CHUNK)
        return document.format, None, {CHUNK: text} if text else {}
    with open_picture(path) as picture:
        try:
            texts = getattr(picture, "text", {})
            comment = picture.info.get("comment", b"")
            if picture.format in ("TIFF", "WEBP"):
                comment = picture.getexif().get(ExifTags.Base.ImageDescription, "")
            comment = (
                comment.decode(errors="replace") if isinstance(comment, bytes) else str(comment)
            )
            if comment.startswith('{"version"'):
                texts = {CHUNK: comment} | texts
            elif comment and picture.format == "GIF":
                texts = {"parameters": comment}
            texts = texts if CHUNK in texts else exif_texts(picture) | texts
        except (OSError, SyntaxError) as error:
            raise InputError(f"{path} is damaged ({error}). Make or download it again.") from error
        return picture.format, picture.size, texts
