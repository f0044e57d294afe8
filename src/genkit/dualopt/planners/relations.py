"""Where a prompt says that its subjects are from each other."""

import re
from enum import Enum, auto

from genkit.dualopt.planners import dictionary, lexicon
from genkit.dualopt.planners.description import BREAK
from genkit.dualopt.planners.dictionary import BEINGS, Kind
from genkit.dualopt.planners.mentions import CLAUSE_END, REACH, Mention
from genkit.dualopt.planners.positions import without_sides


class Relation(Enum):
    """What the first subject is to the second."""

    LEFT = auto()
    RIGHT = auto()
    ABOVE = auto()
    BELOW = auto()
    ON = auto()
    RIDES = auto()  # on it, and overlapping it
    BESIDE = auto()
    INSIDE = auto()
    HOLDS = auto()
    WEARS = auto()
    PERCHES = auto()  # on its shoulder


Link = tuple[int, Relation, int]

APART = (
    Relation.LEFT,
    Relation.RIGHT,
    Relation.ABOVE,
    Relation.BELOW,
    Relation.ON,
    Relation.BESIDE,
)
# Tried in order on the end of the words between two subjects.
_RELATIONS = {
    Relation.LEFT: r"left([ -]hand| side)* (of|to|from)",
    Relation.RIGHT: r"right([ -]hand| side)* (of|to|from)",
    Relation.BELOW: r"(bottom|foot|base|feet) of|below|under|underneath|beneath",
    Relation.ABOVE: r"above|over",
    Relation.BESIDE: r"next to|beside|near|side of|alongside|behind|front of|by|against|outside"
    r"|(lean|bend|hunch|stoop)\w* (over|on)",
    Relation.PERCHES: r"shoulder of",
    Relation.RIDES: r"(riding|rides?|rode|mounted)( on)?|astride|(sit\w*|sat|seated) (on|at)",
    Relation.ON: r"(top|edge|back) of|atop|upon|onto|on",
    Relation.HOLDS: r"(hold|offer|present|read|eat|drink|wield|clutch|brandish|lift"
    r"|gripp?|strumm?|sipp?|hugg?)"
    r"(s|ing)?( up)?|held|carr(ying|ies)|(cradl|rais|smok)(ing|es)",
    Relation.WEARS: r"wear(s|ing)?|wore",
    Relation.INSIDE: r"in|inside|(inside|lap|arms) of|within",
}
_RELATION = re.compile(
    r"\b(?:" + "|".join(f"(?P<{r.name}>{words})" for r, words in _RELATIONS.items()) + ")$"
)
_PRONOUN = re.compile(r"\b(?:it|him|them|(?:its|his|her|their) (?P<own>\w+)|her)\b")
_OWN = {"left": Relation.LEFT, "right": Relation.RIGHT, "feet": Relation.BESIDE}
_OWN |= {"side": Relation.BESIDE, "shoulder": Relation.PERCHES}
_OWN |= dict.fromkeys(("lap", "arms", "hands", "hand"), Relation.INSIDE)
_SENTENCE_END = re.compile(rf"[.;{BREAK}]|\bwhile\b")
_LISTING = ("and", ",", ", and")
_SHARED = (Relation.INSIDE, Relation.ON, Relation.RIDES, Relation.BELOW)  # by all of a list


def relation_in(words: str) -> Relation | None:
    """The relation that these words end with."""
    found = _RELATION.search(words[-REACH:])
    return Relation[found.lastgroup] if found and found.lastgroup else None


def links(between: list[str], mentions: list[Mention]) -> list[Link]:
    if not mentions:
        return []
    linker = _Linker([without_sides(gap) for gap in between], mentions)
    for index in range(len(mentions)):
        linker.read(index)
    # What is next to a jar on a table is on the table.
    things = {mention.subject for mention in mentions if mention.kind is Kind.THING}
    surfaces = {mention.subject for mention in mentions if mention.head in lexicon.SURFACES}
    supports = {a: b for a, r, b in linker.found if r is Relation.ON and b in surfaces}
    beside = [(a, b) for a, r, b in linker.found if r is Relation.BESIDE and b in things]
    also = [(b, Relation.ON, supports[a]) for a, b in beside if a in supports and b not in supports]
    # A picture of a table, and of things, has the things on the table.
    if mentions[0].head in lexicon.SURFACES and all(m.kind not in BEINGS for m in mentions):
        table, sideways = mentions[0].subject, (Relation.LEFT, Relation.RIGHT, Relation.BESIDE)
        said = [(a, r, b) for a, r, b in linker.found if table in (a, b) or r not in sideways]
        placed = {a for a, _, _ in said + also} | {b for a, _, b in said if a == table}
        later = {m.subject for i, m in enumerate(mentions) if "." in "".join(between[1 : i + 1])}
        also += [(thing, Relation.ON, table) for thing in sorted(things & later - placed)]
    return [link for link in linker.found + also if link[0] != link[2]]


