from collections import Counter
from functools import partial
from pathlib import Path

from genkit.jobs.option import Option, argument
from genkit.jobs.options import OUTPUT_PATH
from genkit.jobs.people import Estimating
from genkit.jobs.report import Report
from genkit.jobs.request import OUTPUT, Request, Work
from genkit.mini.figures.data_set import write_figures
from genkit.person import annotating, photos
from genkit.person.estimators import Estimators, ModelUnavailableError
from genkit.person.posing import photos_in
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError, InputError, require_range
from genkit.runtime.output import Destination, Target

_NO_PARSER = "none"
_MOST_FIGURES = 100_000


class Annotate(Estimating):
    """Write OpenPose keypoints and a human parse beside each photo, and draw them for checking.

    --parser none writes keypoints alone.
    """

    command = "annotate"

    paths: list[Path] = argument().doc("Photos of one person each, or folders of them.")
    data_set: bool = Option(OUTPUT).doc(
        "Make a training data set from a folder that has a subfolder for each person."
    )
    output: str | None = OUTPUT_PATH.doc("The data set's folder, or one for the drawings.")
    force: bool = Option(OUTPUT).doc("Estimate again, and overwrite the annotations.")

    def work(self, report: Report) -> Work:
        estimators, with_parses = self.estimators, self.parser != _NO_PARSER
        if self.data_set:
            groups = [group for path in self.paths for group in annotating.people_in(path)]
            target = Destination(self.output).new_folder("people")
            yield [target]
            report.saved(
                target.write(
                    lambda root: annotating.write_data_set(groups, root, estimators, with_parses)
                )
            )
            return
        found = _photos(self.paths)
        drawings = None if self.output is None else Destination(self.output, self.force)
        if drawings and len(found) > 1 and not drawings.names_a_folder:
            raise InputError(f"Several drawings need a folder. Write -o {self.output}/.")
        yield []
        with progress.task("Annotating", len(found)) as advance:
            for path in found:
                try:
                    written: list[Path] = []
                    try:
                        for file in annotating.annotate(path, estimators, with_parses, self.force):
                            written.append(file)
                    except ModelUnavailableError as error:
                        if not written:
                            raise
                        error.args = (f"{error} Writing only keypoints, as `--parser none` does.",)
                        report.fail(error)
                        with_parses = False
                    _draw(path, written, estimators, drawings, self.force, report)
                except InputError as error:
                    report.fail(error if len(found) == 1 else GenkitError(str(error)))
                advance(1)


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
        save = annotating.draw_annotations(photo).save
        # The default level takes three times as long, for a slightly smaller file.
        drawing = target.write(partial(save, format="PNG", compress_level=3))
    for file in (*written, drawing):
        report.saved(file, input=str(path))


class Figures(Request):
    """Draw a data set of figures with exact annotations: the people that `-m mini` knows."""

    command = "figures"

    output: str | None = OUTPUT_PATH.doc("A new folder for the data set.")
    people: int = Option(default=50).doc(
        "How many people, 2 to 100,000; a fifth are the test split."
    )
    seed: int = Option(default=1, short="-s").doc("The random seed: another gives other people.")

    def work(self, report: Report) -> Work:
        require_range("--people", self.people, 2, _MOST_FIGURES)
        test = max(self.people // 5, 1)
        target = Destination(self.output).new_folder("figures")
        yield [target]
        report.saved(
            target.write(lambda root: write_figures(root, self.people - test, test, self.seed))
        )
