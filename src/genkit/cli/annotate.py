from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from genkit.cli import console, options, people
from genkit.cli.command import Work
from genkit.cli.console import Report
from genkit.cli.options import OUTPUT, argument, option
from genkit.mini.figures.data_set import write_figures
from genkit.person import annotating, photos
from genkit.person.estimators import Estimators, Unavailable
from genkit.person.posing import photos_in
from genkit.runtime import progress
from genkit.runtime.errors import InputError, require_range
from genkit.runtime.output import Destination, Target

_NO_PARSER = "none"
_MOST_FIGURES = 100_000


def annotate(
    paths: Annotated[list[Path], argument("Photos of one person each, or folders of them.")],
    *,
    data_set: Annotated[
        bool,
        option(OUTPUT, "Make a data set from a folder that has a folder a person.", "--data-set"),
    ] = False,
    output: Annotated[
        str | None,
        option(
            OUTPUT,
            "The data set's folder, or one for the drawings.",
            "-o",
            "--output",
            metavar="PATH",
        ),
    ] = None,
    force: Annotated[
        bool, option(OUTPUT, "Estimate again, and replace annotations.", "--force")
    ] = False,
    estimators: people.Estimating,
    report: options.Reporting,
) -> Work:
    """Write keypoints and a parse beside each photo, and draw them for checking.

    --parser none writes keypoints alone.
    """
    with_parses = estimators.parser != _NO_PARSER
    if data_set:
        groups = [group for path in paths for group in annotating.people_in(path)]
        target = Destination(output).new_folder("people")
        yield [target]
        report.saved(
            target.write(
                lambda root: annotating.write_data_set(groups, root, estimators, with_parses)
            )
        )
        return
    found, codes = _photos(paths), [0]
    drawings = None if output is None else Destination(output, force)
    if drawings and len(found) > 1 and not drawings.names_a_folder:
        raise InputError(f"Several drawings need a folder. Write -o {output}/.")
    yield []
    with progress.task("Annotating", len(found)) as advance:
        for path in found:
            try:
                written: list[Path] = []
                try:
                    for file in annotating.annotate(path, estimators, with_parses, force):
                        written.append(file)
                except Unavailable as error:
                    if not written:
                        raise
                    console.error(f"{error} Writing only keypoints, as `--parser none` does.")
                    with_parses = False
                    codes.append(error.exit_code)
                _draw(path, written, estimators, drawings, force, report)
            except InputError as error:
                console.error(str(error))
                codes.append(error.exit_code if len(found) == 1 else 1)
            advance(1)
    if max(codes):
        raise typer.Exit(max(codes))


def _photos(paths: list[Path]) -> list[Path]:
    found = [photo for path in paths for photo in (photos_in(path) if path.is_dir() else [path])]
    if not (found := list(dict.fromkeys(found))):
        raise InputError(f"{paths[0]} holds no photo. For a folder of folders, add --data-set.")
    shared, count = Counter(map(photos.keypoints_beside, found)).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} photos would share {shared}. Give them different names.")
    return found


def _draw(
    path: Path,
    written: list[Path],
    estimators: Estimators,
    to: Destination | None,
    force: bool,
    report: Report,
) -> None:
    drawing = path.with_name(f"{path.stem}_annotated.png")
    newest = max(file.stat().st_mtime_ns for file in written)
    if to or not drawing.exists() or drawing.stat().st_mtime_ns < newest:
        photo = photos.read_photo(path, estimators, with_parse=len(written) > 1)
        target = (
            to.file(drawing.name, photos.with_annotations(path))
            if to
            else Target(drawing, force, True)
        )
        drawing = target.write(partial(annotating.drawn_for_checking(photo).save, format="PNG"))
    for file in (*written, drawing):
        report.saved(file, input=str(path))


def figures(
    output: Annotated[
        str | None, option(OUTPUT, "A new folder.", "-o", "--output", metavar="PATH")
    ] = None,
    people: Annotated[int, option(None, "How many; a fifth are for testing.")] = 50,
    seed: Annotated[int, option(None, "Which ones.", "-s", "--seed")] = 1,
    *,
    report: options.Reporting,
) -> Work:
    """Draw a data set of figures with exact annotations: the people that `-m mini` knows."""
    require_range("--people", people, 2, _MOST_FIGURES)
    test = max(people // 5, 1)
    target = Destination(output).new_folder("figures")
    yield [target]
    report.saved(target.write(lambda root: write_figures(root, people - test, test, seed)))
