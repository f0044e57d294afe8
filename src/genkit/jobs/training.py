"""The options and output of `pose train` and `tryon train`."""

from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from genkit.diffusion.settings import Size
from genkit.jobs.option import ModelName, Option
from genkit.jobs.options import InPrecision, size_option
from genkit.jobs.people import OnData
from genkit.jobs.report import Report
from genkit.jobs.request import OUTPUT
from genkit.person import runs
from genkit.person.runs import Method
from genkit.person.training.job import Job
from genkit.runtime import processes
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination, slug

if TYPE_CHECKING:
    from genkit.person.training.trainer import TrainState

TRAINING = "Training"

Settings = TypeVar("Settings", bound=BaseModel)


class Training(OnData, InPrecision):
    size: str | None = size_option(TRAINING).doc(
        "The model's resolution in pixels. Default: the preset's."
    )
    batch: int | None = Option(TRAINING).doc(
        "The batch size, over all devices. Lower it to save memory. Default: the preset's."
    )
    features: ModelName | None = Option(TRAINING).doc(
        "The frozen timm network for the perceptual loss, or none. Default: the preset's."
    )
    steps: int | None = Option(TRAINING).doc(
        "Training steps, over all stages. Default: the preset's."
    )
    minutes: float | None = Option(TRAINING).doc(
        "Train for this many minutes, in place of --steps."
    )
    seed: int = Option(TRAINING, 0, short="-s").doc("Seeds the initial weights and the batches.")
    start_from: ModelName | None = Option(TRAINING, metavar="RUN").doc(
        "Fine-tune from this run's weights."
    )
    checkpoint_seconds: float = Option(TRAINING, 60).doc("Seconds between checkpoints.")
    output: str | None = Option(OUTPUT, short="-o", metavar="RUN").doc(
        "The run's folder. The same command resumes it."
    )
    force: bool = Option(OUTPUT).doc("Discard the run in that folder, and start again.")

    def job(self, method: Method, preset: str) -> Job:
        if Destination(self.output).output is None and processes.world_size() > 1:
            raise InputError("Several processes must agree on the run's folder. Name it with -o.")
        stem = slug(f"{method} {self.data.resolve().name} {preset}")
        unused = next(p for n in count(1) if not (p := Path(f"{stem}-{n}")).exists())
        folder = Path(self.output).expanduser() if self.output else unused
        earlier = runs.open_run(self.start_from, method) if self.start_from else None
        return self.settings(Job, folder=folder, start_from=earlier)

    def adjusted(self, preset: Settings, **changes: Any) -> Settings:
        size = Size.parse(self.size) if self.size else None
        changes |= {"size": size, "batch": self.batch, "features": self.features}
        given = {name: value for name, value in changes.items() if value is not None}
        try:
            return preset.model_validate(preset.model_dump() | given)
        except ValidationError as error:
            first = error.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            raise InputError(f"--{(first['loc'] or ['size'])[0]}: {problem}.") from None


def report_training(job: Job, standing: "TrainState | None", report: Report) -> None:
    if standing:
        report.saved(job.folder, **asdict(standing))
