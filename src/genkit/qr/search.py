"""Searches version, level, mask and rotation for the symbols that a picture already resembles."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PIL import Image

from genkit.qr import steering, structure, symbol
from genkit.qr.costs import Costs
from genkit.qr.grid import Grid
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import Strength
from genkit.qr.structure import LARGEST_VERSION, Floats, Level
from genkit.qr.symbol import Symbol

# Fewer modules leave little to steer; more are hard to read from afar.
_USUAL_VERSIONS = (4, 5)
_PRICE_OF_A_VERSION = 1.15
_SEARCHES_TURNS_UP_TO = 15  # beyond this version, finders cover little and steering is slow


@dataclass(frozen=True)
class Candidate:
    symbol: Symbol
    grid: Grid
    cost: float
    correction: float = 0  # the share of error correction that what is kept may use up


def versions_for(payload: str, settings: CodeSettings, protects: bool = False) -> list[int]:
    """A code that `protects` an area may need one more, for its error correction."""
    smallest = symbol.smallest_version(payload, settings.level or Level.L, settings.version)
    if settings.version:
        return [settings.version]
    first = max(smallest, 2 if settings.standard_padding else _USUAL_VERSIONS[0])
    last = max(first + 1, _USUAL_VERSIONS[1]) + protects
    return list(range(first, min(last, LARGEST_VERSION) + 1))


def search(
    payload: str,
    picture: Image.Image,
    salient: Floats,
    grid_for: Callable[[int], Grid],
    versions: Iterable[int],
    settings: CodeSettings,
    keep: Image.Image | None = None,
) -> list[Candidate]:
    """The best mask for each version, level and rotation, cheapest first."""
    found = []
    fixed = steering.ALL_FIXED if settings.standard_padding else None
    strength = Strength.at(settings.robustness)
    for version in versions:
        grid = grid_for(structure.side_of(version))
        costs = Costs.of(picture, grid, salient, keep)
        wish, message = costs.wishes(settings.crisp), symbol.message_bits(payload, version)
        for level in [settings.level] if settings.level else Level:
            if len(message) > structure.data_capacity(version, level):
                continue
            for turns in _turns(version, settings):
                masked = steering.candidates(message, version, level, turns, wish, fixed)
                best = min(masked, key=lambda each: steering.mismatch(each, wish))
                cost = costs.total(best, strength) * _PRICE_OF_A_VERSION**version
                found.append(Candidate(best, grid, cost, costs.correction_needed(best)))
    return sorted(found, key=lambda candidate: candidate.cost)


def _turns(version: int, settings: CodeSettings) -> Iterable[int]:
    if settings.rotation is not None or version > _SEARCHES_TURNS_UP_TO:
        return [settings.turns]
    return range(4)
