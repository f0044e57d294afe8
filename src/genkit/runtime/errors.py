"""The two ways a job goes wrong. A message names the cause and the next step."""

import math
import sys


class GenkitError(Exception):
    """The job was sound but failed."""

    exit_code = 1


class InputError(GenkitError):
    """The job cannot be done as it was asked."""

    exit_code = 2


def require_range(option: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not (math.isfinite(value) and low <= value <= high):
        raise InputError(f"{option} must be between {low:g} and {high:g}, not {value:g}.")


def require_text(option: str, text: str) -> None:
    """Refuse the stand-ins that Python puts in an argument for bytes that were not text."""
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(misencoded(option))


def misencoded(what: str) -> str:
    if (encoding := sys.getfilesystemencoding()) == "utf-8":
        return f"{what} is not valid UTF-8. Check the encoding of your shell, script or file name."
    return (
        f"{what} has characters that this locale's encoding, {encoding}, lacks. "
        "Set LC_ALL=C.UTF-8 or PYTHONUTF8=1."
    )
