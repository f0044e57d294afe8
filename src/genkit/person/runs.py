"""A training run on disk: `config.json`, `model.safetensors`, and a checkpoint until it ends."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from genkit.person.framing import Staging
from genkit.runtime import models
from genkit.runtime.errors import InputError
from genkit.runtime.text_files import read_text

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CHECKPOINT = "config.json", "model.safetensors", "checkpoint.safetensors"
MINIATURES = models.BUILT_IN.with_name("people")
NO_FEATURES, SMALL_FEATURES = "none", "timm/resnet18.a1_in1k"  # frozen networks

Method = Literal["pose", "tryon"]
Settings = TypeVar("Settings", bound=BaseModel)


class Training(BaseModel, frozen=True):
    """What was asked for. A run resumes only if this is the same."""

    preset: str
    steps: int | None
    minutes: float | None
    seed: int
    data: str
    data_sha256: str  # of the names, keypoints and pairs
    pictures_sha256: str | None = None  # of them and their parses; 0.2.0 did not record it
    started_from: str | None = None


class RunConfig(BaseModel, frozen=True):
    version: int = FORMAT_VERSION
    method: Method
    settings: dict[str, Any]
    staging: Staging
    training: Training

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    config: RunConfig

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS

    @property
    def identity(self) -> tuple[Path, int]:
        return self.weights.resolve(), self.weights.stat().st_mtime_ns

    def settings(self, kind: type[Settings]) -> Settings:
        try:
            return kind.model_validate(self.config.settings)
        except ValidationError as error:
            raise _damaged(self.folder, error) from None


def open_run(name: str, method: Method) -> Run:
    """A run's folder, a hub id, or `mini`."""
    if name == "mini":
        folder = MINIATURES / method
    else:
        folder = models.locate(name, lambda files: [f for f in files if f in (CONFIG, WEIGHTS)])
        if folder.name in (CONFIG, WEIGHTS):
            return open_run(str(folder.absolute().parent), method)
    config = read_config(folder)
    if config is None:
        raise InputError(f"{name} is not a model from `genkit {method} train`.")
    if config.method != method:
        raise InputError(f"{name} is a model for `genkit {config.method}`, not `genkit {method}`.")
    if not (folder / WEIGHTS).is_file():
        raise InputError(f"{name} has no {WEIGHTS} yet. Run its training command again to go on.")
    return Run(models.public_name(name), folder, config)


def read_config(folder: Path) -> RunConfig | None:
    """None if the folder is not a run."""
    if not (folder / CONFIG).is_file():
        return None
    try:
        stored = json.loads(read_text(folder / CONFIG, most_megabytes=1))
        if "method" not in stored:
            return None
        if stored["version"] > FORMAT_VERSION:
            raise InputError(f"{folder} is from a newer genkit. Upgrade to use it.")
        return RunConfig.model_validate(stored)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise _damaged(folder, error) from None


def _damaged(folder: Path, error: Exception) -> InputError:
    cause = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return InputError(f"{folder / CONFIG} is damaged ({cause}).")
