"""One picture a seed: their names are checked first, and one bad seed does not lose the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import typer

from genkit.cli import console
from genkit.cli.console import Report
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.recipe import Picture


@dataclass(frozen=True)
class Resumption:
    """What a batch tells a job of its seeds."""

    finished: Collection[int] = ()
    instead_of_random: int | None = None
    drawing: Callable[[int], AbstractContextManager[object]] = nullcontext  # around each seed


_AFRESH = Resumption()
_resumed: ContextVar[Resumption] = ContextVar("resumed", default=_AFRESH)


@contextmanager
def resuming(resumption: Resumption) -> Iterator[None]:
    token = _resumed.set(resumption)
    try:
        yield
    finally:
        _resumed.reset(token)


def claim(
    destination: Destination,
    name: str,
    seeds: list[int],
    inputs: Iterable[Path] = (),
    suffix: str = ".png",
) -> dict[int, Target]:
    resumed = _resumed.get()
    seeds = seeds if resumed.instead_of_random is None else [resumed.instead_of_random]
    return {
        seed: destination.file(
            f"{slug(name)}-{seed}{suffix}", inputs, str(seed) if seeds[1:] else None
        )
        for seed in seeds
        if seed not in resumed.finished
    }


def save(picture: Picture, target: Target, report: Report) -> Path:
    path = target.write(picture.save)
    report.saved(path, **picture.recipe)
    return path


def for_each_seed(targets: dict[int, Target], make: Callable[[int, Target], object]) -> None:
    failed = False
    for seed, target in targets.items():
        try:
            with _resumed.get().drawing(seed):
                make(seed, target)
        except GenkitError as failure:
            if isinstance(failure, InputError) or len(targets) == 1:
                raise
            console.error(f"Seed {seed}: {failure}")
            failed = True
    if failed:
        raise typer.Exit(1)
