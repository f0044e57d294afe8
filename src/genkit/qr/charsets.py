"""The text of a payload that does not declare its character set."""

import re
from contextlib import suppress

# What is tried after UTF-8, and the bytes that are likely in it and in no other legacy set.
_LIKELY = {
    "shift_jis": rb"(?:[\0-\x7f]|[\x81-\x98][\x40-\xfc])*",  # kana and common kanji
    "latin-1": rb"(?:[\0-\x7f]|[\xa0-\xff]{1,2}(?![\xa0-\xff]))*",  # accents among ASCII
}


def is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def undeclared_text(data: bytes) -> str:
    """UTF-8, or one of ISO 18004's own two sets. Bytes of any other set are shown as escapes."""
    if is_utf8(data):
        return data.decode()
    for charset, likely in _LIKELY.items():
        if re.fullmatch(likely, data):
            with suppress(UnicodeDecodeError):
                return data.decode(charset)
    return data.decode("ascii", "backslashreplace")
