"""Searches version, level, mask and rotation for the symbols that a picture already resembles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from genkit.qr import steering, structure, symbol
from genkit.qr.grid import Grid, local_mean
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import Strength
from genkit.qr.structure import LARGEST_VERSION, Floats, Level, Role
from genkit.qr.symbol import Symbol

# Fewer modules leave little to steer; more are hard to read from afar.
_USUAL_VERSIONS = (4, 5)
_PRICE_OF_A_VERSION = 1.7
_MARKER_COST = 0.12  # of a module under a marker, which hides the picture whatever its colour
_SEARCHES_TURNS_UP_TO = 15  # beyond this version, finders cover little and steering is slow


@dataclass(frozen=True)
class Candidate:
    symbol: Symbol
    grid: Grid
    cost: float


def versions_for(payload: str, settings: CodeSettings) -> list[int]:
    smallest = symbol.smallest_version(payload, settings.level or Level.L, settings.version)
    if settings.version:
        return [settings.version]
    first = max(smallest, 2 if settings.standard_padding else _USUAL_VERSIONS[0])
    return list(range(first, min(max(first + 1, _USUAL_VERSIONS[1]), LARGEST_VERSION) + 1))


def wishes(grey: Floats, grid: Grid) -> Floats:
    """How much better dark is than light at each module.

    Scanners compare with the neighbourhood, but a flat area is safest in its own colour.
    """
    threshold = 0.6 * local_mean(grid.sample(grey), 10) + 0.4 * 0.5
    return threshold - grid.sample(grey, blur=0.2)


def search(
    payload: str,
    grey: Floats,
    salient: Floats,
    grid_for: Callable[[int], Grid],
    versions: Iterable[int],
    settings: CodeSettings,
) -> list[Candidate]:
    """The best mask for each version, level and rotation, cheapest first."""
    found = []
    fixed = steering.ALL_FIXED if settings.standard_padding else None
    budget = Strength.at(settings.robustness).budget
    for version in versions:
        grid = grid_for(structure.side_of(version))
        weight = grid.sample(salient)
        wish = wishes(grey, grid) * weight
        message = symbol.message_bits(payload, version)
        for level in [settings.level] if settings.level else Level:
            if len(message) > structure.data_capacity(version, level):
                continue
            for turns in _turns(version, settings.rotation):
                masked = steering.candidates(message, version, level, turns, wish, fixed)
                best = min(masked, key=lambda each: steering.mismatch(each, wish))
                cost = _cost(best, wish, weight, budget) * _PRICE_OF_A_VERSION**version
                found.append(Candidate(best, grid, cost))
    return sorted(found, key=lambda candidate: candidate.cost)


def _turns(version: int, rotation: int | None) -> Iterable[int]:
    if rotation is not None:
        return [-rotation // 90 % 4]
    return range(4 if version <= _SEARCHES_TURNS_UP_TO else 1)


def _cost(candidate: Symbol, wish: Floats, weight: Floats, budget: float) -> float:
    """The mismatch for each module, less what error correction can forgive."""
    against = abs(wish) * (candidate.dark != (wish > 0))
    forgiven = 0.0
    for block in candidate.blocks:
        by_codeword = against.ravel()[block.modules].reshape(-1, 8).sum(axis=1)
        # Half: the projection spends the rest on doubtful modules.
        forgiven += np.sort(by_codeword)[::-1][: int(budget * block.correctable / 2)].sum()
    covered = (
        _MARKER_COST * (weight**2)[np.isin(candidate.roles, (Role.FINDER, Role.ALIGNMENT))].sum()
    )
    return float(against.sum() - forgiven + covered) / candidate.side**2
