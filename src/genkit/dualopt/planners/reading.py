"""Reads a prompt into the subjects that get boxes and the relations between them."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from genkit.dualopt import english
from genkit.dualopt.planners import lexicon
from genkit.dualopt.planners.nouns import Noun, Sentence


class Relation(Enum):
    """What the first subject is to the second."""

    LEFT = auto()
    RIGHT = auto()
    ABOVE = auto()
    BELOW = auto()
    ON = auto()
    BESIDE = auto()
    INSIDE = auto()
    HOLDS = auto()
    WEARS = auto()


# Tried in order on the words between two subjects.
_RELATIONS = {
    Relation.LEFT: r"\bleft([ -]hand| side)* (of|to|from)\b",
    Relation.RIGHT: r"\bright([ -]hand| side)* (of|to|from)\b",
    Relation.BELOW: r"\b(bottom of|below|under|underneath|beneath)\b",
    Relation.ABOVE: r"\b(above|over)\b",
    Relation.BESIDE: r"\b(next to|beside|near|side of|alongside|behind|front of|by|against)\b",
    Relation.ON: r"\b(top of|edge of|atop|riding|rides|upon|onto|on)$",
    Relation.HOLDS: r"\b(hold(s|ing)?|held|carr(ying|ies)|eat(s|ing)|read(s|ing))$",
    Relation.WEARS: r"\b(wear(s|ing)|wore)$",
    Relation.INSIDE: r"\b(in|inside|inside of|within)$",
}
_SIDES = {
    "left": Relation.LEFT,
    "right": Relation.RIGHT,
    "top": Relation.ABOVE,
    "bottom": Relation.BELOW,
}
_OWN_SIDE = re.compile(r"\b(?:on|at|to) the (left|right|top|bottom)\b(?!([ -]hand| side)* of)")
_ABSTRACT = re.compile(r".{3,}(ness|ism|ity|ence|ance|tion|ment)$")


@dataclass(frozen=True)
class Subject:
    phrase: str  # one of them, as in "a red apple"
    head: str  # "apple"
    count: int
    noun: Noun


@dataclass(frozen=True)
class Reading:
    subjects: list[Subject]
    relations: list[tuple[int, Relation, int]]


def read(text: str) -> Reading:
    sentence = Sentence(text)
    subjects: list[Subject] = []
    scenery: list[Subject] = []
    for noun in sentence.nouns():
        head = english.singular(sentence[noun.head])
        count = 1 + sentence.is_plural(noun.head) if noun.count is None else noun.count
        subject = Subject(sentence.one_of(noun), head, count, noun)
        if count and _is_a_thing(sentence, subject, subjects):
            (scenery if _is_scenery(sentence, subject) else subjects).append(subject)
    if not subjects and len(scenery) > 1:  # "a yellow sky and a blue ocean"
        subjects = scenery
    return Reading(subjects, _relations(sentence, subjects) if len(subjects) > 1 else [])


def _is_scenery(sentence: Sentence, subject: Subject) -> bool:
    noun = subject.noun
    around = sentence.between(max(noun.first - 4, 0), noun.end + 5)
    if (noun.count or 0) > 1 or _relation(around) in (Relation.LEFT, Relation.RIGHT):
        return False
    # Whatever things are "in the", it is their setting, unless it is known to hold things.
    is_setting = sentence.between(max(noun.first - 1, 0), noun.start) in ("in the", "at the")
    return subject.head in lexicon.SCENES or (is_setting and subject.head not in lexicon.CONTAINERS)


def _is_a_thing(sentence: Sentence, subject: Subject, earlier: list[Subject]) -> bool:
    noun, head = subject.noun, subject.head
    before, after = sentence[noun.first - 1], sentence[noun.end]
    name = " " + subject.phrase.split(" ", 1)[-1]
    countable = noun.count is not None or sentence.is_plural(noun.head) or head in lexicon.NOUNS
    if (
        (head in lexicon.INTANGIBLE and (noun.count or 0) < 2)
        or (head in lexicon.MEDIA and after == "of")
        or (not countable and _ABSTRACT.match(head))
        or (sentence.is_adjective(noun.head) and head not in lexicon.NOUNS)
        or before in ("no", "without", "like", "as", "during")
        # "The cat" after "a cat" is the same cat.
        or (sentence[noun.first] == "the" and any(s.phrase.endswith(name) for s in earlier))
    ):
        return False
    # After a subject, a word with no determiner is a style tag or an artist, unless in a list.
    is_bare = noun.first == noun.start and before in (",", ".", "by", "on", "in", "for", "at")
    in_a_list = before == "," and re.match(
        r"(, \w+ )*(, )?and\b", sentence.between(noun.end, len(sentence))
    )
    return not (earlier and is_bare and not in_a_list)


def _relation(words: str) -> Relation | None:
    return next((r for r, pattern in _RELATIONS.items() if re.search(pattern, words)), None)


def _relations(sentence: Sentence, subjects: list[Subject]) -> list[tuple[int, Relation, int]]:
    relations = []
    # "To the left of a dog is a cat."
    if opening := _relation(sentence.between(0, subjects[0].noun.first)):
        relations.append((1, opening, 0))
    for index, subject in enumerate(subjects):
        is_last = index + 1 == len(subjects)
        other = index - 1 if is_last else index + 1
        words = sentence.between(
            subject.noun.end, len(sentence) if is_last else subjects[other].noun.first
        )
        if side := _OWN_SIDE.search(words):
            relations.append((index, _SIDES[side[1]], other))
        elif is_last:
            break
        elif words in ("with", "in") and subjects[other].head in lexicon.WORN_AT:
            relations.append((index, Relation.WEARS, other))
        elif relation := _relation(words):
            relations.append((index, relation, other))
    return relations
