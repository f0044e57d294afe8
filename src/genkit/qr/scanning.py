"""What a picture says, and in how many camera-like views it says it."""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from genkit.qr import decoders
from genkit.qr.camera import SHOTS, zoom_for
from genkit.qr.charsets import is_utf8
from genkit.qr.decoder_models import COMMON, STRICT
from genkit.qr.grid import Grid
from genkit.qr.page import LEAST_MODULE_MM
from genkit.qr.structure import LARGEST_VERSION, Level, data_capacity, side_of

AS_SAVED = "as saved"
AIM = 1.6  # someone who scans a small code on a large picture frames this many times its size
_LARGEST = 2400  # pixels that a decoder is given as the file
_THUMBNAIL = 290


@dataclass(frozen=True)
class Scan:
    payload: str | None
    tries: dict[tuple[str, str], bool]  # by view and decoder: whether it gave the payload
    others: list[str]  # what other codes in the picture say
    data: bytes | None  # the payload as it is stored
    declared: bool  # whether the symbol names a character set other than UTF-8
    side: int | None  # in modules

    @property
    def score(self) -> float:
        """Of the decoders that most scanners are like."""
        return fmean(read for (_, name), read in self.tries.items() if name not in STRICT)

    @property
    def strict_score(self) -> float | None:
        """Of the decoders that need nearly a plain code, if they were tried."""
        reads = [read for (_, name), read in self.tries.items() if name in STRICT]
        return fmean(reads) if reads else None

    @property
    def as_saved(self) -> list[bool]:
        """Whether each common decoder reads the file's own pixels."""
        own = {name: read for (view, name), read in self.tries.items() if view == AS_SAVED}
        return [read for name, read in own.items() if name not in STRICT]

    @property
    def misses(self) -> list[str]:
        return [f"{view}/{decoder}" for (view, decoder), read in self.tries.items() if not read]

    @property
    def charset_unknown(self) -> bool:
        return self.data is not None and not self.declared and not is_utf8(self.data)

    @property
    def zoom(self) -> float:
        return zoom_for(self.side or 0)

    @property
    def print_mm(self) -> int | None:
        """The least width at which to print the symbol."""
        return math.ceil(self.side * LEAST_MODULE_MM) if self.side else None

    def describe(self) -> dict[str, Any]:
        return {
            "score": round(self.score, 3),
            "strict_score": None if self.strict_score is None else round(self.strict_score, 3),
            "zoom": round(self.zoom, 2),
            "print_mm": self.print_mm,
            "decoders": list(dict.fromkeys(name for _, name in self.tries)),
        }

    def size_needed(self) -> str:
        return (
            f"It has {self.side} modules a side, so it was judged at {self.zoom:.1f} times a "
            f"short code's size. Print it at least {self.print_mm} mm wide."
        )


def scan(
    picture: Image.Image,
    expected: str | None = None,
    grid: Grid | None = None,
    strict: bool = False,
) -> Scan:
    """The payload is `expected` if any view gives it, and else the text that most views give."""
    grey = picture.convert("L")
    whole = _at_most(grey, _LARGEST)
    models = COMMON | STRICT if strict else COMMON

    def decoded(seen: Image.Image) -> dict[str, list[decoders.Read]]:
        real = {name: decode(seen) for name, decode in decoders.available().items()}
        levels = np.asarray(seen)
        return real | {name: model(levels, real["zxing"]) for name, model in models.items()}

    first = decoded(whole)
    found = sorted((r for reads in first.values() for r in reads), key=lambda r: r.text != expected)
    if whole.size != grey.size and found:  # block thresholds depend on the very pixels
        first["blocks"] = COMMON["blocks"](np.asarray(grey), [])
    code_box, side = (grid.box, grid.side) if grid else (None, None)
    if not grid and found:
        x0, y0, x1, y1 = (edge * grey.width / whole.width for edge in found[0].box)
        code_box, side = (x0, y0, x1, y1), found[0].side or _least_side(found[0].data)
    zoom = zoom_for(side or 0)
    aimed = _at_most(_aim(grey, code_box) if code_box else grey, zoom * _LARGEST / 2)

    def look(view: str) -> dict[tuple[str, str], list[decoders.Read]]:
        if view in SHOTS:
            seen = SHOTS[view].take(aimed, list(SHOTS).index(view), zoom)
        else:
            seen = _at_most(aimed, zoom * _THUMBNAIL)
        return {(view, name): some for name, some in decoded(seen).items()}

    reads = {(AS_SAVED, name): some for name, some in first.items()}
    with ThreadPoolExecutor(4) as pool:
        for more in pool.map(look, ["thumbnail", *SHOTS]):
            reads |= more
    every = [read for some in reads.values() for read in some]
    # The same bytes are the same payload, though only one decoder may know their character set.
    text_of = {r.data: r.text for r in sorted(every, key=lambda r: r.declared is not None)}
    texts = Counter(text_of[read.data] for read in every)
    payload = expected if expected in texts else max(texts, key=texts.__getitem__, default=None)
    tries = {key: any(text_of[r.data] == payload for r in some) for key, some in reads.items()}
    others = sorted({text_of[read.data] for read in found} - {payload})
    own = [read for read in every if text_of[read.data] == payload]
    best = max(own, key=lambda read: read.side is not None, default=None)  # zxing's, if any
    declared = any(read.declared is not None for read in own)
    return Scan(payload, tries, others, best.data if best else None, declared, side)


def _least_side(data: bytes) -> int:
    """For a decoder that does not tell the version."""
    sizes = range(1, LARGEST_VERSION + 1)
    fitting = (v for v in sizes if data_capacity(v, Level.L) >= 8 * len(data))
    return side_of(next(fitting, LARGEST_VERSION))


def _at_most(grey: Image.Image, side: float) -> Image.Image:
    smaller = grey.copy()
    smaller.thumbnail((side, side), Image.Resampling.BOX)
    return smaller


def _aim(grey: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
    def span(low: float, high: float, limit: int) -> Iterator[int]:
        length = min(max(AIM * (high - low), 1), limit)
        start = min(max((low + high - length) / 2, 0), limit - length)
        yield from (round(start), round(start + length))

    (x0, x1), (y0, y1) = span(box[0], box[2], grey.width), span(box[1], box[3], grey.height)
    return grey.crop((x0, y0, x1, y1))
