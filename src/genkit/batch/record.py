"""What a batch has done, kept on disk so that the same command does only what is left.

Each process appends JSON lines to its own file: `writing` just before an output gets its name,
`done` after a job or one of its seeds, and `ended` when the batch has run to its end.
"""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock, Timeout

from genkit.batch.jobs import Job
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug

FORMAT_VERSION = 1
FOLDER = Path(".genkit-batch")

Done = set[tuple[str, int | None]]  # a job's key, and one of its seeds or None for all of it


def usual_folder(name: str, identity: str) -> Path:
    return FOLDER / f"{slug(name)}-{_digest(identity)[:8]}"


def keys_of(jobs: Iterable[Job]) -> Iterator[str]:
    """By a job's words and not its place, so that mending one line leaves the others done."""
    seen: Counter[str] = Counter()
    for job in jobs:
        digest = _digest(json.dumps(job.words))
        seen[digest] += 1
        yield f"{digest}-{seen[digest]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:20]


def _stamp(path: Path) -> list[int]:
    """What a rename keeps, and an edit or a copy does not."""
    status = path.lstat()
    return [status.st_ino, status.st_mtime_ns]


class Record:
    def __init__(self, folder: Path, file: TextIO) -> None:
        self._folder, self._file = folder, file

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
        with lock, path.open("a", encoding="utf-8") as file:
            file.write("\n")  # a kill may have cut the last line short
            record = cls(folder, file)
            record._append(version=FORMAT_VERSION)
            yield record

    def writing(self, key: str, made: Path, final: Path) -> None:
        self._append(writing=key, path=str(final), stamp=_stamp(made))

    def done(self, key: str, seed: int | None, outputs: list[Path]) -> None:
        self._append(done=key, seed=seed, outputs=list(map(str, outputs)), at=time.time_ns())

    def ended(self) -> None:
        self._append(ended=True)

    def recover(self) -> Done:
        """What is done and still there. The pictures of a job that was cut short are taken back."""
        done: Done = set()
        unfinished: dict[Path, tuple[str, list[int]]] = {}
        kept, owners = set(), dict[Path, tuple[int, str]]()
        saved: dict[tuple[str, int | None], list[Path]] = {}
        for file in sorted(self._folder.glob("process-*.jsonl")):
            unsaved: Done = set()  # jobs that only print are done again once the batch has ended
            for entry in _entries(file):
                if "writing" in entry:
                    unfinished[Path(entry["path"])] = entry["writing"], entry["stamp"]
                elif "done" in entry:
                    outputs = list(map(Path, entry["outputs"]))
                    kept |= {(path, entry["done"]) for path in outputs}
                    for path in outputs:
                        owners[path] = max(owners.get(path, (0, "")), (entry["at"], entry["done"]))
                    if outputs:
                        saved[entry["done"], entry["seed"]] = outputs
                    else:
                        unsaved.add((entry["done"], entry["seed"]))
                elif "ended" in entry:
                    unsaved.clear()
            done |= unsaved
        done |= {
            job
            for job, outputs in saved.items()
            if any(path.exists() and owners[path][1] == job[0] for path in outputs)
        }
        for path, (key, stamp) in unfinished.items():
            if (path, key) in kept or not path.exists():
                continue
            if path.is_file() and (_stamp(path) == stamp or not path.stat().st_size):
                path.unlink(missing_ok=True)
            elif _stamp(path) == stamp:  # a folder is its job's only output
                done.add((key, None))
        return done

    def _append(self, **entry: Any) -> None:
        self._file.write(json.dumps(entry) + "\n")
        self._file.flush()


def _entries(file: Path) -> Iterator[dict[str, Any]]:
    with file.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            try:
                entry = dict(json.loads(line))
            except (ValueError, TypeError):
                continue
            if entry.get("version", FORMAT_VERSION) > FORMAT_VERSION:
                raise InputError(f"{file} is from a newer genkit. Upgrade to resume it.")
            yield entry


def seeds_by_job(done: Done) -> dict[str, frozenset[int]]:
    seeds = defaultdict(set)
    for key, seed in done:
        if seed is not None:
            seeds[key].add(seed)
    return {key: frozenset(some) for key, some in seeds.items()}
