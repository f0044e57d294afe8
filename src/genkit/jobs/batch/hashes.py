"""Hashes of what a job reads and writes, to tell later whether any of it has changed."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from genkit.runtime import provenance
from genkit.runtime.models import WEIGHT_SUFFIXES

_MOST_HASHED = 5_000  # files; of a data set with more, only sizes and dates are compared
_MODEL_SUFFIXES = (*WEIGHT_SUFFIXES, ".json", ".model", "merges.txt", "vocab.txt")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:20]


def files_in(path: Path) -> list[Path]:
    """The file itself, or all that are below the folder."""
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def input_files(path: Path) -> list[Path]:
    """Without hidden ones, such as a batch's own record."""
    return [
        file
        for file in files_in(path)
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]


def model_files(path: Path) -> list[Path]:
    """Weights and configs, without the notes and samples that lie beside them."""
    if not os.path.exists(path):  # noqa: PTH110 (it may be a prompt, too long for a name)
        return []
    if path.is_dir():
        found = sorted([*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")])
        return [file for file in found if file.name.endswith(_MODEL_SUFFIXES) and file.is_file()]
    return [file for file in (path, path.parent / f"{path.stem}.yaml") if file.is_file()]


def of_inputs(files: Collection[Path], models: Iterable[str]) -> str:
    """`models` are names, which may come from the environment and not from the job's words."""
    return digest(json.dumps([sorted(models), _states(files, Path())]))


def of_output(path: Path) -> str:
    """The same under any name."""
    return digest(json.dumps(_states(files_in(path), path)))


def _states(files: Collection[Path], root: Path) -> list[tuple[str, object]]:
    def state(file: Path) -> object:
        status = file.stat()
        if len(files) > _MOST_HASHED:
            return status.st_size, status.st_mtime_ns
        is_sampled = status.st_size > provenance.HASHED_WHOLE  # an edit may lie between samples
        return provenance.fingerprint(file), is_sampled and status.st_mtime_ns

    return [(str(file).removeprefix(str(root)), state(file)) for file in files]
