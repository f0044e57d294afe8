import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from genkit.batch import jobs as job_files
from genkit.batch import record as records
from genkit.batch import template as templates
from genkit.batch.jobs import Job
from genkit.batch.ordering import Rounds
from genkit.batch.record import Done, Record
from genkit.checkpoint.reading import HEADERS
from genkit.cli import console, options, pictures
from genkit.cli.command import Invocation, explain
from genkit.cli.console import Report
from genkit.cli.invoking import Commands
from genkit.cli.options import OUTPUT, argument, option
from genkit.runtime import device, keeping, output, processes, progress, text_files
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Target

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


def batch(
    context: typer.Context,
    jobs: Annotated[str, argument("A command a line, or a CSV for --template; - is stdin.")] = "-",
    template: Annotated[
        str | None, option(None, "A command with {column} for each row's cells.", metavar="COMMAND")
    ] = None,
    dry_run: Annotated[bool, option(None, "Check every job, and run none.", "--dry-run")] = False,
    force: Annotated[
        bool, option(OUTPUT, "Do finished jobs too, each with --force.", "--force")
    ] = False,
    record: Annotated[
        Path | None,
        option(OUTPUT, f"The folder that notes what is done. Default: in {records.FOLDER}."),
    ] = None,
    *,
    report: options.Reporting,
) -> None:
    """Run many commands with each model loaded once. Run it again to do what is left."""
    commands = Commands(context)
    with processes.team() as team:
        text = team.gathered("" if team.rank else _text(jobs))[0]
        if template is not None:
            every = templates.read_rows(text, commands.call(templates.template_words(template)))
        elif jobs.lower().endswith((".csv", ".tsv")):
            raise InputError(
                "A spreadsheet needs --template, such as 'qrart --url {link} --image logo.png'."
            )
        else:
            every = job_files.read_lines(text)
        if not every:
            raise InputError(f"{'stdin' if jobs == '-' else jobs} holds no job.")
        name = "stdin" if jobs == "-" else Path(jobs).name
        identity = (
            text if jobs == "-" else str(Path(jobs).resolve()) if Path(jobs).is_file() else text
        )
        with Record.opened(record or records.usual_folder(name, identity), team.rank) as noted:
            recovered = noted.recover()
            done = set().union(*team.gathered(set() if force else recovered))
            runner = _Runner(commands, noted, done, report, force)
            rounds = team.gathered([] if team.rank else runner.check(every))[0]
            if not dry_run:
                runner.run(rounds, team)
            # torchrun stops every process when one fails, so none may leave before all are done.
            failed = sorted(number for some in team.gathered(runner.failed) for number in some)
    if not team.rank:
        _sum_up(len(every), sum(map(len, rounds)), runner.skipped, failed, dry_run)
        if failed:
            raise typer.Exit(1)


def _text(jobs: str) -> str:
    if jobs.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise InputError(f'{jobs} is a workbook. Save it as "CSV UTF-8" and give that.')
    if jobs != "-":
        return text_files.read_text(Path(jobs), job_files.MOST_MEGABYTES)
    if not sys.stdin or sys.stdin.isatty():
        raise InputError("Name a file of jobs, or pipe them in.")
    return text_files.read_stream(sys.stdin.buffer, "stdin", job_files.MOST_MEGABYTES)


def _sum_up(count: int, planned: int, skipped: int, failed: list[int], dry_run: bool) -> None:
    earlier = f", {skipped:,} done before (--force does them again)" if skipped else ""
    sound = f"{planned:,} to do" if dry_run else f"{count - skipped - len(failed):,} done"
    summary = f"Of {count:,} job{'s' * (count > 1)}: {sound}{earlier}"
    if failed:
        console.error(
            f"{summary}, {len(failed):,} failed ({progress.some([*map(str, failed)], 10)})."
        )
    else:
        progress.notice(f"{summary}.")


@dataclass
class _Runner:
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
                    if rounds.awaits(reads):  # its inputs are not there to be checked yet
                        writes = [values["output"]] if values.get("output") else []
                    else:
                        writes = _claim(invocation.check(), claimed, job)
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


def _claim(targets: list[Target], claimed: dict[Path, str], job: Job) -> list[Path]:
    named = [target.path for target in targets if not target.renumber]
    for path in named:
        if path.resolve() in claimed:
            raise InputError(f"{claimed[path.resolve()]} {path} too. Give each job its own name.")
    claimed |= {path.resolve(): f"{job.label} writes" for path in named}
    return [target.path for target in targets]
