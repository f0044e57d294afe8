"""The real decoders: zxing-cpp, and zbar where the system has it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import zxingcpp
from PIL import Image

ZBAR_MISSING = (
    "libzbar is not installed, so only zxing-cpp checked the code. For a second opinion, "
    "install it: `apt install libzbar0` or `brew install zbar`."
)


@dataclass(frozen=True)
class Read:
    text: str
    box: tuple[int, int, int, int]


Decoder = Callable[[Image.Image], list[Read]]


def zxing(grey: Image.Image) -> list[Read]:
    reads = []
    for found in zxingcpp.read_barcodes(
        grey, zxingcpp.BarcodeFormat.QRCode, text_mode=zxingcpp.TextMode.Plain
    ):
        at = found.position
        corners = (at.top_left, at.top_right, at.bottom_left, at.bottom_right)
        xs, ys = [corner.x for corner in corners], [corner.y for corner in corners]
        reads.append(Read(found.text, (min(xs), min(ys), max(xs), max(ys))))
    return reads


def zbar(grey: Image.Image) -> list[Read]:
    from pyzbar import pyzbar

    return [
        Read(found.data.decode(errors="replace"), (x, y, x + width, y + height))
        for found in pyzbar.decode(grey, [pyzbar.ZBarSymbol.QRCODE])
        for x, y, width, height in [found.rect]
    ]


@cache
def available() -> dict[str, Decoder]:
    try:
        from pyzbar import pyzbar  # noqa: F401
    except (ImportError, OSError):
        return {"zxing": zxing}
    return {"zxing": zxing, "zbar": zbar}
