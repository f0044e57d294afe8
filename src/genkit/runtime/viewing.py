"""What a viewer shows for any file that genkit writes."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from genkit.runtime.documents import open_document
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import read_picture
from genkit.runtime.recipe import CHUNK, parse_recipe, recorded_size

_USUAL_SIZE = 2400, 2400


def read_rendered(path: Path) -> Image.Image:
    """As `read_picture`, and also an SVG or a PDF's first page.

    One that genkit wrote is drawn at the size at which it was checked.
    """
    document = open_document(path)
    if not document:
        return read_picture(path)
    size = None
    with suppress(InputError):
        size = recorded_size(parse_recipe(document.text(CHUNK), path))
    try:
        return document.render(size or _USUAL_SIZE)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot draw {path}: {error}. Export it as a PNG.") from error
