"""Where a job's results and failures go: the terminal, or a Python caller."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genkit.runtime.errors import GenkitError, misencoded
from genkit.runtime.memory import is_out_of_memory
from genkit.runtime.output import Target
from genkit.runtime.recipe import Picture

_job: ContextVar[str | None] = ContextVar("job", default=None)


class StdoutError(Exception):
    """Results cannot be printed, so there is no use in going on to other seeds or jobs."""


@dataclass
class Report(ABC):
    as_json: bool = False
    debug: bool = False
    added: dict[str, Any] = field(default_factory=dict)  # to each JSON result
    exit_code: int = 0

    @abstractmethod
    def result(self, lines: list[str], record: dict[str, Any]) -> None:
        """The same result for people and for programs."""

    @abstractmethod
    def error(self, message: str) -> None: ...

    def fail(self, failure: GenkitError) -> None:
        """One part of the job failed, and the rest goes on."""
        self.error(str(failure))
        self.exit_code = max(self.exit_code, failure.exit_code)

    def write(self, picture: Picture, target: Target) -> Path:
        return target.write(picture.save)

    def saved(self, path: Path, **details: Any) -> None:
        self.result([str(path)], {"output": str(path), **details})


@contextmanager
def about_job(label: str) -> Iterator[None]:
    """Errors and notices say which job of a batch they belong to."""
    token = _job.set(label)
    try:
        yield
    finally:
        _job.reset(token)


def with_job(message: str) -> str:
    return f"{label}: {message}" if (label := _job.get()) else message


def known_cause(failure: Exception) -> str | None:
    """None for what can only be a bug."""
    if isinstance(failure, GenkitError):
        return str(failure)
    if isinstance(failure, UnicodeEncodeError):
        before, rest = failure.object[: failure.start], failure.object[failure.start :]
        return misencoded(before.rpartition(" ")[2] + rest.partition(" ")[0].rstrip(","))
    if is_out_of_memory(failure):
        return (
            "Out of memory. Try --low-memory or a smaller --size; in training, a smaller --batch."
        )
    if type(failure).__name__ in ("InductorError", "BackendCompilerFailed"):
        reason = str(failure).strip().splitlines()[0]
        return f"--compile failed ({reason}). It needs a C++ compiler; install one or leave it out."
    if isinstance(failure, OSError) and failure.strerror:
        full = failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Make room, or choose another disk with -o." if full else ""
        return f"{failure.strerror}{f': {failure.filename}' if failure.filename else ''}.{advice}"
    return None


def explain(failure: Exception) -> str:
    unexpected = f"Unexpected {type(failure).__name__}: {failure}."
    return known_cause(failure) or f"{unexpected} Run again with --debug to see where."
