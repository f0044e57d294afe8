"""Phrases with their boxes: from the command line or a file, and located in the prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from genkit.dualopt import english
from genkit.runtime import versioned_json
from genkit.runtime.errors import InputError, require_text

FORMAT_VERSION = 1
MAX_BOXES = 30  # GLIGEN was trained with this many slots
_MAX_BYTES = 1_000_000

Span = tuple[int, int]
BBox = tuple[float, float, float, float]


@dataclass(frozen=True)
class Box:
    """Edges are x0, y0, x1, y1, from 0 to 1, with the origin at the top left."""

    phrase: str
    box: BBox

    def __post_init__(self) -> None:
        require_text("A box's phrase", self.phrase)
        x0, y0, x1, y1 = self.box
        name = f"The box of '{self.phrase}' ({', '.join(f'{edge:g}' for edge in self.box)})"
        if not self.phrase.strip():
            raise InputError(f"{name} has no phrase. Name what it holds.")
        if max(self.box) > 2:
            raise InputError(f"{name} looks like pixels. Divide by the picture's size: 0 to 1.")
        if not all(0 <= edge <= 1 for edge in self.box):
            raise InputError(f"{name} leaves the picture. Its edges go from 0 to 1.")
        if x0 >= x1 or y0 >= y1:
            raise InputError(
                f"{name} is upside down, mirrored or empty. Give left, top, right, bottom "
                "(not width and height), with the origin at the top left."
            )

    @classmethod
    def parse(cls, text: str) -> "Box":
        """`a cat=0.05,0.3,0.48,0.9`."""
        phrase, _, edges = text.rpartition("=")
        try:
            x0, y0, x1, y1 = map(float, re.split(r"\s*[,;\s]\s*", edges.strip(" []()")))
        except ValueError:
            raise InputError(
                f"--box takes PHRASE=x0,y0,x1,y1, such as cat=0.05,0.3,0.48,0.9, not '{text}'."
            ) from None
        return cls(phrase.strip(), (x0, y0, x1, y1))


class _LayoutFile(BaseModel):
    version: int = FORMAT_VERSION
    boxes: list[Box]


def to_json(boxes: Sequence[Box]) -> dict[str, Any]:
    return _LayoutFile(boxes=list(boxes)).model_dump(mode="json")


def from_json(text: str | bytes, source: object) -> list[Box]:
    content = versioned_json.parse(text, source, "`layout --json` prints one.")
    stored = content if isinstance(content, dict) else {"boxes": content}
    advice = 'It should be {"boxes": [{"phrase": "a cat", "box": [x0, y0, x1, y1]}]}.'
    return versioned_json.validate(_LayoutFile, stored, source, "is not a layout", advice).boxes


def read_layout(path: Path) -> list[Box]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > _MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 MB for a layout.")
    return from_json(content, path)


def locate(boxes: Sequence[Box], text: str) -> list[Span]:
    """Where each box's phrase stands in the prompt, whatever its article, case or number.

    Boxes with the same phrase take its occurrences in turn, and share the last.
    """
    if not 1 <= len(boxes) <= MAX_BOXES:
        raise InputError(f"A layout has 1 to {MAX_BOXES} boxes, not {len(boxes)}.")
    taken: dict[int, Span] = {}
    # Longer phrases choose first, so that "cat" leaves the cat of "red cat" alone.
    for index in sorted(range(len(boxes)), key=lambda i: -len(_stems(boxes[i].phrase))):
        found = _occurrences(boxes[index].phrase, text)
        if not found:
            raise InputError(
                f"'{boxes[index].phrase}' is not in the prompt. "
                "A box's phrase must be words of the prompt, in their order."
            )
        free = [(a, b) for a, b in found if all(b <= c or d <= a for c, d in taken.values())]
        taken[index] = free[0] if free else found[-1]
    return [taken[index] for index in range(len(boxes))]


def _stem(word: str) -> str:
    return english.singular(re.sub(r"['’]s$", "", word))


def _stems(phrase: str) -> list[str]:
    found = [word[0].lower() for word in english.words(phrase)]
    counted = len(found) > 1 and (found[0] in english.ARTICLES or found[0] in english.NUMBERS)
    return [_stem(word) for word in found[counted:]]


def _occurrences(phrase: str, text: str) -> list[Span]:
    wanted, words = _stems(phrase), english.words(text)
    stems = [_stem(word[0]) for word in words]
    found = [
        (words[start].start(), words[start + len(wanted) - 1].end())
        for start in range(len(words) if wanted else 0)
        if stems[start : start + len(wanted)] == wanted
    ]
    if found or phrase.isascii():
        return found
    # Some scripts put no spaces between words.
    return [match.span() for match in re.finditer(re.escape(phrase), text)]
