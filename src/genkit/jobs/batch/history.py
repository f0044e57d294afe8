"""A batch's record held against the disk: what is left of each job, and what it may replace."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from genkit.jobs.batch import hashes
from genkit.jobs.batch.record import Entry, Outputs, Record
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target

Finished = dict[int | None, Entry]  # by seed, and under None for the whole job


class History:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self._jobs: dict[str, list[Entry]] = defaultdict(list)
        self._writers: dict[Path, Entry] = {}
        self._last_unhashed = 0
        for entry in entries:
            self._jobs[entry.key].append(entry)
            for path in entry.outputs:
                if entry.is_done or _is_as_written(path, entry):
                    self._writers[path] = entry
            if entry.inputs is None and entry.is_done:
                self._last_unhashed = entry.at

    def finished(self) -> dict[str, Finished]:
        """What was done and is still there, whatever has become of its inputs."""
        latest = {key: {e.seed: e for e in job if e.is_done} for key, job in self._jobs.items()}
        return {
            key: {seed: entry for seed, entry in job.items() if self._stands(entry)}
            for key, job in latest.items()
        }

    def _stands(self, entry: Entry) -> bool:
        writers = [self._writers[path] for path in entry.outputs if path.exists()]
        inputs = {writer.inputs for writer in writers if writer.key == entry.key}
        return not entry.outputs or inputs == {entry.inputs}

    def outputs(self, key: str) -> list[Path]:
        """Those that no other job has replaced, latest first."""
        paths = dict.fromkeys(path for e in self._jobs.get(key, [])[::-1] for path in e.outputs)
        return [path for path in paths if self.writer(path) == key]

    def writer(self, path: Path) -> str | None:
        return self._writers[path].key if path in self._writers else None

    def is_untouched(self, path: Path) -> bool:
        return path in self._writers and _is_as_written(path, self._writers[path])

    def last_seed(self, key: str) -> int | None:
        """Of the job's latest picture, unless that is gone."""
        for entry in reversed(self._jobs.get(key, [])):
            if entry.seed is not None:
                there = any(self.writer(p) == key and p.exists() for p in entry.outputs)
                if there or entry.is_done:
                    return entry.seed if there else None
        return None

    def changed_since(self, key: str, inputs: Iterable[Path]) -> bool:
        """For a job without hashes. Dates tell nothing if the whole folder has been copied."""
        newer = any(file.stat().st_mtime_ns > self._last_unhashed for file in inputs)
        return newer and any(map(self.is_untouched, self.outputs(key)))


def _is_as_written(path: Path, entry: Entry) -> bool:
    if path.is_symlink() or not path.exists():
        return False
    if entry.outputs[path] is None:
        return all(one.lstat().st_ctime_ns <= entry.at for one in (path, *path.rglob("*")))
    return hashes.of_output(path) == entry.outputs[path]


@dataclass
class Attempt:
    key: str
    inputs: str  # their hash, as they are now
    finished: Finished  # from these very inputs
    history: History
    is_intermediate: Callable[[Path], bool]
    _written: dict[Path, tuple[int | None, Path, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._earlier = self.history.outputs(self.key)

    def superseded(self, target: Target) -> Path | None:
        """The batch's own earlier output that `target` takes the place of."""
        written = {path for _, path, _ in self._written.values()}
        own = next((p for p in self._earlier if target.may_become(p) and p not in written), None)
        if not own and target.path not in written and self.is_intermediate(target.path):
            own = target.path
        if own and self.history.is_untouched(own):
            return own
        if own and own.exists() and not target.renumber:
            raise InputError(
                f"{own} is out of date, and may have been changed since this batch wrote it. "
                "Move it away, or add --force."
            )
        return None

    def writing(self, record: Record, seed: int | None, made: Path, final: Path) -> None:
        hashed = hashes.of_output(made)
        record.writing(self.key, seed, self.inputs, {final: hashed})
        self._written[made] = seed, final, hashed  # again if another process takes that name

    def done(self, record: Record, seed: int | None = None) -> None:
        """One seed, or the whole job with the seeds of earlier runs."""
        outputs: Outputs = {
            path: hashed for own, path, hashed in self._written.values() if seed in (None, own)
        }
        if seed is None:
            earlier = [entry.outputs for entry in self.finished.values()]
            outputs = {
                path: hashed for some in (*earlier, outputs) for path, hashed in some.items()
            }
        record.done(self.key, seed, self.inputs, outputs)
