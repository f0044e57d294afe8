"""What to train and for how long, and the folder that it claims. Nothing here needs torch."""

import shutil
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from genkit.person import runs
from genkit.person.data.sets import DataSet
from genkit.person.framing import Framing, is_drawn
from genkit.person.runs import Method, Run, RunConfig, TrainArgs
from genkit.runtime import progress
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError, require_range
from genkit.runtime.output import Target
from genkit.runtime.pictures import read_picture
from genkit.runtime.seeds import LARGEST_SEED

MIN_STEPS = 4  # one for each stage
_LOCK = ".lock"
_OWN = (runs.CHECKPOINT, runs.WEIGHTS, "samples", "logs", runs.CONFIG)


@dataclass(frozen=True)
class Job:
    folder: Path
    preset: str = "small"
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    start_from: Run | None = None
    force: bool = False
    checkpoint_seconds: float = 60
    device: str | None = None
    dtype: Precision | None = None

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise InputError("Give --steps or --minutes, not both.")
        require_range("--steps", self.steps, MIN_STEPS, 10**8)
        require_range("--minutes", self.minutes, 0.01, 10**6)
        require_range("--seed", self.seed, 0, LARGEST_SEED)
        require_range("--checkpoint-seconds", self.checkpoint_seconds, 0, 10**6)
        if self.start_from and self.start_from.folder.resolve() == self.folder.resolve():
            raise InputError(f"{self.folder} is the model to start from. Give -o a new folder.")

    def config(self, method: Method, settings: BaseModel, data: DataSet, steps: int) -> RunConfig:
        """`steps` is the preset's own length."""
        split = data.split("train")
        training = TrainArgs(
            preset=self.preset,
            steps=None if self.minutes else self.steps or steps,
            minutes=self.minutes,
            seed=self.seed,
            data=data.name,
            data_sha256=split.fingerprint(),
            pictures_sha256=split.pictures_fingerprint(),
            started_from=self.start_from.name if self.start_from else None,
        )
        staging = Framing.of(split.norm_points, split.aspect)
        some = split.pictures[:: -(-len(split.pictures) // 9)]
        drawn = statistics.mode(is_drawn(read_picture(picture)) for picture in some)
        staging = staging.model_copy(update={"drawn": drawn})
        stored = settings.model_dump(mode="json")
        return RunConfig(method=method, settings=stored, staging=staging, training=training)

    def require_usable_folder(self, config: RunConfig) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} exists and is not a folder. Choose another with -o.")
        earlier = runs.read_config(self.folder)
        if earlier is None and any(not p.name.startswith(".") for p in self.folder.glob("*")):
            raise InputError(f"{self.folder} holds files and is not a run. Give -o a new folder.")
        if earlier and not self.force and (changes := _changes(earlier, config)):
            raise InputError(
                f"{self.folder} holds another run ({progress.some(changes)}). Repeat its command "
                "to resume it, choose another folder with -o, or add --force to start again."
            )
        Target(self.folder / runs.CONFIG).writable()

    @contextmanager
    def claimed(self, config: RunConfig) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another process is training in {self.folder}.") from None
        with lock:
            self.require_usable_folder(config)
            stale = [*self.folder.rglob(".genkit-*.partial")]
            for path in stale + [self.folder / name for name in _OWN if self.force]:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            Target(self.folder / runs.CONFIG, replace=True).write(config.write)
            yield


def _changes(earlier: RunConfig, now: RunConfig) -> list[str]:
    def flat(config: RunConfig) -> dict[str, object]:
        asked = config.training.model_dump(exclude={"data"})  # a data set may be moved
        return {"method": config.method, **config.settings, **asked}

    before, after = flat(earlier), flat(now)
    before["pictures_sha256"] = before["pictures_sha256"] or after["pictures_sha256"]
    words = {"data_sha256": "other data", "pictures_sha256": "other pictures"}
    return [
        words.get(name, f"{name} was {before.get(name)}")
        for name, value in after.items()
        if before.get(name) != value
    ]
