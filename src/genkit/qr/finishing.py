"""Projects a picture harder and harder until real decoders read it well. No code leaves unread."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from genkit.qr import decoders
from genkit.qr.artwork import Artwork, Mark
from genkit.qr.grid import Grid
from genkit.qr.projection import project
from genkit.qr.scanning import Scan, scan
from genkit.qr.search import Candidate
from genkit.qr.settings import CodeSettings
from genkit.qr.strength import STRONGEST, Strength, required_score
from genkit.qr.structure import Floats
from genkit.qr.symbol import Symbol
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError

_RISES: tuple[float, ...] = (0, 0.03, 0.08, 0.16, 0.28, 0.45, 0.7, 1.0, STRONGEST)
_SYMBOLS_TRIED = 4  # decoders fail on accidents of one symbol, so another is the cheapest cure
_FINE_STEPS_UP_TO = 15  # version; beyond it a try takes many seconds
_FEW_RISES, _BEST_WHEN_DENSE = (0, 0.28), (1.0, 1.2)  # stronger dots than these run together
_PATIENCE = 0.15  # how far to rise for every decoder to read the file itself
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
    head_start: float = 0,
    keep: Image.Image | None = None,
    as_saved: Callable[[Artwork], Image.Image] = Artwork.flattened,
) -> Finished:
    """`head_start` begins that much gentler, for a picture that is nearly a code already.

    `keep` is a mode 1 picture, set where nothing may change. `as_saved` gives the pixels that a
    viewer would show for the saved file, which are what is scanned.
    """
    robustness = settings.robustness
    levels = _levels(robustness, head_start, candidates[0].symbol.version)
    best: Finished | None = None
    required = required_score(robustness)
    least = min(required, _SAFE)
    with progress.task("Projecting", len(levels)) as advance:
        tries = zip(levels, itertools.cycle(candidates[:_SYMBOLS_TRIED]))
        for index, (level, candidate) in enumerate(tries):
            grid, symbol = candidate.grid, candidate.symbol
            image = project(picture, grid, symbol, salient, Strength.at(level))
            artwork = _squares(picture, grid, symbol) if settings.crisp else Artwork(image)
            seen = scan(as_saved(artwork), payload, grid)
            if not index and seen.score < required:
                # A decoder may miss a view of a dense symbol even in black and white.
                plain = scan(_plain(picture, grid, symbol), payload, grid)
                required = max(required * plain.score, least)
            reads = seen.payload == payload and any(seen.as_saved)
            if reads and (not best or _rank(seen) > _rank(best.scan)):
                best = Finished(artwork, candidate, seen)
            del image  # it may be hundreds of megabytes
            unanimous = all(seen.as_saved) or level >= robustness + _PATIENCE
            if reads and seen.score >= required and unanimous:
                break
            advance(1)
    if not best or best.scan.score < least:
        how = (
            f"read in only {best.scan.score:.0%} of the camera-like tries and needs {least:.0%}"
            if best
            else "did not scan"
        )
        raise GenkitError(
            f"The code {how}, so nothing was saved. Give it more pixels (--size, or a larger "
            "picture to repair) or a shorter --url."
        )
    _advise(best.scan)
    return best


def _squares(picture: Image.Image, grid: Grid, symbol: Symbol) -> Artwork:
    marks = []
    for row, line in enumerate(symbol.dark):
        for column, dark in enumerate(line):
            x, y = grid.x + (column + 0.5) * grid.width, grid.y + (row + 0.5) * grid.height
            size = grid.width * (0.7 if symbol.roles[row, column] == 0 else 1)
            marks.append(Mark(x, y, size, size, size / 8, (0, 0, 0) if dark else (255, 255, 255)))
    return Artwork(picture, tuple(marks))


def _levels(robustness: float, head_start: float, version: int) -> list[float]:
    """The strengths to try, in turn."""
    gentler = [-head_start * share for share in (1, 0.75, 0.5, 0.25) if head_start]
    rises = _RISES
    if version > _FINE_STEPS_UP_TO:
        rises = (*_FEW_RISES, *(level - robustness for level in _BEST_WHEN_DENSE))
    return sorted({min(max(robustness + rise, 0), STRONGEST) for rise in (*gentler, *rises)})


def _rank(result: Scan) -> tuple[float, bool]:
    return result.score, all(result.as_saved)


def _plain(picture: Image.Image, grid: Grid, symbol: Symbol) -> Image.Image:
    x0, y0, x1, y1 = map(round, grid.box)
    page = Image.new("L", picture.size, 255)
    page.paste(
        symbol.render(4, border=0).resize((x1 - x0, y1 - y0), Image.Resampling.BOX), (x0, y0)
    )
    return page


def _advise(result: Scan) -> None:
    if "zbar" not in decoders.available():
        progress.notice(decoders.ZBAR_MISSING)
    if result.zoom > 1:
        progress.notice(f"The code is dense. {result.size_needed()}")
    if result.score < _SAFE:
        progress.notice(
            f"The code reads in only {result.score:.0%} of the camera-like tries. "
            "Raise --robustness, or print it large and test it."
        )
