"""Searches version, level, mask and rotation for the symbols that a picture already resembles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from genkit.qr import steering, structure, symbol
from genkit.qr.colour import Colours
from genkit.qr.costs import given_up, module_costs
from genkit.qr.grid import Grid
from genkit.qr.lattice import Lattice
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import Strength
from genkit.qr.structure import LARGEST_VERSION, Floats, Level, Role
from genkit.qr.symbol import Symbol
from genkit.qr.tune import T

# Fewer modules leave little to steer; more are hard to read from afar.
_USUAL_VERSIONS = (4, 5)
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


def search(
    payload: str,
    picture: Image.Image,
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
        lattice = Lattice.around(grid_for(structure.side_of(version)), picture.size)
        weight = lattice.resample(Image.fromarray(salient)) ** T("sal", 1)
        costs = module_costs(Colours(lattice.resample(picture)), weight, lattice)
        wish, weight = costs[0] - costs[1], lattice.inner_means(weight)
        message = symbol.message_bits(payload, version)
        for level in [settings.level] if settings.level else Level:
            if len(message) > structure.data_capacity(version, level):
                continue
            for turns in _turns(version, settings.rotation):
                masked = steering.candidates(message, version, level, turns, wish, fixed)
                cost, best = min(
                    ((_cost(one, costs, weight, budget), one) for one in masked),
                    key=lambda pair: pair[0],
                )
                found.append(Candidate(best, lattice.grid, cost * T("price", 1.1) ** version))
    return sorted(found, key=lambda candidate: candidate.cost)


def _turns(version: int, rotation: int | None) -> Iterable[int]:
    if rotation is not None:
        return [-rotation // 90 % 4]
    return range(4 if version <= _SEARCHES_TURNS_UP_TO else 1)


def _cost(candidate: Symbol, costs: Floats, weight: Floats, budget: float) -> float:
    """For each module, less what error correction forgives. A marker hides all that it covers."""
    own = np.where(candidate.dark, costs[1], costs[0])
    covered = np.isin(candidate.roles, (Role.FINDER, Role.ALIGNMENT))
    own = np.where(covered, T("mc", 0.6) * weight + 0.5 * own, own)
    return float(own[~given_up(candidate, own, budget)].sum()) / candidate.side**2
