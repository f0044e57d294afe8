"""Which of a job's options name the files and models that it reads."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from genkit.batch import hashes
from genkit.person import photos
from genkit.runtime.models import built_in_names

# Any other text may name a model, so that a new option is followed without being listed here.
_NOT_PATHS = (
    *("output", "prompt", "negative", "url", "expect", "box", "order", "planner_model"),
    *("seed", "size", "keypoint_frame", "device", "at", "x", "y", "blocks", "weights"),
    *("width", "margin", "ink"),
)
_FROM_THE_ENVIRONMENT = ("model", "keypoint_model", "parser")
_READ_ANNOTATIONS = ("pose run", "tryon run")


@dataclass(frozen=True)
class Inputs:
    data: tuple[Path, ...]  # pictures, layouts and data sets, with annotations that may not exist
    models: tuple[Path, ...]  # most are no path at all, but a hub id
    chosen: tuple[str, ...]

    @classmethod
    def of(cls, command: str, values: Mapping[str, Any]) -> "Inputs":
        given = list(_given(values))
        data = [one for one in given if isinstance(one, Path)]
        if command in _READ_ANNOTATIONS:
            data = [file for path in data for file in photos.with_annotations(path)]
        reserved = (*built_in_names(), "rules", "none", "built-in")
        names = [one for one in given if isinstance(one, str) and one not in reserved]
        models = [Path(name).expanduser() if name[:2] == "~/" else Path(name) for name in names]
        chosen = [f"{name}={values[name]}" for name in _FROM_THE_ENVIRONMENT if values.get(name)]
        return cls(tuple(data), tuple(models), tuple(chosen))

    @property
    def paths(self) -> list[Path]:
        return [*self.data, *self.models]

    def files(self, own: Collection[Path]) -> list[Path]:
        """Without the job's `own` outputs, which it may have put in a folder that it reads."""
        found = [file for path in self.data for file in hashes.input_files(path)]
        found += [file for path in self.models for file in hashes.model_files(path)]
        made = {path.absolute() for path in own}
        return [f for f in found if made.isdisjoint((f.absolute(), *f.absolute().parents))]

    def hash(self, own: Collection[Path]) -> str:
        return hashes.of_inputs(self.files(own), self.chosen)


def _given(values: Mapping[str, Any]) -> Iterator[Path | str]:
    for name, value in values.items():
        for one in value if isinstance(value, list | tuple) else [value]:
            is_text = isinstance(one, str) and one and not isinstance(one, Enum)
            if name not in _NOT_PATHS and (is_text or isinstance(one, Path)):
                yield (one.rpartition(":")[0] if name == "loras" else "") or one
