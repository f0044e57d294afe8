"""Keeping what was loaded from one job to the next."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Loaded = TypeVar("Loaded")

_shelves: ContextVar[dict[str, list[tuple[object, Any]]] | None] = ContextVar("kept", default=None)


@contextmanager
def loaded_once() -> Iterator[None]:
    """Inside, `kept` remembers. An inner use shares the outer one's shelves."""
    outer = _shelves.get()
    token = _shelves.set({} if outer is None else outer)
    try:
        yield
    finally:
        _shelves.reset(token)


def kept(kind: str, identity: object, load: Callable[[], Loaded], room: int = 1) -> Loaded:
    """What has this identity among the last `room` of its kind. The oldest goes before a load."""
    shelves = _shelves.get()
    shelf = [] if shelves is None else shelves.setdefault(kind, [])
    if all(identity != known for known, _ in shelf):
        if len(shelf) == room:
            del shelf[0]
            if room == 1:  # a model: networks hold cycles, and there may be no room for two
                gc.collect()
        shelf.append((identity, load()))
    loaded: Loaded = next(thing for known, thing in shelf if known == identity)
    return loaded


def forget(kind: str) -> None:
    (_shelves.get() or {}).pop(kind, None)
