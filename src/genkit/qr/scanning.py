"""What a picture says, and in how many camera-like views it says it."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from PIL import Image

from genkit.qr import decoders
from genkit.qr.camera import SHOTS

AS_SAVED = "as saved"
AIM = 1.6  # someone who scans a small code on a large picture frames this many times its size
_LARGEST = 2400  # pixels that a decoder is given as the file
_THUMBNAIL = 290


@dataclass(frozen=True)
class Scan:
    payload: str | None
    tries: dict[tuple[str, str], bool]  # by view and decoder: whether it gave the payload
    others: list[str]  # what other codes in the picture say

    @property
    def score(self) -> float:
        return sum(self.tries.values()) / len(self.tries)

    @property
    def as_saved(self) -> list[bool]:
        """Whether each decoder reads the file's own pixels."""
        return [read for (view, _), read in self.tries.items() if view == AS_SAVED]

    @property
    def misses(self) -> list[str]:
        return [f"{view}/{decoder}" for (view, decoder), read in self.tries.items() if not read]


def scan(
    picture: Image.Image,
    expected: str | None = None,
    code_box: tuple[float, float, float, float] | None = None,
) -> Scan:
    """The payload is `expected` if any view gives it, and else the text that most views give."""
    grey = picture.convert("L")
    whole = _at_most(grey, _LARGEST)
    first = {name: decode(whole) for name, decode in decoders.available().items()}
    found = sorted((r for reads in first.values() for r in reads), key=lambda r: r.text != expected)
    if code_box is None and found:
        x0, y0, x1, y1 = (edge * grey.width / whole.width for edge in found[0].box)
        code_box = x0, y0, x1, y1
    aimed = _at_most(_aim(grey, code_box) if code_box else grey, _LARGEST // 2)

    def look(view: str) -> dict[tuple[str, str], list[decoders.Read]]:
        shot = SHOTS.get(view)
        seen = shot.take(aimed, list(SHOTS).index(view)) if shot else _at_most(aimed, _THUMBNAIL)
        return {(view, name): decode(seen) for name, decode in decoders.available().items()}

    reads = {(AS_SAVED, name): some for name, some in first.items()}
    with ThreadPoolExecutor(4) as pool:
        for more in pool.map(look, ["thumbnail", *SHOTS]):
            reads |= more
    texts = Counter(read.text for some in reads.values() for read in some)
    payload = expected if expected in texts else max(texts, key=texts.__getitem__, default=None)
    tries = {key: any(read.text == payload for read in some) for key, some in reads.items()}
    return Scan(payload, tries, sorted({read.text for read in found} - {payload}))


def _at_most(grey: Image.Image, side: int) -> Image.Image:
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
