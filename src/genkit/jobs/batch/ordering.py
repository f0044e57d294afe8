"""Rounds of jobs: no job needs another of its own round, and those of one model are together."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

Item = TypeVar("Item")


def _absolute(paths: Iterable[str | Path]) -> list[Path]:
    return [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]  # noqa: PTH100, PTH111


class _Touched:
    """The last round that touched each path, or anything in it or around it."""

    def __init__(self) -> None:
        self._exactly: dict[Path, int] = {}
        self._within: dict[Path, int] = {}

    def add(self, paths: list[Path], number: int) -> None:
        for path in paths:
            self._exactly[path] = max(number, self._exactly.get(path, 0))
            for place in (path, *path.parents):
                self._within[place] = max(number, self._within.get(place, 0))

    def last(self, paths: list[Path]) -> int:
        inside = [self._within.get(path, -1) for path in paths]
        around = [self._exactly.get(folder, -1) for path in paths for folder in path.parents]
        return max([-1, *inside, *around])


class Rounds(Generic[Item]):
    def __init__(self) -> None:
        self._rounds: dict[int, dict[Hashable, list[Item]]] = defaultdict(lambda: defaultdict(list))
        self._read, self._written, self._floor = _Touched(), _Touched(), 0

    def awaits(self, reads: Iterable[str | Path]) -> bool:
        """Whether an earlier job writes one of these."""
        return self._written.last(_absolute(reads)) >= 0

    def reads(self, path: Path) -> bool:
        """Whether a job reads this."""
        return self._read.last(_absolute([path])) >= 0

    def add(
        self,
        item: Item,
        model: Hashable,
        reads: Iterable[str | Path],
        writes: Iterable[str | Path],
        alone: bool = False,
    ) -> None:
        """`alone` is for a job that writes files that it does not name."""
        read, written = _absolute(reads), _absolute(writes)
        number = max(self._floor, 1 + self._written.last(read), 1 + self._read.last(written))
        if alone:
            number = max(self._rounds, default=-1) + 1
            self._floor = number + 1
        self._read.add(read, number)
        self._written.add(written, number)
        self._rounds[number][model].append(item)

    def in_order(self) -> list[list[Item]]:
        return [
            [item for group in groups.values() for item in group]
            for _, groups in sorted(self._rounds.items())
        ]
