"""One picture a seed: their names are checked first, and one bad seed does not lose the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import typer

from genkit.cli import console
from genkit.cli.console import Report
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.recipe import Picture

_resumed: ContextVar[tuple[Collection[int], Callable[[int], None]]] = ContextVar(
    "resumed", default=((), lambda seed: None)
)


@contextmanager
def resuming(
    finished: Collection[int], mark: Callable[[int], None] = lambda seed: None
) -> Iterator[None]:
    """In a batch: skip the `finished` seeds, and `mark` each other one once it is saved."""
    token = _resumed.set((finished, mark))
    try:
        yield
    finally:
        _resumed.reset(token)


def claim(
    destination: Destination, name: str, seeds: list[int], inputs: Iterable[Path] = ()
) -> dict[int, Target]:
    return {
        seed: destination.file(f"{slug(name)}-{seed}.png", inputs, str(seed) if seeds[1:] else None)
        for seed in seeds
        if seed not in _resumed.get()[0]
    }


def save(picture: Picture, target: Target, report: Report) -> Path:
    path = target.write(picture.save)
    report.saved(path, **picture.recipe)
    return path


def for_each_seed(targets: dict[int, Target], make: Callable[[int, Target], object]) -> None:
    failed = False
    for seed, target in targets.items():
        try:
            make(seed, target)
            _resumed.get()[1](seed)
        except GenkitError as failure:
            if isinstance(failure, InputError) or len(targets) == 1:
                raise
            console.error(f"Seed {seed}: {failure}")
            failed = True
    if failed:
        raise typer.Exit(1)
