"""One picture a seed: their names are checked first, and one bad seed does not lose the rest."""

from collections.abc import Callable, Iterable
from pathlib import Path

import typer

from genkit.cli import console
from genkit.cli.console import Report
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.recipe import Picture


def claim(
    destination: Destination, name: str, seeds: list[int], inputs: Iterable[Path] = ()
) -> dict[int, Target]:
    return {
        seed: destination.file(f"{slug(name)}-{seed}.png", inputs, str(seed) if seeds[1:] else None)
        for seed in seeds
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
        except GenkitError as failure:
            if isinstance(failure, InputError) or len(targets) == 1:
                raise
            console.error(f"Seed {seed}: {failure}")
            failed = True
    if failed:
        raise typer.Exit(1)
