"""The options and output of `pose eval` and `tryon eval`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.console import Report
from genkit.cli.options import OUTPUT, option
from genkit.metrics.scoring import Inception
from genkit.person.backends import BackendChoice
from genkit.person.runs import Method
from genkit.runtime.device import Precision, choose
from genkit.runtime.errors import require_range
from genkit.runtime.output import Destination, Target

if TYPE_CHECKING:
    from genkit.metrics.perception import Perception
    from genkit.person.evaluation.measuring import Evaluation


MEASURES = "Measures"


@dataclass(frozen=True)
class Examining:
    sheet: Target | None
    most: int | None
    sample: int
    inception: Inception
    device: str | None
    dtype: Precision | None

    @property
    def targets(self) -> list[Target]:
        return [self.sheet] if self.sheet else []

    def backend(self, model: str | None, method: Method) -> BackendChoice:
        return BackendChoice.of(model, method, True, self.device, self.dtype if model else None)

    def perception(self) -> "Perception | None":
        if not self.sample:
            return None
        from genkit.metrics.perception import Perception

        return Perception(choose(self.device, self.dtype), self.inception)

    def show(
        self, evaluation: "Evaluation", perception: "Perception | None", report: Report
    ) -> None:
        missing = {"not_measured": perception.missing} if perception and perception.missing else {}
        for _, group in groupby(evaluation.rows, lambda row: row.get("task")):
            rows = list(group)
            header, *lines = _table(rows)
            for number, (row, line) in enumerate(zip(rows, lines, strict=True)):
                report.result([line] if number else [header, line], row | missing)
        if self.sheet:
            report.saved(self.sheet.write(lambda path: evaluation.sheet.save(path, "PNG")))


def _examining(
    output: Annotated[
        str | None,
        option(OUTPUT, "Also save a sheet of the pictures.", "-o", "--output", metavar="PATH"),
    ] = None,
    force: options.Force = False,
    limit: Annotated[
        int | None, option(MEASURES, "At most this many test cases. Default: all.")
    ] = None,
    sample: Annotated[
        int, option(MEASURES, "Cases for LPIPS, IS and FID; 0 needs no download.")
    ] = 200,
    inception: Annotated[
        Inception, option(MEASURES, "The weights behind IS and FID.")
    ] = Inception.ORIGINAL,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> Examining:
    require_range("--limit", limit, 2, 10**9)
    require_range("--sample", sample, 0, 10**9)
    sheet = Destination(output, force).file("evaluation.png") if output is not None else None
    return Examining(sheet, limit, sample, inception, device, dtype)


Measuring = Annotated[Examining, Group(_examining)]


def _table(rows: list[dict[str, Any]]) -> list[str]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value = row.get(name)
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    names = [name for name in rows[0] if name != "task"]
    cells = [[rows[0].get("task", "pose transfer"), *names[1:]]]
    cells += [[cell(row, name) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
