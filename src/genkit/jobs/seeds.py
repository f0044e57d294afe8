"""One picture a seed: their names are checked first, and one bad seed does not lose the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from genkit.jobs.report import Report
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.seeds import parse_seeds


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
    asked: str | None,
    inputs: Iterable[Path] = (),
    suffix: str = ".png",
) -> dict[int, Target]:
    resumed, seeds = _resumed.get(), parse_seeds(asked)
    seeds = seeds if resumed.instead_of_random is None else [resumed.instead_of_random]
    return {
        seed: destination.file(
            f"{slug(name)}-{seed}{suffix}", inputs, str(seed) if seeds[1:] else None
        )
        for seed in seeds
        if seed not in resumed.finished
    }


def for_each_seed(
    targets: dict[int, Target], report: Report, make: Callable[[int, Target], object]
) -> None:
    for seed, target in targets.items():
        try:
            with _resumed.get().drawing(seed):
                make(seed, target)
        except GenkitError as failure:
            if isinstance(failure, InputError) or len(targets) == 1:
                raise
            report.fail(GenkitError(f"Seed {seed}: {failure}"))
