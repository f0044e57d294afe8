"""The options and output of `pose train` and `tryon train`."""

from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ValidationError

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.console import Report
from genkit.cli.options import OUTPUT, option
from genkit.diffusion.settings import Size
from genkit.person import runs
from genkit.person.data.sets import DataChoice
from genkit.person.runs import Method
from genkit.person.training.job import Job
from genkit.runtime import processes
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination, slug

if TYPE_CHECKING:
    from genkit.person.training.trainer import Standing

TRAINING = "Training"

Settings = TypeVar("Settings", bound=BaseModel)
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


Planning = Annotated[Callable[[Method, str, DataChoice], Job], Group(_job)]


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


def report_training(job: Job, standing: "Standing | None", report: Report) -> None:
    if standing:
        report.saved(job.folder, **asdict(standing))