class _Linker:
    """Reads the words between mentions in turn, remembering whom a pronoun or a clause means."""

    def __init__(self, between: list[str], mentions: list[Mention]) -> None:
        self._between, self._mentions = between, mentions
        self.found: list[Link] = []
        self._listed: list[int] = []  # the subjects of "a cat, a dog and a hen"
        self._beings: list[int] = []
        self._people: list[int] = []
        self._pointed: tuple[int, int] | None = None  # a mention, and whom its pronoun meant
        self._topic = mentions[0].subject  # whom the clause is about

    def read(self, index: int) -> None:
        gap, this, last = self._between[index], self._mentions[index], self._mentions[index - 1]
        starts = not index or bool(_SENTENCE_END.search(gap))
        if index and (back := _pointing_back(gap, self._between[index + 1])):
            self.found += self._by_pronoun(index, *back)
        else:
            self.found += self._opening(index) if starts else self._continuing(index)
        is_listed = index and gap in _LISTING and not self._was_object(last)
        self._listed = [*self._listed[-8:], this.subject] if is_listed else [this.subject]
        if starts or (gap in _LISTING and not self._was_object(this)):
            self._topic = this.subject
        self._beings += [this.subject] * (this.kind in BEINGS)
        self._people += [this.subject] * (this.kind is Kind.PERSON)

    def _was_object(self, mention: Mention, *of: Relation) -> bool:
        """Whether the latest link ends in it, by one of those relations if any is given."""
        _, relation, second = self.found[-1] if self.found else (None, None, None)
        return second == mention.subject and (not of or relation in of)

    def _following(self, index: int) -> int | None:
        return self._mentions[index + 1].subject if index + 1 < len(self._mentions) else None

    def _by_pronoun(self, index: int, pronoun: str, relation: Relation | None) -> list[Link]:
        this, last = self._mentions[index].subject, self._mentions[index - 1].subject
        if relation is None:  # "between them"
            things = [mention.subject for mention in self._mentions[max(index - 4, 0) : index]]
            pair = [*dict.fromkeys(self._beings[-4:] if self._beings[1:] else things)][-2:]
            return _flanked(this, *pair) if len(pair) == 2 else []
        meant = [] if pronoun in ("it", "its") else self._people or self._beings
        # "A plate, with a cup to its right and a fork to its left": both are the plate's.
        if self._pointed and self._pointed[0] == index - 1 and pronoun == "its":
            last = self._pointed[1]
        self._pointed = index, meant[-1] if meant else last
        return [(this, relation, self._pointed[1])]

    def _opening(self, index: int) -> list[Link]:
        """The first subject of a sentence: "left of a dog is a cat", or "she holds a cup"."""
        gap, this = self._between[index], self._mentions[index].subject
        relation, following = relation_in(gap), self._following(index)
        if not relation:
            return []
        has_pronoun = re.search(r"\b(s?he|it|they)\b[^.;]*$", gap[-REACH:])
        is_inverted = not has_pronoun and not _SENTENCE_END.search(self._between[index + 1])
        if is_inverted and following is not None:
            return [(following, relation, this)]
        is_one = re.search(r"\b(s?he|it)\b", gap) or relation not in _SHARED
        everyone = self._beings or [mention.subject for mention in self._mentions[:index]]
        meant = (self._people or self._beings)[-1:] if is_one else everyone[-4:]
        return [(who, relation, this) for who in meant]

    def _continuing(self, index: int) -> list[Link]:
        gap, this, last = self._between[index], self._mentions[index], self._mentions[index - 1]
        following = self._following(index)
        if this.kind is Kind.THING and (support := self._support(gap, last)) is not None:
            return [(this.subject, Relation.ON, support)]
        if following is not None and this.flanks and not last.flanks:
            middle = last.subject if gap.endswith("between") else self._topic
            return _flanked(middle, this.subject, following)
        if following is not None and gap.endswith("between"):
            return _flanked(last.subject, this.subject, following)
        if not (relation := self._relation(gap, last, this)):
            return []
        # "A man holding a cup next to a dog", and "a jar on a table, next to a rose".
        carried = (Relation.HOLDS, Relation.WEARS)
        is_topics = "," in gap or self._was_object(last, *carried)
        if relation in carried and last.kind not in BEINGS and self._topic not in self._beings:
            return [(self._beings[-1] if self._beings else last.subject, relation, this.subject)]
        if is_topics or (relation in carried and last.kind not in BEINGS):
            return [(self._topic, relation, this.subject)]
        is_shared = relation in _SHARED and self._between[index - 1].endswith("and")
        firsts = self._listed if is_shared else [last.subject]
        return [(first, relation, this.subject) for first in firsts]

    def _support(self, gap: str, last: Mention) -> int | None:
        """The desk of "a desk with a lamp and a mug", for the lamp and for the mug."""
        if last.head in lexicon.SURFACES and gap.endswith("with") and not self._was_object(last):
            return last.subject
        first, relation, second = self.found[-1] if self.found else (0, None, 0)
        goes_on = gap in _LISTING and relation is Relation.ON and second < first == last.subject
        return second if goes_on else None

    def _relation(self, gap: str, last: Mention, this: Mention) -> Relation | None:
        also_worn = gap in _LISTING and self._was_object(last, Relation.WEARS)
        has_on = gap in ("with", "in") and last.kind in BEINGS
        if this.head in lexicon.WORN_AT and (also_worn or has_on):
            return Relation.WEARS
        relation = relation_in(gap)
        is_had = gap.endswith(("with", "playing", "plays")) and not re.search(r"[,.]", gap)
        is_had |= this.is_owned and not relation and gap not in _LISTING  # "mends his nets"
        if is_had and last.kind is Kind.PERSON and this.kind is Kind.THING:
            return Relation.HOLDS
        if last.kind is Kind.PERSON and relation is Relation.INSIDE and this.head in lexicon.SEATS:
            return Relation.RIDES
        # In "arranges oranges on a cart", it is the oranges that are on it.
        theirs = re.search(r"[^\s,.] (\w+) on$", gap[-REACH:]) if relation is Relation.ON else None
        if theirs and last.kind in BEINGS and _is_thing(theirs[1]):
            return Relation.BESIDE
        # One sits "at a table", but not on what one's eyes are "fixed on".
        is_seat = not gap.endswith("at") or this.kind is Kind.LARGE
        is_gaze = re.search(r"\b(fixed|focus\w*|intent|eyes?) on$", gap)
        return None if is_gaze or (relation is Relation.RIDES and not is_seat) else relation


