"""Projects a picture harder and harder until decoders read it well. No code leaves unread."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from genkit.qr import decoders
from genkit.qr.artwork import Artwork
from genkit.qr.costs import Costs
from genkit.qr.grid import Grid
from genkit.qr.projection import project
from genkit.qr.scanning import Scan, scan
from genkit.qr.search import Candidate
from genkit.qr.settings import CodeSettings
from genkit.qr.shapes import shaped
from genkit.qr.strength import STRONGEST, Strength, required_score
from genkit.qr.structure import Floats
from genkit.qr.symbol import Symbol
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError, InputError

_RISES: tuple[float, ...] = (0, 0.06, 0.15, 0.28, 0.5, 0.75, STRONGEST)
_SYMBOLS_TRIED = 3  # decoders fail on accidents of one symbol, so another is the cheapest cure
_DEARER = 1.15  # times the best one's cost, at most
_FINE_STEPS_UP_TO = 15  # version; beyond it a try takes many seconds
_FEW_RISES = (0, 0.28, 0.75)
_PATIENCE = 0.15  # how far to rise for the last few tries
_SAFE = 0.8


@dataclass(frozen=True)
class Finished:
    artwork: Artwork
    candidate: Candidate
    scan: Scan

    def describe(self) -> dict[str, Any]:
        return {
            "symbol": self.candidate.symbol.describe(),
            "code_box": [round(edge, 2) for edge in self.candidate.grid.box],
            **self.scan.describe(),
        }


def finish(
    picture: Image.Image,
    payload: str,
    candidates: Sequence[Candidate],
    salient: Floats,
    settings: CodeSettings,
    keep: Image.Image | None = None,
    as_saved: Callable[[Artwork], Image.Image] = Artwork.flattened,
) -> Finished:
    """`keep` is a mode 1 picture, set where nothing may change. `as_saved` gives the pixels that a
    viewer would show for the saved file, which are what is scanned."""
    robustness, first = settings.robustness, candidates[0]
    levels = _levels(robustness, first.symbol.version)
    near_best = [one for one in candidates if one.cost <= _DEARER * first.cost][:_SYMBOLS_TRIED]
    strict = Strength.at(robustness).framed
    best: Finished | None = None
    required = required_score(robustness)
    least = min(required, _SAFE)
    with progress.task("Projecting", len(levels)) as advance:
        for index, (level, candidate) in enumerate(zip(levels, itertools.cycle(near_best))):
            grid, symbol, strength = candidate.grid, candidate.symbol, Strength.at(level)
            costs = Costs.of(picture, grid, salient, keep)
            if keep and not index:
                _require_room(costs, symbol, keep)
            if settings.crisp:
                artwork = shaped(picture, costs, symbol, strength, settings, keep)
            else:
                artwork = Artwork(project(picture, costs, symbol, strength))
            if keep:
                artwork.picture.paste(picture, mask=keep)
            seen = scan(as_saved(artwork), payload, grid, strict)
            if not index and seen.score < required:
                # A decoder may miss a view of a dense symbol even in black and white.
                plain = scan(_plain(picture, grid, symbol), payload, grid)
                required = max(required * plain.score, least)
            reads = seen.payload == payload and any(seen.as_saved)
            if reads and (not best or _rank(seen) > _rank(best.scan)):
                best, best_strength = Finished(artwork, candidate, seen), strength
            del artwork  # it may be hundreds of megabytes
            patient = level < robustness + _PATIENCE
            if reads and seen.score >= required and (is_complete(seen) or not patient):
                break
            advance(1)
    if not best or best.scan.score < least:
        raise _too_large(keep, first.grid) if keep else _unreadable(best, least)
    _advise(best.scan)
    if best_strength.framed and not strict:
        progress.notice("To scan, the code needed a white frame and whole timing patterns.")
    return best


def is_complete(result: Scan) -> bool:
    """Whether the file itself reads everywhere, and the strict decoders, if tried, read it well."""
    return all(result.as_saved) and (result.strict_score is None or result.strict_score >= 0.9)


def _levels(robustness: float, version: int) -> list[float]:
    """The strengths to try, in turn."""
    rises = _RISES if version <= _FINE_STEPS_UP_TO else _FEW_RISES
    return sorted({min(robustness + rise, STRONGEST) for rise in rises})


def _rank(result: Scan) -> tuple[float, bool]:
    return result.score + (result.strict_score or 0) / 3, all(result.as_saved)


def _plain(picture: Image.Image, grid: Grid, symbol: Symbol) -> Image.Image:
    x0, y0, x1, y1 = map(round, grid.box)
    page = Image.new("L", picture.size, 255)
    page.paste(
        symbol.render(4, border=0).resize((x1 - x0, y1 - y0), Image.Resampling.BOX), (x0, y0)
    )
    return page


def _require_room(costs: Costs, symbol: Symbol, keep: Image.Image) -> None:
    if costs.covers_finder(symbol):
        raise InputError(
            "--keep covers a corner that the code needs for a finder pattern: it can spare only "
            "one. What is white in the mask is kept. Keep less, or move the code with --at."
        )
    if costs.correction_needed(symbol, at_least=True) > 1:
        raise _too_large(keep, costs.lattice.grid)


def _too_large(keep: Image.Image, grid: Grid) -> InputError:
    share = np.asarray(keep.crop(grid.box)).mean()
    return InputError(
        f"--keep is too large: it covers {share:.0%} of the code, and error correction cannot make "
        "up for that. What is white in the mask is kept. Keep less, or shorten --url."
    )


def _unreadable(best: Finished | None, least: float) -> GenkitError:
    how = (
        f"read in only {best.scan.score:.0%} of the camera-like tries and needs {least:.0%}"
        if best
        else "did not scan"
    )
    return GenkitError(
        f"The code {how}, so nothing was saved. Give it more pixels (--size, or a larger "
        "picture to repair) or a shorter --url."
    )


def _advise(result: Scan) -> None:
    if "zbar" not in decoders.available():
        progress.notice(decoders.ZBAR_MISSING)
    if result.score < _SAFE:
        progress.notice(
            f"The code reads in only {result.score:.0%} of the camera-like tries. "
            "Raise --robustness, or print it large and test it."
        )
