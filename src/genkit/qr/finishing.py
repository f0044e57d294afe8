"""Projects a picture harder and harder until real decoders read it well. No code leaves unread."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image

from genkit.qr import decoders
from genkit.qr.grid import Grid
from genkit.qr.projection import project
from genkit.qr.scanning import Scan, scan
from genkit.qr.search import Candidate
from genkit.qr.strength import STRONGEST, Strength, required_score
from genkit.qr.structure import Floats
from genkit.qr.symbol import Symbol
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError

_RISES = (0, 0.03, 0.08, 0.16, 0.28, 0.45, 0.7, 1.0, STRONGEST)
_SYMBOLS_TRIED = 4  # decoders fail on accidents of one symbol, so another is the cheapest cure
_FINE_STEPS_UP_TO = 15  # version; beyond it a try takes many seconds
_PATIENCE = 0.15  # how far to rise for every decoder to read the file itself
_SAFE = 0.8


@dataclass(frozen=True)
class Finished:
    image: Image.Image
    candidate: Candidate
    scan: Scan

    def describe(self) -> dict[str, Any]:
        return {
            "symbol": self.candidate.symbol.describe(),
            "code_box": [round(edge, 2) for edge in self.candidate.grid.box],
            "score": round(self.scan.score, 3),
            "decoders": list(decoders.available()),
        }


def finish(
    picture: Image.Image,
    payload: str,
    candidates: Sequence[Candidate],
    salient: Floats,
    robustness: float,
    head_start: float = 0,
) -> Finished:
    """`head_start` begins that much gentler, for a picture that is nearly a code already."""
    gentler = [-head_start * share for share in (1, 0.75, 0.5, 0.25) if head_start]
    rises = _RISES if candidates[0].symbol.version <= _FINE_STEPS_UP_TO else _RISES[::4]
    levels = dict.fromkeys(min(max(robustness + r, 0), STRONGEST) for r in (*gentler, *rises))
    tried: list[Finished] = []
    required = required_score(robustness)
    with progress.task("Projecting", len(levels)) as advance:
        for level, candidate in zip(levels, itertools.cycle(candidates[:_SYMBOLS_TRIED])):
            grid, symbol = candidate.grid, candidate.symbol
            image = project(picture, grid, symbol, salient, Strength.at(level))
            result = Finished(image, candidate, scan(image, payload, grid.box))
            if not tried and result.scan.score < required:
                # A long payload is too fine for some views even in black and white.
                required *= scan(_plain(picture, grid, symbol), payload, grid.box).score
            tried.append(result)
            unanimous = all(result.scan.as_saved) or level >= robustness + _PATIENCE
            if _scans(result, payload) and result.scan.score >= required and unanimous:
                break
            advance(1)
    readable = [result for result in tried if _scans(result, payload)]
    if not readable:
        raise GenkitError(
            "The code did not scan, so nothing was saved. Try a larger --size or a shorter --url."
        )
    best = max(readable, key=lambda result: (result.scan.score, all(result.scan.as_saved)))
    _advise(best.scan, robustness)
    return best


def _scans(result: Finished, payload: str) -> bool:
    return result.scan.payload == payload and any(result.scan.as_saved)


def _plain(picture: Image.Image, grid: Grid, symbol: Symbol) -> Image.Image:
    x0, y0, x1, y1 = map(round, grid.box)
    page = Image.new("L", picture.size, 255)
    page.paste(
        symbol.render(4, border=0).resize((x1 - x0, y1 - y0), Image.Resampling.BOX), (x0, y0)
    )
    return page


def _advise(result: Scan, robustness: float) -> None:
    if "zbar" not in decoders.available():
        progress.notice(decoders.ZBAR_MISSING)
    if result.score < _SAFE:
        too_gentle = required_score(robustness) < _SAFE
        cure = (
            "Raise --robustness"
            if too_gentle
            else "Use fewer modules (less text, a lower --version)"
        )
        progress.notice(
            f"The code reads in only {result.score:.0%} of the camera-like tries. {cure}, "
            "or print it large and test it."
        )
