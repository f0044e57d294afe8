"""How a method tells of progress and of things worth knowing, without printing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float], AbstractContextManager[Advance]]

log = logging.getLogger("genkit")


@contextmanager
def _unseen(description: str, total: float) -> Iterator[Advance]:
    yield lambda amount: None


display: ContextVar[Display] = ContextVar("display", default=_unseen)


def task(description: str, total: float) -> AbstractContextManager[Advance]:
    """A piece of work of `total` units; call the result with each amount done."""
    return display.get()(description, total)


def notice(message: str) -> None:
    log.warning("%s", message)


@contextmanager
def unheard() -> Iterator[None]:
    """For notices about inputs that the user did not choose."""
    was, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was


def some(names: list[str], most: int = 4) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
