"""Lengths on paper."""

import re

from genkit.runtime.errors import InputError

MM_PER_INCH = 25.4
_MILLIMETRES = {"mm": 1, "cm": 10, "in": MM_PER_INCH}
_AMOUNT = re.compile(r"\s*([0-9]*\.?[0-9]+)\s*(mm|cm|in)?\s*", re.IGNORECASE | re.ASCII)


def parse_width(text: str) -> float:
    """In millimetres."""
    found = _AMOUNT.fullmatch(text)
    if not found or not found[2]:
        raise InputError(f"--width takes mm, cm or in, such as 25mm or 3.5in, not '{text}'.")
    return float(found[1]) * _MILLIMETRES[found[2].lower()]


def parse_margin(text: str) -> tuple[float | None, float | None]:
    """In modules, or else in millimetres."""
    found = _AMOUNT.fullmatch(text)
    if not found:
        raise InputError(f"--margin takes modules or a length, such as 4 or 3mm, not '{text}'.")
    return (None, parse_width(text)) if found[2] else (float(found[1]), None)
