import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from PIL import ImageSequence

from genkit.batch.calls import Call
from genkit.cli import console, options
from genkit.cli.command import Work
from genkit.cli.console import printable
from genkit.cli.invoking import Commands
from genkit.cli.options import argument, option
from genkit.replay.commands import command_for, command_name
from genkit.runtime import output, progress
from genkit.runtime.documents import document_type
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug
from genkit.runtime.pictures import open_picture
from genkit.runtime.recipe import Recipe, describe_picture
from genkit.runtime.viewing import read_rendered

_TAKE_A_PROMPT = ("generate", "dualopt", "layout")
_ASKED_FOR_BY_NAME = {"GIF": ".gif", "JPEG": ".jpg", "TIFF": ".tif", "PDF": ".pdf", "SVG": ".svg"}


def replay(
    context: typer.Context,
    picture: Annotated[Path, argument("A picture that genkit made.")],
    changes: Annotated[
        list[str] | None,
        argument("Options or arguments of its command, to use instead of the recipe's."),
    ] = None,
    *,
    dry_run: Annotated[
        bool, option(None, "Print the command, and do not run it.", "--dry-run")
    ] = False,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Make a picture again from its own recipe."""
    if str(picture).startswith("-") and not picture.exists():
        raise InputError(f"Name the picture first, and {picture} after it.")
    commands, described, words = Commands(context), describe_picture(picture), changes or []
    recipe, size = described["recipe"], described["size"]
    name = command_name(picture, recipe)
    if name[0] in _TAKE_A_PROMPT:  # there it is an argument, but people will write --prompt
        words = [re.sub(r"^--prompt=", "", word) for word in words if word != "--prompt"]
    asked = commands.call([*name, *words])
    call = command_for(picture, recipe, asked, size)
    place = destination.output or "./"
    suffix = _ASKED_FOR_BY_NAME.get(described["format"])
    if suffix and destination.names_a_folder:
        place = str(Path(place, f"{slug(picture.stem)}-again{suffix}"))
    elif suffix and not Path(place).suffix:
        place += suffix
    call = replace(call, options=(*call.options, ("--output", place)))
    invocation = commands.parse(call.words).with_flags(
        as_json=report.as_json, force=destination.force
    )
    targets = invocation.check()
    if any(one.replace and one.path.samefile(picture) for one in targets):
        raise InputError(f"{picture} is the picture to replay. Choose another name with -o.")
    yield targets
    if dry_run:
        report.result([printable(shlex.join(["genkit", *call.words]))], {"command": call.words})
        return
    made: dict[Path, bool] = {}
    verdict: dict[str, bool] = {}

    def compare(target: object, hidden: Path, final: Path) -> None:
        made[final] = verdict["identical"] = _frames(hidden) == _frames(picture)

    with output.watched(compare), console.adding(verdict):
        invocation.run()
    if asked == Call(asked.command) and not any(made.values()):
        progress.notice(f"The pixels differ from those of {picture}. {_why(recipe, list(made))}")


def _frames(path: Path) -> list[bytes]:
    if document_type(path):
        return [read_rendered(path).tobytes()]
    with open_picture(path) as picture:
        return [frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(picture)]


def _why(then: Recipe, made: list[Path]) -> str:
    now = describe_picture(made[0])["recipe"] if made else then
    settings = [("genkit", then.get("genkit"), now["genkit"])] + [
        (name, then.get("model", {}).get(name), now.get("model", {}).get(name))
        for name in ("device", "compiled")
    ]
    changes = [
        f"{name} was {before} and is {after}"
        for name, before, after in settings
        if before not in (None, after)
    ]
    cause = (
        "; ".join(changes) or "It was edited, or made with another processor, thread count or torch"
    )
    return f"{cause}."
