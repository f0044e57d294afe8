"""A batch's record held against the disk: what is still done, and which files are its own."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from genkit.jobs.batch import hashes
from genkit.jobs.batch.record import Entry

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
