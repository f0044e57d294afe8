"""What every command shares: groups of options, and one way to fail."""

import errno
import functools
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import typer

from genkit.cli import console
from genkit.cli.console import Report
from genkit.runtime.device import is_out_of_memory
from genkit.runtime.errors import GenkitError

INTERRUPTED = 130


@dataclass(frozen=True)
class Group:
    """In `Annotated[Settings, Group(build)]`: take `build`'s options, and pass on its result."""

    build: Callable[..., Any]


def _group_of(parameter: inspect.Parameter) -> Group | None:
    return next((mark for mark in get_args(parameter.annotation) if isinstance(mark, Group)), None)


def _options(function: Callable[..., Any]) -> list[inspect.Parameter]:
    options = []
    for parameter in inspect.signature(function).parameters.values():
        group = _group_of(parameter)
        options += (
            _options(group.build) if group else [parameter.replace(kind=parameter.KEYWORD_ONLY)]
        )
    return options


def _call(function: Callable[..., Any], values: dict[str, Any]) -> Any:
    return function(
        **{
            name: _call(group.build, values) if (group := _group_of(parameter)) else values[name]
            for name, parameter in inspect.signature(function).parameters.items()
        }
    )


def command(function: Callable[..., None]) -> Callable[..., None]:
    """The function as typer should see it. It must take the `Reporting` group."""

    @functools.wraps(function)
    def run(context: typer.Context, **values: Any) -> None:
        debug = values["debug"] or context.find_root().params.get("debug", False)
        try:
            with Report(values["as_json"], values["quiet"], debug).running():
                _call(function, values)
        except KeyboardInterrupt:
            console.error("Interrupted. Nothing was left half-written.")
            raise typer.Exit(INTERRUPTED) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(1) from None
        except Exception as failure:
            if debug or isinstance(failure, typer.Exit):
                raise
            console.error(_explain(failure))
            raise typer.Exit(failure.exit_code if isinstance(failure, GenkitError) else 1) from None

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [context, *_options(function)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _explain(failure: Exception) -> str:
    if isinstance(failure, GenkitError):
        return str(failure)
    if is_out_of_memory(failure):
        return "Out of memory. Try --low-memory or a smaller --size."
    if isinstance(failure, OSError) and failure.strerror:
        full = failure.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Make room, or choose another disk with -o." if full else ""
        return f"{failure.strerror}{f': {failure.filename}' if failure.filename else ''}.{advice}"
    return f"Unexpected {type(failure).__name__}: {failure}. Run again with --debug to see where."
