from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from PIL import Image

from genkit.cli import options
from genkit.cli.command import Work
from genkit.cli.options import argument
from genkit.cli.outline import outline
from genkit.merge.inspection import describe_model
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import open_picture
from genkit.runtime.recipe import describe_picture


def inspect(
    name: Annotated[str, argument("A picture or a model.", metavar="FILE")],
    report: options.Reporting,
) -> Work:
    """Say what a model or a picture is, and how it was made."""
    path = Path(name).expanduser()
    record: dict[str, Any] = describe_picture(path) if _is_picture(path) else describe_model(name)
    yield []
    report.result(outline(record), record)


def _is_picture(path: Path) -> bool:
    """By its content, or else by its suffix, so that a damaged picture is called one."""
    if path.is_file():
        with suppress(InputError), open_picture(path):
            return True
    suffixes = (*Image.registered_extensions(), ".heic", ".heif", ".svg")
    return path.suffix.lower() in suffixes and not path.is_dir()
