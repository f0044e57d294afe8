import sys
from pathlib import Path
from typing import Annotated

import typer

from genkit.batch import jobs as job_files
from genkit.batch import record as records
from genkit.batch import template as templates
from genkit.batch.record import Record
from genkit.cli import console, options
from genkit.cli.invoking import Commands
from genkit.cli.options import OUTPUT, argument, option
from genkit.cli.running import Runner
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
        with Record.opened(record or records.usual_folder(name, identity), team.rank) as noted:
            recovered = noted.recover()
            done = set().union(*team.gathered(set() if force else recovered))
            runner = Runner(commands, noted, done, report, force)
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
