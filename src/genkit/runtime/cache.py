"""The one cache of loaded models, kept from one job to the next."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Loaded = TypeVar("Loaded")
Entries = dict[str, list[tuple[object, Any]]]  # by kind: keys and what they loaded, oldest first

_entries: ContextVar[Entries | None] = ContextVar("cache", default=None)


@contextmanager
def scope(entries: Entries | None = None) -> Iterator[None]:
    """Inside, `get_or_load` remembers, in `entries` if they are to outlast it.

    An inner scope shares the outer one's entries.
    """
    token = _entries.set(next(one for one in (_entries.get(), entries, {}) if one is not None))
    try:
        yield
    finally:
        _entries.reset(token)


def get_or_load(kind: str, key: object, load: Callable[[], Loaded], room: int = 1) -> Loaded:
    """What has this key among the last `room` of its kind. The oldest goes before a load."""
    entries = _entries.get()
    own = [] if entries is None else entries.setdefault(kind, [])
    if all(key != known for known, _ in own):
        if len(own) == room:
            del own[0]
            if room == 1:  # a model: networks hold cycles, and there may be no room for two
                gc.collect()
        own.append((key, load()))
    loaded: Loaded = next(thing for known, thing in own if known == key)
    return loaded


def clear(kind: str) -> None:
    (_entries.get() or {}).pop(kind, None)
