"""The options and output of `pose eval` and `tryon eval`."""

from collections.abc import Mapping
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from genkit.jobs.option import Option
from genkit.jobs.options import OUTPUT_PATH, Writing
from genkit.jobs.people import OnData, WithBackend
from genkit.jobs.report import Report
from genkit.metrics.scoring import Inception
from genkit.person.backends import BackendChoice
from genkit.person.runs import Method
from genkit.runtime.device import choose
from genkit.runtime.errors import require_range
from genkit.runtime.output import Target

if TYPE_CHECKING:
    from genkit.metrics.neural_metrics import NeuralMetrics
    from genkit.person.evaluation.measuring import Evaluation


MEASURES = "Measures"


class PeopleEval(OnData, WithBackend, Writing):
    limit: int | None = Option(MEASURES).doc(
        "At most this many test cases, 2 or more. Default: all."
    )
    sample: int = Option(MEASURES, 200).doc(
        "Cases for LPIPS, IS and FID. More are slower and surer; 0 needs no download."
    )
    inception: Inception = Option(MEASURES, Inception.ORIGINAL).doc(
        "The Inception weights behind IS and FID."
    )
    output: str | None = OUTPUT_PATH.doc("Also save a contact sheet of the pictures.")

    @cached_property
    def sheet(self) -> Target | None:
        return None if self.output is None else self.destination.file("evaluation.png")

    def checked(self) -> list[Target]:
        require_range("--limit", self.limit, 2, 10**9)
        require_range("--sample", self.sample, 0, 10**9)
        return [self.sheet] if self.sheet else []

    def backend(self, method: Method) -> BackendChoice:
        dtype = self.dtype if self.model else None
        return BackendChoice.of(self.model, method, True, self.device, dtype)

    def neural_metrics(self) -> "NeuralMetrics | None":
        if not self.sample:
            return None
        from genkit.metrics.neural_metrics import NeuralMetrics

        return NeuralMetrics(choose(self.device, self.dtype), self.inception)

    def show(
        self, evaluation: "Evaluation", neural_metrics: "NeuralMetrics | None", report: Report
    ) -> None:
        missing = (
            {"not_measured": neural_metrics.missing}
            if neural_metrics and neural_metrics.missing
            else {}
        )
        for _, group in groupby(evaluation.rows, lambda row: row.get("task")):
            rows = list(group)
            header, *lines = _table(rows)
            for number, (row, line) in enumerate(zip(rows, lines, strict=True)):
                report.result([line] if number else [header, line], row | missing)
        if self.sheet:
            report.saved(self.sheet.write(lambda path: evaluation.sheet.save(path, "PNG")))


def _table(rows: list[dict[str, Any]]) -> list[str]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value = row.get(name)
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    names = [name for name in rows[0] if name != "task"]
    cells = [[rows[0].get("task", "pose transfer"), *names[1:]]]
    cells += [[cell(row, name) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
