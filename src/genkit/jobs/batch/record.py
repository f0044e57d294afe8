"""What a batch has done, kept on disk so that the same command does only what is left.

Each process appends JSON lines to its own file: `writing` just before an output gets its name,
`done` after a job or one of its seeds, and `ended` when the batch has run to its end.
Version 1 had no hashes; `adopted` gives one of its jobs the hash of its inputs.
"""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from genkit.jobs.batch.hashes import digest
from genkit.jobs.batch.job_file import Job
from genkit.runtime import versioned_json
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug

FORMAT_VERSION = 2
FOLDER = Path(".genkit-batch")

Outputs = Mapping[Path, str | None]  # with their hashes


def usual_folder(name: str, identity: str) -> Path:
    return FOLDER / f"{slug(name)}-{digest(identity)[:8]}"


def keys_of(jobs: Iterable[Job]) -> Iterator[str]:
    """By a job's words and not its place, so that mending one line leaves the others done."""
    seen: Counter[str] = Counter()
    for job in jobs:
        words = digest(json.dumps(job.words))
        seen[words] += 1
        yield f"{words}-{seen[words]}"


@dataclass(frozen=True)
class Entry:
    key: str
    seed: int | None  # None for the whole job
    inputs: str | None  # their hash
    outputs: Outputs
    at: int
    is_done: bool  # or else its output was about to get its name, and may not have


class Record:
    def __init__(self, path: Path) -> None:
        self._path, self._is_cut = path, True  # a kill or a full disk may cut a line short

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, rank: int) -> Iterator["Record"]:
        path = folder / f"process-{rank}.jsonl"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
        except Timeout:
            raise InputError(f"This batch is already running (see {folder}).") from None
        except OSError as error:
            raise InputError(
                f"Cannot keep the batch's record in {folder}: {error.strerror}. "
                "Choose another place with --record."
            ) from error
        with lock:
            record = cls(path)
            record._append(version=FORMAT_VERSION)
            yield record

    def writing(self, key: str, seed: int | None, inputs: str, outputs: Outputs) -> None:
        self._note(seed, inputs, outputs, writing=key)

    def done(self, key: str, seed: int | None, inputs: str, outputs: Outputs) -> None:
        self._note(seed, inputs, outputs, done=key)

    def adopted(self, key: str, inputs: str) -> None:
        self._append(adopted=key, inputs=inputs)

    def ended(self) -> None:
        self._append(ended=True)

    def _note(self, seed: int | None, inputs: str, outputs: Outputs, **event: str) -> None:
        named = {str(path): hashed for path, hashed in outputs.items()}
        self._append(**event, seed=seed, inputs=inputs, outputs=named, at=time.time_ns())

    def _append(self, **line: Any) -> None:
        start, self._is_cut = "\n" * self._is_cut, True
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{start}{json.dumps(line)}\n")
        self._is_cut = False


def read(folder: Path) -> list[Entry]:
    """What still counts, oldest first."""
    entries: list[Entry] = []
    adopted: dict[str, str] = {}
    for file in folder.glob("process-*.jsonl"):
        printed: list[Entry] = []  # jobs that only print are done again once the batch has ended
        unfinished: dict[str, list[Entry]] = {}
        for line in _lines(file):
            if "writing" in line and (entry := _writing(line)):
                unfinished.setdefault(entry.key, []).append(entry)
            elif "done" in line:
                entry = _entry(line, line["done"], is_done=True)
                unfinished[entry.key] = [  # another seed may have failed half way
                    other
                    for other in unfinished.get(entry.key, ())
                    if entry.seed is not None and other.seed not in (None, entry.seed)
                ]
                (entries if entry.outputs else printed).append(entry)
            elif "adopted" in line:
                adopted[line["adopted"]] = line["inputs"]
            elif "ended" in line:
                printed.clear()
        entries += [*printed, *(entry for some in unfinished.values() for entry in some)]
    entries = [replace(e, inputs=adopted.get(e.key)) if e.inputs is None else e for e in entries]
    return sorted(entries, key=lambda entry: entry.at)


def _entry(line: dict[str, Any], key: str, is_done: bool) -> Entry:
    named = line["outputs"]
    hashes = named if isinstance(named, dict) else dict.fromkeys(named)  # version 1 has a list
    outputs = {Path(path): hashed for path, hashed in hashes.items()}
    return Entry(key, line["seed"], line.get("inputs"), outputs, line["at"], is_done)


def _writing(line: dict[str, Any]) -> Entry | None:
    if "stamp" not in line:
        return _entry(line, line["writing"], is_done=False)
    # Version 1 knew an output by its inode and date, and reserved its name with an empty file.
    if not (path := Path(line["path"])).exists():
        return None
    status = path.lstat()
    if [status.st_ino, status.st_mtime_ns] != line["stamp"] and status.st_size:
        return None
    # A folder is its job's only output.
    return Entry(line["writing"], None, None, {path: None}, status.st_ctime_ns, path.is_dir())


def _lines(file: Path) -> Iterator[dict[str, Any]]:
    with file.open(encoding="utf-8", errors="replace") as lines:
        for text in lines:
            try:
                line = dict(json.loads(text))
            except (ValueError, TypeError):
                continue
            versioned_json.refuse_newer(FORMAT_VERSION, line, file)
            yield line
