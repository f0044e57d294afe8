"""What every command shares: groups of options, and one way to fail."""

import errno
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

import typer

from genkit.cli import console
from genkit.cli.console import Report, StdoutError
from genkit.runtime import cache
from genkit.runtime.errors import GenkitError, misencoded
from genkit.runtime.memory import is_out_of_memory
from genkit.runtime.output import Target

INTERRUPTED = 130
PARSE_ONLY = object()

# A command may be a generator. It yields once, between its checks and its work, the places that
# it will write; a batch stops it there to check every job before it runs any.
Work = Iterator[Iterable[Target]]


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


def _arguments(function: Callable[..., Any], values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: group.build(**_arguments(group.build, values))
        if (group := _group_of(parameter))
        else values[name]
        for name, parameter in inspect.signature(function).parameters.items()
    }


@dataclass(frozen=True)
class Invocation:
    """A command with its options parsed."""

    function: Callable[..., Work | None]
    values: dict[str, Any]
    name: str = ""

    def named(self, name: str) -> "Invocation":
        return replace(self, name=name)

    def with_flags(self, **flags: bool) -> "Invocation":
        return replace(self, values=self.values | {n: True for n, on in flags.items() if on})

    def check(self) -> list[Target]:
        """All that can be known before any work, and where the output will go."""
        arguments = _arguments(self.function, self.values)
        if not inspect.isgeneratorfunction(self.function):
            return []
        return list(next(self.function(**arguments)))

    def run(self) -> None:
        for _ in self.function(**_arguments(self.function, self.values)) or ():
            pass


def command(function: Callable[..., Work | None]) -> Callable[..., Invocation | None]:
    """The function as typer should see it. It must take the `Reporting` group."""

    @functools.wraps(function)
    def run(context: typer.Context, **values: Any) -> Invocation | None:
        invocation = Invocation(function, values | {"context": context})
        if context.obj is PARSE_ONLY:
            return invocation
        debug = values["debug"] or context.find_root().params.get("debug", False)
        try:
            with Report(values["as_json"], values["quiet"], debug).running(), cache.scope():
                invocation.run()
            return None
        except KeyboardInterrupt:
            console.error("Interrupted. Nothing was left half-written.")
            raise typer.Exit(INTERRUPTED) from None
        except StdoutError as failure:
            if not isinstance(failure.__cause__, BrokenPipeError):  # as `| head` leaves it
                console.error(str(failure))
            raise typer.Exit(1) from None
        except Exception as failure:
            if debug or isinstance(failure, typer.Exit):
                raise
            console.error(explain(failure))
            raise typer.Exit(failure.exit_code if isinstance(failure, GenkitError) else 1) from None

    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [context, *(one for one in _options(function) if one.name != "context")]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def explain(failure: Exception) -> str:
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
    return f"Unexpected {type(failure).__name__}: {failure}. Run again with --debug to see where."
