"""Reads a prompt into the subjects that get boxes, and where it says that they are."""

import re
from dataclasses import dataclass, replace

from genkit.dualopt import english
from genkit.dualopt.planners import lexicon, relations
from genkit.dualopt.planners.nouns import NounPhrase, Sentence
from genkit.dualopt.planners.relations import Link, Mention, Relation, Side

_ABSTRACT = re.compile(r".{3,}(ness|ism|ity|ence|ance|tion|ment)$")
_NOT_DESCRIPTION = re.compile(r'"[^"]*"|“[^”]*”|\s--\w.*')  # lettering, and other tools' options


@dataclass(frozen=True)
class Subject:
    phrase: str  # one of them, as in "a red apple"
    head: str  # "apple"
    count: int
    noun: NounPhrase


@dataclass(frozen=True)
class ParsedScene:
    subjects: list[Subject]
    relations: list[Link]
    sides: dict[int, Side]


def read(text: str) -> ParsedScene:
    sentence = Sentence(_NOT_DESCRIPTION.sub(" ; ", text))
    things: list[Subject] = []
    scenery: list[Subject] = []
    for noun in sentence.nouns():
        head = english.singular(sentence[noun.head])
        count = 1 + sentence.is_plural(noun.head) if noun.count is None else noun.count
        subject = Subject(sentence.one_of(noun), head, count, noun)
        if count and _is_a_thing(sentence, subject) and not _is_a_tag(sentence, noun, things):
            # Something "between two dogs" has one on each side.
            flanks = count == 2 and sentence[noun.first - 1] == "between"
            found = [replace(subject, count=1)] * 2 if flanks else [subject]
            (scenery if _is_scenery(sentence, subject) else things).extend(found)
    if not things and len(scenery) > 1:  # "a yellow sky and a blue ocean"
        things = scenery
    subjects, mentions = _distinct(sentence, things)
    return ParsedScene(
        subjects, relations.links(sentence, mentions), relations.sides(sentence, mentions)
    )


def _distinct(sentence: Sentence, things: list[Subject]) -> tuple[list[Subject], list[Mention]]:
    """After "a black cat", "the cat" is the same one."""
    subjects: list[Subject] = []
    mentions = []
    for thing in things:
        name = " " + thing.phrase.split(" ", 1)[-1]
        known = [
            i for i, s in enumerate(subjects) if s.phrase.endswith(name) and s.noun != thing.noun
        ]
        if not (known and sentence[thing.noun.first] == "the"):
            known = [len(subjects)]
            subjects.append(thing)
        mentions.append(Mention(known[-1], thing.noun, thing.head))
    return subjects, mentions


def _is_scenery(sentence: Sentence, subject: Subject) -> bool:
    noun = subject.noun
    beside = (
        sentence.between(max(noun.first - 3, 0), noun.first),
        sentence.between(noun.end, noun.end + 5),
    )
    is_placed = {Relation.LEFT, Relation.RIGHT} & {*map(relations.relation_in, beside)}
    if (noun.count or 0) > 1 or is_placed:
        return False
    # Whatever things are "in the", it is their setting, unless it is known to hold things.
    is_setting = sentence.between(max(noun.first - 1, 0), noun.start) in ("in the", "at the")
    return subject.head in lexicon.SCENES or (is_setting and subject.head not in lexicon.CONTAINERS)


def _is_a_thing(sentence: Sentence, subject: Subject) -> bool:
    noun, head = subject.noun, subject.head
    countable = noun.count is not None or sentence.is_plural(noun.head) or head in lexicon.NOUNS
    return not (
        (head in lexicon.INTANGIBLE and (noun.count or 0) < 2)
        or (head in lexicon.MEDIA and sentence[noun.end] == "of")
        or (not countable and _ABSTRACT.match(head))
        or (sentence.is_adjective(noun.head) and head not in lexicon.NOUNS)
        or sentence[noun.first - 1] in ("no", "without", "like", "as", "during")
        or sentence.between(max(noun.first - 2, 0), noun.first) in ("style of", "inspired by")
        or (sentence[noun.first] in ("its", "his", "her") and head in lexicon.BODY)
    )


def _is_a_tag(sentence: Sentence, noun: NounPhrase, earlier: list[Subject]) -> bool:
    """After a subject, words with no determiner are a style or an artist, unless they are listed
    as "a cat, dog and hen" or "cat, dog, hen" are."""
    before = sentence[noun.first - 1]
    if (
        not earlier
        or noun.first < noun.start
        or before not in (",", ".", "by", "on", "in", "for", "at")
    ):
        return False
    ends_in_and = re.match(r"(, \w+ )*(, )?and\b", sentence.between(noun.end, len(sentence)))
    all_bare = earlier[0].noun.first == earlier[0].noun.start
    return not (all_bare and before in (",", "on", "in")) and not (before == "," and ends_in_and)
