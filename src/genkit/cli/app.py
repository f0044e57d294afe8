"""The `genkit` command."""

import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from genkit import __version__
from genkit.cli import (
    annotate,
    batch,
    benchmark,
    diff,
    doctor,
    dualopt,
    evaluate,
    generate,
    inspect,
    layout,
    merge,
    pose,
    qrart,
    replay,
    scan,
    sweep,
    tryon,
)
from genkit.cli.command import Work, command
from genkit.runtime.memory import prefer_huge_pages

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_COMMANDS: dict[str, dict[str, Callable[..., Work | None]]] = {
    "Pictures": {
        "generate": generate.generate,
        "dualopt": dualopt.dualopt,
        "layout": layout.layout,
        "eval": evaluate.evaluate,
        "benchmark": benchmark.benchmark,
    },
    "QR codes": {"qrart": qrart.qrart, "scan": scan.scan},
    "People": {"annotate": annotate.annotate, "figures": annotate.figures},
    "Models": {
        "merge": merge.merge,
        "sweep": sweep.sweep,
        "diff": diff.diff,
        "convert": merge.convert,
        "inspect": inspect.inspect,
    },
    "Scripting": {"batch": batch.batch, "replay": replay.replay, "doctor": doctor.doctor},
}
for panel, commands in _COMMANDS.items():
    for name, function in commands.items():
        passes_on = {"ignore_unknown_options": name == "replay"}
        app.command(name, rich_help_panel=panel, context_settings=passes_on)(command(function))
for name, module, summary in (
    ("pose", pose, "Pose transfer: draw a person in another pose."),
    ("tryon", tryon, "Virtual try-on: dress a person in garments from other photos."),
):
    group = typer.Typer(no_args_is_help=True, help=summary)
    for verb, function in (("run", module.run), ("train", module.train), ("eval", module.evaluate)):
        group.command(verb)(command(function))
    app.add_typer(group, name=name, rich_help_panel="People")


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"genkit {__version__}")
        raise typer.Exit


@app.callback()
def genkit(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks.")] = False,
) -> None:
    """Generative vision that checks its own results. Add `-m mini` to try it with no download."""


def main() -> None:
    # `kill` and a closed terminal should clean up as Ctrl-C does, unless nohup said to ignore it.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    prefer_huge_pages()
    app(prog_name="genkit")
