"""Where a prompt says that its subjects are: on the picture, and from each other."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from genkit.dualopt.planners import lexicon
from genkit.dualopt.planners.nouns import NounPhrase, Sentence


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


Link = tuple[int, Relation, int]
Side = tuple[int, int]  # -1, 0 or 1 across, then down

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
_OF_THE_LAST = re.compile(r"^(.*?) ?\b(?:it|him|them|(?:its|his|her|their) (\w+)|her)\b")
_SIDE = re.compile(
    r"(?:^(?=left|right)|\b(?:on|at|in|to) the (?:far )?)"
    r"(?P<side>(?:(?:top|upper|bottom|lower)[ -])?(?:left|right)|top|bottom|middle|cent(?:er|re))"
    r"(?:[ -]hand| side| corner)*(?: of the (?:picture|image|frame|photo))?"
    r"(?=$| [,.;:]| (?:and|is|are|there|while|with|sits?|stands?)\b)"
)
_CLAUSE_END = re.compile(r"[,.;]|\b(and|while)\b")


@dataclass(frozen=True)
class Mention:
    """A subject, named for the first time or again."""

    subject: int
    noun: NounPhrase
    head: str


def relation_in(words: str) -> Relation | None:
    return next((r for r, pattern in _RELATIONS.items() if re.search(pattern, words)), None)


def _gaps(sentence: Sentence, mentions: list[Mention]) -> list[str]:
    """The words before each mention, and after the last."""
    starts = [0, *(mention.noun.end for mention in mentions)]
    ends = [*(mention.noun.first for mention in mentions), len(sentence)]
    return [sentence.between(start, end) for start, end in zip(starts, ends, strict=True)]


def sides(sentence: Sentence, mentions: list[Mention]) -> dict[int, Side]:
    """A place belongs to the subject before it in its clause, or else to the one after it."""
    found = {}
    for after, gap in enumerate(_gaps(sentence, mentions)):
        for place in _SIDE.finditer(gap):
            follows = after > 0 and not _CLAUSE_END.search(gap[: place.start()])
            if (owner := after - follows) < len(mentions):
                said = place["side"]
                down = bool(re.match("bottom|lower", said)) - bool(re.match("top|upper", said))
                found[mentions[owner].subject] = ("right" in said) - ("left" in said), down
    return found


def links(sentence: Sentence, mentions: list[Mention]) -> list[Link]:
    gaps = [_SIDE.sub("", gap).strip() for gap in _gaps(sentence, mentions)]
    found: list[Link] = []
    # "To the left of a dog is a cat."
    if len(mentions) > 1 and (opening := relation_in(gaps[0])):
        found.append((mentions[1].subject, opening, mentions[0].subject))
    listed: list[int] = []  # the subjects of "a cat, a dog and a hen"
    for index, mention in enumerate(mentions[1:], 1):
        last, this, gap = mentions[index - 1].subject, mention.subject, gaps[index]
        listed.append(last)
        worn = mention.head in lexicon.WORN_AT
        wearer = next((a for a, r, b in found if r is Relation.WEARS and b == last), None)
        if back := _pointing_back(gaps[index + 1]):
            found.append((this, back, last))
        elif gap.endswith("between") and index + 1 < len(mentions):
            found += [
                (last, Relation.RIGHT, this),
                (last, Relation.LEFT, mentions[index + 1].subject),
            ]
        elif worn and (gap in ("with", "in") or (wearer is not None and gap in ("and", ","))):
            found.append((last if wearer is None else wearer, Relation.WEARS, this))
        elif not _OF_THE_LAST.match(gap) and (relation := relation_in(gap)):
            subjects = (
                listed if relation is Relation.INSIDE else [last if wearer is None else wearer]
            )
            found += [(subject, relation, this) for subject in subjects]
        if gap not in ("and", ",", ", and"):
            listed = []
    return [link for link in found if link[0] != link[2]]


def _pointing_back(gap: str) -> Relation | None:
    """The relation in "… with a dog under it" and "… with a dog on its left"."""
    found = _OF_THE_LAST.match(gap)
    if not found or _CLAUSE_END.search(found[1]):
        return None
    return relation_in(f"{found[2]} of" if found[2] in ("left", "right") else found[1])
