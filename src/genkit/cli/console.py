"""Results go to stdout. Progress, notices and errors go to stderr. Text is never markup."""

import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from genkit.jobs.outline import undisguised
from genkit.jobs.report import Report, StdoutError, with_job
from genkit.runtime import progress

_SECONDS_BETWEEN_LINES = 10
_stderr = Console(stderr=True, soft_wrap=True)


def tell(label: str, style: str, message: str) -> None:
    with suppress(OSError):  # a log on a full disk is no reason to lose the work
        _stderr.print(Text.assemble((f"{label}: ", style), undisguised(message)))


class _Notices(logging.Handler):
    """Each notice once a job, however many pictures it is true of."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.ERROR if quiet else logging.WARNING)
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := with_job(record.getMessage())) not in self._told:
            self._told.add(message)
            tell("Note", "yellow", message)


@dataclass
class Terminal(Report):
    quiet: bool = False

    def error(self, message: str) -> None:
        tell("Error", "bold red", with_job(message))

    def result(self, lines: list[str], record: dict[str, Any]) -> None:
        text = json.dumps(record | self.added) if self.as_json else "\n".join(lines)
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
