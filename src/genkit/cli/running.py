"""Checking and running the jobs of a batch, each as its own command would be."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typer

from genkit.batch import record as records
from genkit.batch.jobs import Job
from genkit.batch.ordering import Rounds
from genkit.batch.record import Done, Record
from genkit.checkpoint.reading import HEADERS
from genkit.cli import console, pictures
from genkit.cli.command import Invocation, explain
from genkit.cli.console import Report
from genkit.cli.invoking import Commands
from genkit.runtime import device, keeping, output, processes, progress
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target

_MODEL_OPTIONS = (
    "model",
    "loras",
    "grounding",
    "controlnet",
    "device",
    "dtype",
    "low_memory",
    "compiled",
)
_NOT_PATHS = ("output", "prompt", "negative", "url", "expect", "box")
_RESUME_THEMSELVES = ("annotate", "benchmark", "pose train", "tryon train")


@dataclass
class Runner:
    commands: Commands
    record: Record
    done: Done
    report: Report
    force: bool
    failed: list[int] = field(default_factory=list)
    skipped: int = 0
    unmade: dict[Path, str] = field(default_factory=dict)  # the outputs of failed jobs

    def __post_init__(self) -> None:
        self._seeds = records.seeds_by_job(self.done)
        self._promised: set[Path] = set()  # by sound jobs, while the others are checked

    def check(self, jobs: list[Job]) -> list[list[tuple[str, Job]]]:
        rounds, claimed = Rounds[tuple[str, Job]](), dict[Path, str]()
        with progress.task("Checking", len(jobs)) as advance:
            for key, job in zip(records.keys_of(jobs), jobs, strict=True):
                advance(1)
                if not job.fault and (key, None) in self.done:
                    self.skipped += 1
                    continue
                with self._attempt(job), pictures.resuming(self._seeds.get(key, ())):
                    invocation = self._parsed(job)
                    values, reads = invocation.values, list(_paths(invocation.values))
                    if values.get("device"):
                        device.choose(values["device"])
                    # Inputs that an earlier job makes are not there to be checked yet.
                    targets = _named(values) if rounds.awaits(reads) else invocation.check()
                    writes = _claim(targets, claimed, job)
                    files = filter(os.path.isfile, reads)
                    claimed |= {Path(file).resolve(): f"{job.label} reads" for file in files}
                    model = repr([values.get(name) for name in _MODEL_OPTIONS])
                    alone = invocation.name in ("annotate", "benchmark")
                    self._promised |= {Path(path).resolve() for path in writes}
                    rounds.add((key, job), model, reads, writes, alone)
        self._promised.clear()
        return rounds.in_order()

    def run(self, rounds: list[list[tuple[str, Job]]], team: processes.Team) -> None:
        own = [jobs[team.rank :: team.size] for jobs in rounds]
        self.unmade = team.gathered(self.unmade)[0]
        with progress.task("Jobs", sum(map(len, own))) as advance:
            for jobs in own:
                for key, job in jobs:
                    with self._attempt(job):
                        self._run(key, job)
                    advance(1)
                for unmade in team.gathered(self.unmade):
                    self.unmade = self.unmade | unmade
                keeping.forget(HEADERS)  # the round may have replaced a model
        self.record.ended()

    def _run(self, key: str, job: Job) -> None:
        invocation, outputs, marked = self._parsed(job), list[Path](), 0

        def writing(target: Target, made: Path, final: Path) -> None:
            if invocation.name not in _RESUME_THEMSELVES:
                outputs.append(final)
                if not target.replace:
                    self.record.writing(key, made, final)

        def seed_done(seed: int) -> None:
            nonlocal marked
            self.record.done(key, seed, outputs[marked:])
            marked = len(outputs)

        with output.watched(writing), pictures.resuming(self._seeds.get(key, ()), seed_done):
            invocation.run()
        self.record.done(key, None, outputs)

    def _parsed(self, job: Job) -> Invocation:
        if job.fault:
            raise InputError(job.fault)
        invocation = self.commands.parse(job.words)
        if invocation.name == "batch" or (
            invocation.name.endswith("train") and processes.how_many() > 1
        ):
            raise InputError(f"{invocation.name} cannot be a job of this batch. Run it by itself.")
        for path in map(Path, _paths(invocation.values)):
            if maker := self.unmade.get(path.absolute()):
                raise InputError(f"It needs {path}, and {maker.lower()} failed to make that.")
        return invocation.with_flags(as_json=self.report.as_json, force=self.force)

    @contextmanager
    def _attempt(self, job: Job) -> Iterator[None]:
        with console.about_job(job.label, job.number):
            try:
                yield
            except typer.Exit as stop:
                if stop.exit_code:
                    self._fail(job)
            except Exception as failure:
                if isinstance(failure, BrokenPipeError) or (
                    self.report.debug and not isinstance(failure, GenkitError)
                ):
                    raise
                console.error(explain(failure))
                self._fail(job)

    def _fail(self, job: Job) -> None:
        self.failed.append(job.number)
        with suppress(InputError):
            place = dict(self.commands.call(job.words).options).get("--output")
            if place and not place.endswith("/") and Path(place).resolve() not in self._promised:
                self.unmade[Path(place).absolute()] = job.label


def _paths(values: dict[str, Any]) -> Iterator[str]:
    """Every value that may name a file."""
    for name, value in values.items():
        for one in value if isinstance(value, list | tuple) else [value]:
            if name not in _NOT_PATHS and isinstance(one, Path | str) and one:
                yield (str(one).rpartition(":")[0] if name == "loras" else "") or str(one)


def _named(values: dict[str, Any]) -> list[Target]:
    """What `-o` alone tells. A folder, or the stem of several seeds' files, may be shared."""
    destination = Destination(values.get("output"))
    shared = destination.names_a_folder or not str(values.get("seed") or 0).isdigit()
    return [Target(Path(destination.output), renumber=shared)] if destination.output else []


def _claim(targets: list[Target], claimed: dict[Path, str], job: Job) -> list[Path]:
    named = [target.path for target in targets if not target.renumber]
    for path in named:
        if path.resolve() in claimed:
            raise InputError(f"{claimed[path.resolve()]} {path} too. Give each job its own name.")
    claimed |= {path.resolve(): f"{job.label} writes" for path in named}
    return [target.path for target in targets]
