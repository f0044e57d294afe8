"""Results go to stdout. Progress, notices and errors go to stderr. Text is never markup."""

import json
import logging
import os
import re
import sys
import time
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from genkit.runtime import progress

_SECONDS_BETWEEN_LINES = 10
_BLANKS = re.compile("[\u034f\u115f\u1160\u3164\uffa0\U000e0100-\U000e01ef]")  # though not Cf
_stderr = Console(stderr=True, soft_wrap=True)
_added: ContextVar[dict[str, Any] | None] = ContextVar("added", default=None)
_job: ContextVar[tuple[str, int] | None] = ContextVar("job", default=None)


class StdoutError(Exception):
    """Results cannot be printed, so there is no use in going on to other seeds or jobs."""


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


def undisguised(text: str) -> str:
    """With escapes, too, for what is invisible or reorders the text, which could disguise a URL."""
    return "".join(
        ascii(one)[1:-1]
        if unicodedata.category(one) in ("Cf", "Zl", "Zp") or _BLANKS.match(one)
        else one
        for one in printable(text)
    )


def tell(label: str, style: str, message: str) -> None:
    with suppress(OSError):  # a log on a full disk is no reason to lose the work
        _stderr.print(Text.assemble((f"{label}: ", style), undisguised(message)))


def error(message: str) -> None:
    tell("Error", "bold red", _with_job(message))


def _with_job(message: str) -> str:
    return f"{job[0]}: {message}" if (job := _job.get()) else message


@contextmanager
def about_job(label: str, number: int) -> Iterator[None]:
    """Errors and JSON results say which job of a batch they belong to."""
    token = _job.set((label, number))
    try:
        yield
    finally:
        _job.reset(token)


@contextmanager
def adding(fields: dict[str, Any]) -> Iterator[None]:
    """Each JSON result also gets `fields`, as they are when it is printed."""
    token = _added.set(fields)
    try:
        yield
    finally:
        _added.reset(token)


class _Notices(logging.Handler):
    """Each notice once a job, however many pictures it is true of."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.ERROR if quiet else logging.WARNING)
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := _with_job(record.getMessage())) not in self._told:
            self._told.add(message)
            tell("Note", "yellow", message)


@dataclass(frozen=True)
class Report:
    as_json: bool = False
    quiet: bool = False
    debug: bool = False

    def result(self, lines: list[str], record: dict[str, Any]) -> None:
        record = record | {"line": job[1]} if (job := _job.get()) else record
        record = record | (_added.get() or {})
        text = json.dumps(record) if self.as_json else "\n".join(lines)
        try:
            sys.stdout.write(text + "\n")
            sys.stdout.flush()
        except OSError as failure:
            # Python would try what is left in the buffer again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            saved = f" {record['output']} was saved." if "output" in record else ""
            raise StdoutError(
                f"Cannot write to stdout: {failure.strerror}. Redirect it elsewhere.{saved}"
            ) from failure

    def saved(self, path: Path, **details: Any) -> None:
        self.result([str(path)], {"output": str(path), **details})

    @contextmanager
    def running(self) -> Iterator[None]:
        if sys.stdout is None:
            raise StdoutError("stdout is closed. To discard the results, use > /dev/null.")
        animated = _stderr.is_terminal and not self.quiet
        if not self.debug:
            for library in ("TRANSFORMERS", "DIFFUSERS", "HF_HUB"):
                os.environ.setdefault(f"{library}_VERBOSITY", "error")
        if not animated:
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        notices = _Notices(self.quiet)
        progress.log.addHandler(notices)
        shown = None if self.quiet else progress.display.set(_Bars().task if animated else _lines)
        try:
            with warnings.catch_warnings(action="default" if self.debug else "ignore"):
                yield
        finally:
            progress.log.removeHandler(notices)
            if shown:
                progress.display.reset(shown)


class _Bars:
    """Live only while a task runs, so results and downloads have the terminal in between."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn()
        self._bars = Progress(
            *columns,
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=_stderr,
            transient=True,
            redirect_stdout=False,
        )

    @contextmanager
    def task(self, description: str, total: float) -> Iterator[progress.Advance]:
        task = self._bars.add_task(description, total=total)
        self._bars.start()
        try:
            yield lambda amount: self._bars.advance(task, amount)
        finally:
            self._bars.remove_task(task)
            if not self._bars.tasks:
                self._bars.stop()


@contextmanager
def _lines(description: str, total: float) -> Iterator[progress.Advance]:
    """For a log file: a line now and then, and none for a quick task."""
    done, last = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            tell(description, "", f"{done / (total or 1):.0%}")

    yield advance
