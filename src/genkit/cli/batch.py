import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from genkit.batch import jobs as job_files
from genkit.batch import record as records
from genkit.batch import template as templates
from genkit.batch.history import Finished, History
from genkit.batch.record import Record
from genkit.cli import console, options
from genkit.cli.batch_runner import Runner
from genkit.cli.invoking import Commands
from genkit.cli.options import OUTPUT, argument, option
from genkit.runtime import processes, progress, text_files
from genkit.runtime.errors import InputError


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
        folder = record or records.usual_folder(name, identity)
        with nullcontext() if dry_run else Record.opened(folder, team.rank) as noted:
            entries = records.read(folder)
            history = History([] if force else entries)
            runner = Runner(commands, every, history, _finished(history, team), report, force)
            runner.adopt(noted)
            rounds = team.gathered([] if team.rank else runner.check())[0]
            if noted:
                runner.run(rounds, team, noted)
            sound = sum(team.gathered(runner.due if dry_run else runner.done))
            # torchrun stops every process when one fails, so none may leave before all are done.
            failed = sorted(number for some in team.gathered(runner.failed) for number in some)
    if not team.rank:
        _sum_up(len(every), sound, failed, dry_run)
        if failed:
            raise typer.Exit(1)


def _finished(history: History, team: processes.Team) -> dict[str, Finished]:
    """Each machine may have a disk of its own."""
    finished: dict[str, Finished] = {}
    for some in team.gathered(history.finished()):
        for key, seeds in some.items():
            finished[key] = finished.get(key, {}) | seeds
    return finished


def _text(jobs: str) -> str:
    if jobs.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise InputError(f'{jobs} is a workbook. Save it as "CSV UTF-8" and give that.')
    if jobs != "-":
        return text_files.read_text(Path(jobs), job_files.MOST_MEGABYTES)
    if not sys.stdin or sys.stdin.isatty():
        raise InputError("Name a file of jobs, or pipe them in.")
    return text_files.read_stream(sys.stdin.buffer, "stdin", job_files.MOST_MEGABYTES)


def _sum_up(count: int, sound: int, failed: list[int], dry_run: bool) -> None:
    skipped = count - sound - len(failed)
    earlier = f", {skipped:,} done before (--force does them again)" if skipped else ""
    summary = f"Of {count:,} job{'s' * (count > 1)}: {sound:,} {'to do' if dry_run else 'done'}"
    summary += earlier
    if failed:
        console.error(
            f"{summary}, {len(failed):,} failed ({progress.some([*map(str, failed)], 10)})."
        )
    else:
        progress.notice(f"{summary}.")
