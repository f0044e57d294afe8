"""Text files as people save them: UTF-8, with or without a BOM, with any line ending."""

from pathlib import Path
from typing import BinaryIO

from genkit.runtime.errors import InputError


def read_text(path: Path, max_megabytes: int) -> str:
    try:
        with path.open("rb") as file:
            return read_stream(file, path, max_megabytes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_stream(file: BinaryIO, name: object, max_megabytes: int) -> str:
    stored = file.read(max_megabytes * 10**6 + 1)
    if len(stored) > max_megabytes * 10**6:
        raise InputError(f"{name} is over the limit of {max_megabytes} MB.")
    try:
        return stored.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f'{name} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