def _is_thing(word: str) -> bool:
    entry = dictionary.look_up(word)
    return entry.kind is Kind.THING and entry.usually == "noun" and not word.endswith("ing")


def _flanked(middle: int, left: int, right: int) -> list[Link]:
    return [(middle, Relation.RIGHT, left), (middle, Relation.LEFT, right)]


def _pointing_back(before: str, after: str) -> tuple[str, Relation | None] | None:
    """The pronoun and the relation in "a dog under it" and "on its left is a dog"."""
    trailing = CLAUSE_END.split(after[:REACH])[0]
    _, *clauses = CLAUSE_END.split(before.rstrip(", "))
    for words in (trailing, *clauses[-1:]):
        if re.search(r"\bbetween (them|the two)\b|\bin between\s*,?$", words):
            return "them", None
        if pronoun := _PRONOUN.search(words):
            said = relation_in(words[: pronoun.start()].strip())
            own = _OWN.get(pronoun["own"])
            # "A sword in her hand" points back; "a man with his hands on…" does not.
            if own and re.search(r"\b(on|to|at|by|in) $", words[: pronoun.start()]):
                return pronoun[0].split()[0], own
            if said and said not in (Relation.HOLDS, Relation.WEARS):
                return pronoun[0].split()[0], said
    return None
