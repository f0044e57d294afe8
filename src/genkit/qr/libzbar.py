"""zbar through pyzbar's bindings. Importing this fails where the system has no libzbar.

`pyzbar.decode` lets zbar guess a character set, which garbles UTF-8, and raises on a
structured-append code.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, c_void_p, cast, string_at
from typing import Any

from PIL import Image
from pyzbar import wrapper as zbar

_QR, _EVERY_KIND = zbar.ZBarSymbol.QRCODE, zbar.ZBarSymbol.NONE
_CFG_BINARY = 4  # newer than pyzbar's table
_Y800 = int.from_bytes(b"Y800", "little")
_first_component = zbar.zbar_function(
    "zbar_symbol_first_component", POINTER(zbar.zbar_symbol), POINTER(zbar.zbar_symbol)
)


def decode(grey: Image.Image) -> list[tuple[bytes, list[tuple[int, int]]]]:
    """Each symbol's bytes and corners. Text that declares a character set may come as UTF-8."""
    pixels = grey.tobytes()
    with ExitStack() as stack:
        scanner, image = zbar.zbar_image_scanner_create(), zbar.zbar_image_create()
        stack.callback(zbar.zbar_image_scanner_destroy, scanner)
        stack.callback(zbar.zbar_image_destroy, image)
        zbar.zbar_image_scanner_set_config(scanner, _EVERY_KIND, zbar.ZBarConfig.CFG_ENABLE, 0)
        zbar.zbar_image_scanner_set_config(scanner, _QR, zbar.ZBarConfig.CFG_ENABLE, 1)
        zbar.zbar_image_scanner_set_config(scanner, _QR, _CFG_BINARY, 1)
        zbar.zbar_image_set_format(image, _Y800)
        zbar.zbar_image_set_size(image, *grey.size)
        zbar.zbar_image_set_data(image, cast(pixels, c_void_p), len(pixels), None)  # type: ignore[arg-type]
        zbar.zbar_scan_image(scanner, image)
        return [
            (data, _corners(symbol))
            for result in _chain(zbar.zbar_image_first_symbol(image))
            for symbol, data in _parts(result)
            if symbol.contents.type == _QR  # and not the placeholder of a part that is missing
        ]


def _chain(symbol: Any) -> Iterator[Any]:
    while symbol:
        yield symbol
        symbol = zbar.zbar_symbol_next(symbol)


def _parts(result: Any) -> list[tuple[Any, bytes]]:
    """zbar joins the parts of a structured-append code, with a NUL for each gap and at the end.
    It gives each part's length one short, as if a NUL followed them all."""
    parts = [
        (part, _data(part, 1).removeprefix(b"\0").removesuffix(b"\0"))
        for part in _chain(_first_component(result))
    ]
    return parts or [(result, _data(result))]


def _data(symbol: Any, more: int = 0) -> bytes:
    length = zbar.zbar_symbol_get_data_length(symbol)
    return string_at(zbar.zbar_symbol_get_data(symbol), length + more)


def _corners(symbol: Any) -> list[tuple[int, int]]:
    return [
        (zbar.zbar_symbol_get_loc_x(symbol, index), zbar.zbar_symbol_get_loc_y(symbol, index))
        for index in range(zbar.zbar_symbol_get_loc_size(symbol))
    ]
