"""The real decoders: zxing-cpp, and zbar where the system has it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import zxingcpp
from PIL import Image

from genkit.qr.charsets import undeclared_text
from genkit.qr.structure import side_of

ZBAR_MISSING = (
    "libzbar is not installed, so only zxing-cpp checked the code. For a second opinion, "
    "install it: `apt install libzbar0` or `brew install zbar`."
)
_WITH_ECI = ("5D 51 32", "5D 51 34", "5D 51 36")  # the symbology identifiers ]Q2, ]Q4 and ]Q6


@dataclass(frozen=True)
class Read:
    data: bytes
    box: tuple[int, int, int, int]
    declared: str | None = None  # its text in the character set that the symbol names (ECI)
    side: int | None = None  # in modules, if the decoder tells
    corners: tuple[tuple[int, int], ...] = ()  # with `side`: the symbol's, clockwise from top left

    @property
    def text(self) -> str:
        return undeclared_text(self.data) if self.declared is None else self.declared


Decoder = Callable[[Image.Image], list[Read]]


def zxing(grey: Image.Image, **options: Any) -> list[Read]:
    read_as = partial(zxingcpp.read_barcodes, grey, zxingcpp.BarcodeFormat.QRCode, **options)
    reads = []
    for index, found in enumerate(read_as(text_mode=zxingcpp.TextMode.Plain)):
        # Only this mode tells a character set that was declared from one that zxing guessed.
        declares = (
            found.text.encode() != found.bytes
            and found.content_type != zxingcpp.ContentType.Binary
            and read_as(text_mode=zxingcpp.TextMode.HexECI)[index].text.startswith(_WITH_ECI)
        )
        at, version = found.position, found.extra.get("Version", "")
        points = (at.top_left, at.top_right, at.bottom_right, at.bottom_left)
        corners = tuple((point.x, point.y) for point in points)
        side = side_of(int(version)) if version.isdigit() else None  # Micro QR has M1 to M4
        declared = found.text if declares else None
        reads.append(Read(found.bytes, _box(corners), declared, side, corners))
    return reads


def zbar(grey: Image.Image) -> list[Read]:
    from genkit.qr import libzbar

    return [Read(data, _box(corners)) for data, corners in libzbar.decode(grey)]


def _box(corners: Iterable[tuple[int, int]]) -> tuple[int, int, int, int]:
    xs, ys = zip(*corners, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


@cache
def available() -> dict[str, Decoder]:
    try:
        from genkit.qr import libzbar  # noqa: F401
    except (ImportError, OSError):
        return {"zxing": zxing}
    return {"zxing": zxing, "zbar": zbar}
