from pathlib import Path
from typing import Annotated, Any

import typer

from genkit.cli import console, options
from genkit.cli.command import Work, explain
from genkit.cli.console import Report, printable
from genkit.cli.options import argument, option
from genkit.qr import decoders, scanning
from genkit.qr.weak_map import weak_map
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.pictures import open_picture, read_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe


def scan(
    images: Annotated[list[Path], argument("Pictures of codes.")],
    *,
    expect: Annotated[str | None, option(None, "Fail unless it says exactly this.")] = None,
    draw_map: Annotated[bool, option(None, "Also draw the weak modules.", "--map")] = False,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Say what a code holds, and in what share of camera-like views it reads."""
    draw_map = draw_map or destination.output is not None
    targets = [
        _map_target(images, index, destination) if draw_map else None
        for index in range(len(images))
    ]
    if len(images) == 1:  # of several, the others are still read
        open_picture(images[0]).close()
    yield [target for target in targets if target]
    if "zbar" not in decoders.available():
        progress.notice(decoders.ZBAR_MISSING)
    exit_code = 0
    for path, target in zip(images, targets, strict=True):
        try:
            _scan_one(path, expect, target, report)
        except GenkitError as failure:
            console.error(str(failure))
            exit_code = max(exit_code, failure.exit_code)
        except Exception as failure:
            if report.debug or isinstance(failure, BrokenPipeError):
                raise
            console.error(f"{path}: {explain(failure)}")
            exit_code = max(exit_code, 1)
    raise typer.Exit(exit_code)


def _map_target(images: list[Path], index: int, destination: Destination) -> Target:
    variant = str(index + 1) if images[1:] else None
    return destination.file(f"{slug(images[index].stem)}-map.png", images, variant)


def _scan_one(path: Path, expect: str | None, target: Target | None, report: Report) -> None:
    picture = read_picture(path)
    result = scanning.scan(picture, expect)
    ok = result.payload is not None and expect in (None, result.payload)
    record: dict[str, Any] = {
        "input": str(path),
        "payload": result.payload,
        "hex": None if result.data is None else result.data.hex(),
        "ok": ok,
        **result.describe(),
        "missed": result.misses,
        "others": result.others,
    }
    if result.others:
        progress.notice(f"{path} also reads as {progress.some(result.others)}.")
    if result.charset_unknown:
        progress.notice(
            f"The text in {path} is not UTF-8 and names no character set, so scanners will "
            "guess one. --json has its bytes."
        )
    if result.zoom > 1:
        progress.notice(f"The code in {path} is dense. {result.size_needed()}")
    columns = [f"{result.score:.2f}", str(path), result.payload or ""]
    if target:
        try:
            drawn = weak_map(picture, result.payload or expect)
        except InputError:
            progress.notice(
                f"No map of {path}: its grid was not found. Try --expect with its text."
            )
        else:
            recipe = new_recipe("scan", image=describe_input(path), expect=expect)
            record["output"] = str(target.write(Picture(drawn, recipe).save))
            columns.append(record["output"])
    report.result(["\t".join(map(printable, columns))], record)
    if result.payload is None:
        raise GenkitError(f"{path} does not scan. If it is a code, try `genkit qrart --repair`.")
    if not ok:
        raise GenkitError(f"{path} says '{result.payload}', not '{expect}'.")
