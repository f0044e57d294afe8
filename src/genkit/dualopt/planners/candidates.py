"""A prompt's nouns, each with its kind and the words around it."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto

from genkit.dualopt import english
from genkit.dualopt.planners import dictionary, lexicon, positions
from genkit.dualopt.planners.description import BREAK
from genkit.dualopt.planners.dictionary import BEINGS, Kind
from genkit.dualopt.planners.mentions import words_between
from genkit.dualopt.planners.nouns import NounPhrase, Sentence

_STOPS = (",", ";", ".", ":", "!", "?", "/", BREAK)
LISTING = ("and", "or", ",", ", and", "&")
_FROM_OUTSIDE = re.compile(
    r"\b(outside|past|front of|behind|beside|next to|near|towards?|opposite|(left|right) of)"
    r"( it| him| her| them)?( ,)?( is| stands)?$"
)


class Rank(IntEnum):
    """How surely a noun is a subject, the surest first."""

    MAIN = auto()  # a person or an animal, or whatever is counted or placed
    OBJECT = auto()
    TAG = auto()  # an object that a tag names: a subject only if nothing above is
    DETAIL = auto()  # a part, a material or a place: a subject only in a sentence about those
    VAGUE = auto()
    NONE = auto()


@dataclass(frozen=True)
class Candidate:
    noun: NounPhrase
    head: str  # "apple"
    kind: Kind
    count: int
    before: str  # the words since the last noun
    after: str  # the words up to the next
    is_tag: bool  # its clause has no determiner
    is_coloured: bool
    is_located: bool  # the words after it say where in the picture it is
    sentence: int
    section: int  # how many BREAKs come before it
    rank: Rank = Rank.NONE
    is_excluded: bool = False  # denied, or only a likeness

    @property
    def is_bare(self) -> bool:
        return self.noun.first == self.noun.start

    @property
    def next_word(self) -> str:
        return self.after.partition(" ")[0]

    @property
    def opens_clause(self) -> bool:
        return self.noun.first == 0 or self.before.endswith(_STOPS)


def find_candidates(sentence: Sentence) -> list[Candidate]:
    nouns = list(sentence.nouns())
    clauses, sentences, sections = [0], [0], [0]
    for position in range(len(sentence)):
        word = sentence[position]
        clauses.append(clauses[-1] + (word in _STOPS))
        is_decimal = word == "." and sentence[position + 1][:1].isdigit()
        sentences.append(sentences[-1] + (word in (".", "!", "?") and not is_decimal))
        sections.append(sections[-1] + (word == BREAK))
    prose = {clauses[noun.first] for noun in nouns if noun.first < noun.start}
    # "… alley. Neon signs reflect in puddles."
    prose |= {
        clauses[noun.first]
        for noun in nouns
        if prose and sentence[noun.first - 1] == "." and sentence[noun.end].isalpha()
    }
    gaps = words_between(sentence, nouns)
    found, found_being = [], False
    for noun, before, after in zip(nouns, gaps, gaps[1:], strict=False):
        head, kind = english.singular(sentence[noun.head]), _kind(sentence, noun)
        count = noun.count
        if count is None:  # "wolves" are two, while "books" share a box
            count = 1 + (sentence.is_plural(noun.head) and kind in BEINGS | {Kind.WORN})
        if kind is Kind.PART and not found_being and (owner := _owner(sentence, noun)):
            kind, count = owner, 1
        if head in lexicon.VENUES and noun.count and _FROM_OUTSIDE.search(before[-40:]):
            kind = Kind.BUILDING
        found_being |= kind in BEINGS
        is_located = positions.says_where(sentence.between(noun.end, noun.end + 6))
        is_coloured = any(sentence[i] in lexicon.COLOURS for i in range(noun.start, noun.head))
        is_tag, where = (
            clauses[noun.first] not in prose,
            (sentences[noun.first], sections[noun.first]),
        )
        found.append(
            Candidate(
                noun, head, kind, count, before, after, is_tag, is_coloured, is_located, *where
            )
        )
    return found


def _kind(sentence: Sentence, noun: NounPhrase) -> Kind:
    """The dictionary's kind, unless the phrase shows another."""
    head, kind = english.singular(sentence[noun.head]), sentence.kind(noun.head)
    words, following = range(noun.start, noun.head + 1), sentence[noun.end]
    if head in lexicon.CROWDS and (following != "of" or sentence[noun.end + 1] in english.NUMBERS):
        return Kind.PERSON
    if noun.end > noun.head + 1 and head in lexicon.PORTIONS:
        return Kind.THING
    if noun.count is None and head in lexicon.SCENERY and sentence.is_plural(noun.head):
        return Kind.PLACE
    if noun.count is None and head in lexicon.ABOUT_THE_PICTURE:
        return Kind.ABSTRACT
    if noun.count is None and sentence[noun.head] == "glass":
        return Kind.STUFF
    if len(words) > 1 and sentence.is_capitalised(noun.head) and kind not in BEINGS:
        is_model = sentence[noun.start].isdecimal()  # "a 1967 Ford"
        # "Taylor Swift singing", but not "Eiffel Tower standing".
        is_someone = noun.first == noun.start and all(map(sentence.is_capitalised, words))
        has_title = sentence.kind(noun.start) is Kind.PERSON  # "Captain America"
        is_someone &= has_title or kind not in (Kind.BUILDING, Kind.LARGE, Kind.PLACE)
        is_someone &= head not in lexicon.KINDS["abstract"] | lexicon.MEDIA
        is_someone &= (
            has_title or following.endswith("ing") or sentence.kind(noun.start) is Kind.NAME
        )
        if (is_model and noun.count) or is_someone:
            return Kind.NAME
    return kind


def _owner(sentence: Sentence, noun: NounPhrase) -> Kind | None:
    """Whose it is, in "a woman's face"."""
    words = sentence.between(noun.start, noun.head).split()
    kinds = [dictionary.look_up(word[:-2]).kind for word in words if word.endswith(("'s", "’s"))]
    return next((kind for kind in kinds if kind in BEINGS and noun.first < noun.start), None)
