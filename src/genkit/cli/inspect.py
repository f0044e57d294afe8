from pathlib import Path
from typing import Annotated, Any

from PIL import Image

from genkit.cli import options
from genkit.cli.command import Work
from genkit.cli.options import argument
from genkit.cli.outline import outline
from genkit.merge.inspection import describe_model
from genkit.runtime.recipe import describe_picture


def inspect(
    name: Annotated[str, argument("A picture or a model.", metavar="FILE")],
    report: options.Reporting,
) -> Work:
    """Say what a model or a picture is, and how it was made."""
    is_picture = (
        Path(name).suffix.lower() in Image.registered_extensions() and not Path(name).is_dir()
    )
    record: dict[str, Any] = describe_picture(Path(name)) if is_picture else describe_model(name)
    yield []
    report.result(outline(record), record)
