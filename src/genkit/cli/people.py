"""The options and output that pose transfer and try-on share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from itertools import count, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ValidationError

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.console import Report
from genkit.cli.options import MODEL, OUTPUT, argument, option
from genkit.diffusion.settings import Size
from genkit.metrics.scoring import Inception
from genkit.person import estimators, runs
from genkit.person.data.sets import DataChoice
from genkit.person.estimators import Estimators
from genkit.person.parses import Labels
from genkit.person.runs import Method
from genkit.person.training.job import Job
from genkit.runtime import processes
from genkit.runtime.device import Hardware, Precision
from genkit.runtime.errors import InputError, require_range
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.pictures import open_picture

if TYPE_CHECKING:
    from genkit.metrics.perception import Perception
    from genkit.person.measuring import Evaluation
    from genkit.person.training.trainer import Standing

DATA, TRAINING, MEASURES, ESTIMATING = "Data", "Training", "Measures", "Estimating annotations"

Settings = TypeVar("Settings", bound=BaseModel)

PhotoPath = Annotated[Path, argument("A photo of one person, of any size.")]
RunName = Annotated[
    str | None,
    option(
        MODEL,
        "A folder from train, a hub id, or mini (drawn figures only).",
        "-m",
        "--model",
        metavar="RUN",
    ),
]
LabelsOption = Annotated[
    Labels | None, option(DATA, "The numbering of parses that do not tell their own.")
]
Batch = Annotated[
    int | None, option(TRAINING, "Examples a step, over all devices. Default: the preset's.")
]
Features = Annotated[
    str | None,
    option(TRAINING, "A frozen timm network for the losses, or none. Default: the preset's."),
]
TrainingSize = Annotated[
    str | None,
    option(TRAINING, "Of the model's pictures. Default: the preset's.", metavar="WIDTHxHEIGHT"),
]


def _data(
    data: Annotated[Path, argument("The data set's folder.")],
    keypoint_frame: Annotated[
        str | None,
        option(
            DATA,
            "The size that the keypoints were measured on, if not the pictures' own.",
            metavar="WIDTHxHEIGHT",
        ),
    ] = None,
) -> DataChoice:
    frame = None if keypoint_frame is None else Size.parse(keypoint_frame, "--keypoint-frame")
    return DataChoice(data, frame)


def _estimators(
    keypoint_model: Annotated[
        str,
        option(
            ESTIMATING, "A ViTPose model, or BlazePose's .tflite.", envvar="GENKIT_KEYPOINT_MODEL"
        ),
    ] = estimators.DEFAULT_KEYPOINT_MODEL,
    detector: Annotated[
        str, option(ESTIMATING, "What finds the person.")
    ] = estimators.DEFAULT_DETECTOR,
    device: options.Device = None,
) -> Estimators:
    return Estimators(keypoint_model, detector=detector, device=device)


def _job(
    output: Annotated[
        str | None,
        option(
            OUTPUT,
            "The run's folder. The same command resumes it.",
            "-o",
            "--output",
            metavar="RUN",
        ),
    ] = None,
    force: Annotated[
        bool, option(OUTPUT, "Discard the run in that folder, and start again.", "--force")
    ] = False,
    steps: Annotated[int | None, option(TRAINING, "In all stages. Default: the preset's.")] = None,
    minutes: Annotated[float | None, option(TRAINING, "Train for this long instead.")] = None,
    seed: Annotated[
        int, option(TRAINING, "For the first weights and the batches.", "-s", "--seed")
    ] = 0,
    start_from: Annotated[
        str | None, option(TRAINING, "Begin with this run's weights.", metavar="RUN")
    ] = None,
    checkpoint_seconds: Annotated[float, option(TRAINING, "Between checkpoints.")] = 60,
    device: options.Device = None,
    dtype: options.Dtype = None,
) -> Callable[[Method, str, DataChoice], Job]:
    def job(method: Method, preset: str, data: DataChoice) -> Job:
        if Destination(output).output is None and processes.how_many() > 1:
            raise InputError("Several processes must agree on the run's folder. Name it with -o.")
        stem = slug(f"{method} {data.folder.resolve().name} {preset}")
        unused = next(p for n in count(1) if not (p := Path(f"{stem}-{n}")).exists())
        folder = Path(output).expanduser() if output else unused
        earlier = runs.open_run(start_from, method) if start_from else None
        return Job(
            folder, preset, steps, minutes, seed, earlier, force, checkpoint_seconds, device, dtype
        )

    return job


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

    def perception(self, hardware: Hardware) -> "Perception | None":
        if not self.sample:
            return None
        from genkit.metrics.perception import Perception

        return Perception(hardware, self.inception)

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


Data = Annotated[DataChoice, Group(_data)]
Estimating = Annotated[Estimators, Group(_estimators)]
Planning = Annotated[Callable[[Method, str, DataChoice], Job], Group(_job)]
Measuring = Annotated[Examining, Group(_examining)]


def adjusted(preset: Settings, size: str | None, **changes: Any) -> Settings:
    given = {name: value for name, value in changes.items() if value is not None}
    try:
        return preset.model_validate(
            preset.model_dump() | given | ({"size": Size.parse(size)} if size else {})
        )
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise InputError(f"--{(first['loc'] or ['size'])[0]}: {problem}.") from None


def require_readable(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.suffix.lower() != ".json":
            open_picture(path).close()
        elif not path.is_file():
            raise InputError(f"There is no file {path}.")


def report_training(job: Job, standing: "Standing | None", report: Report) -> None:
    if standing:
        report.saved(job.folder, **asdict(standing))


def _table(rows: list[dict[str, Any]]) -> list[str]:
    def cell(row: Mapping[str, Any], name: str) -> str:
        value = row.get(name)
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    names = [name for name in rows[0] if name != "task"]
    cells = [[rows[0].get("task", "pose transfer"), *names[1:]]]
    cells += [[cell(row, name) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
