"""The `genkit` command."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any

import typer

from genkit import __version__
from genkit.cli.usage import Command, Group
from genkit.jobs.commands import COMMANDS
from genkit.runtime.memory import prefer_huge_pages

# What `genkit --help` lists, without importing any command.
_PANELS = {
    "Pictures": {
        "generate": "Draw a picture from text, or redraw all or part of one.",
        "dualopt": "Draw several subjects, each in its own box.",
        "layout": "Plan a box for each subject of a prompt.",
        "eval": "Score pictures against what was asked for.",
        "benchmark": "Draw and score standard prompt sets with any model.",
    },
    "QR codes": {
        "qrart": "Make a picture that scans as a QR code.",
        "scan": "Decode QR codes, and say how reliably they read.",
    },
    "People": {
        "annotate": "Find the joints and garments in photos of people.",
        "figures": "Draw a data set of figures with exact annotations.",
        "pose": "Pose transfer: draw a person in another pose.",
        "tryon": "Virtual try-on: dress a person in garments from other photos.",
    },
    "Models": {
        "merge": "Merge checkpoints, or bake in a LoRA.",
        "lora": "Extract a LoRA from a fine-tune, merge LoRAs, or make one smaller.",
        "sweep": "Draw a grid of merges, without writing any of them.",
        "diff": "Say how two models or two LoRAs differ.",
        "convert": "Convert a model between a single file and a diffusers folder.",
        "inspect": "Say what a model or a picture is, or list a folder of downloads.",
    },
    "Scripting": {
        "batch": "Run many commands with each model loaded once.",
        "replay": "Make a picture again from the recipe inside it.",
        "doctor": "Say what this machine can run.",
    },
}


def make_app(words: Collection[str] | None = None) -> typer.Typer:
    """Given the `words` of a command line, only the commands among them get their options."""
    app = typer.Typer(
        cls=Group,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(genkit)
    for panel, summaries in _PANELS.items():
        for name, summary in summaries.items():
            shown: dict[str, Any] = {"name": name, "short_help": summary, "rich_help_panel": panel}
            if words is None or name in words:
                _add(app, shown)
            else:
                app.command(**shown)(lambda: None)
    return app


def _add(app: typer.Typer, shown: dict[str, Any]) -> None:
    from genkit.cli.command import command

    if kind := COMMANDS.get(shown["name"]):
        settings = {"ignore_unknown_options": kind.passes_on}
        app.command(cls=Command, context_settings=settings, **shown)(command(kind))
        return
    group = typer.Typer(cls=Group, no_args_is_help=True, help=shown["short_help"])
    for name, _, verb in (name.partition(" ") for name in COMMANDS):
        if name == shown["name"]:
            group.command(verb, cls=Command)(command(COMMANDS[f"{name} {verb}"]))
    app.add_typer(group, **shown)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"genkit {__version__}")
        raise typer.Exit


def genkit(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Generative vision that checks its own results. Add `-m mini` to try it with no download."""


def _command_in(arguments: list[str]) -> list[str]:
    """No option before it takes a value."""
    return [word for word in arguments if not word.startswith("-")][:1]


def _leave(status: list[int]) -> None:
    """Python would spend a second and a half freeing torch and diffusers as it exits.

    `gc.freeze` saves that too, but triton then prints its frozen objects as leaks.
    """
    if status:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(status[0])


def main() -> None:
    status: list[int] = []
    atexit.register(_leave, status)  # first, so that the libraries' own handlers run before it
    # `kill` and a closed terminal should clean up as Ctrl-C does, unless nohup said to ignore it.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    prefer_huge_pages()
    gc.set_threshold(100_000)  # importing torch and diffusers makes millions of lasting objects
    # The shell's completion passes its words in the environment.
    completes = "_GENKIT_COMPLETE" in os.environ
    try:
        make_app(None if completes else _command_in(sys.argv[1:]))(prog_name="genkit")
    except SystemExit as stop:
        if isinstance(stop.code, int):
            status.append(stop.code)
        raise
