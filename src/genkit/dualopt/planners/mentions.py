"""A sentence as its subjects, and the words between them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from genkit.dualopt.planners.description import BREAK
from genkit.dualopt.planners.dictionary import Kind
from genkit.dualopt.planners.nouns import NounPhrase, Sentence

CLAUSE_END = re.compile(rf"[,.;{BREAK}]|\b(?:and|while|as|but)\b")
REACH = 80  # characters next to a noun that can say where it is


@dataclass(frozen=True)
class Mention:
    """A subject, named for the first time or again."""

    subject: int
    noun: NounPhrase
    head: str
    kind: Kind
    is_owned: bool = False  # "his nets"
    flanks: bool = False  # one of two that stand on either side of something


def words_between(sentence: Sentence, nouns: Sequence[NounPhrase]) -> list[str]:
    """The words before each noun, and after the last."""
    starts = [0, *(noun.end for noun in nouns)]
    ends = [*(noun.first for noun in nouns), len(sentence)]
    return [sentence.between(start, end) for start, end in zip(starts, ends, strict=True)]
