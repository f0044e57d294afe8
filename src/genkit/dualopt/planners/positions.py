"""Where on the picture a prompt puts its subjects: at a side, overhead or in the background."""

import re
from enum import Enum, auto

from genkit.dualopt.planners.description import BREAK
from genkit.dualopt.planners.dictionary import BEINGS
from genkit.dualopt.planners.mentions import CLAUSE_END, REACH, Mention


class Distance(Enum):
    BACKGROUND = auto()
    OVERHEAD = auto()


Side = tuple[int, int]  # -1, 0 or 1 across, then down

_PICTURE = (
    r"(?:[ -]hand| side| corner| half| third)*(?: of the (?:picture|image|frame|photo|scene))?"
)
_SIDE = re.compile(
    rf"(?:^(?=left|right)|(?<=[,;.{BREAK}] )(?=left|right)|(?<=\( )"
    rf"|\b(?:on|at|in|to) (?:the )?(?:far )?)"
    rf"(?:(?P<side>(?:(?:top|upper|bottom|lower)[ -])?(?:left|right))\b{_PICTURE}"
    r"(?! ?-|\w| (?:of|to|from|next|beside|behind|above|below|in front|hand|side|corner|half)\b)"
    rf"|(?P<level>top|bottom|middle|cent(?:er|re)){_PICTURE}"
    rf"(?=$| [,.;:){BREAK}]| (?:and|is|are|there|while|with|sits?|stands?|\w+ing)\b))"
)
_DISTANCE = re.compile(
    r"\b(?:(?P<far>in (?:the )?(?:\w+ )?(?:background|distance)|on the horizon|far (?:away|behind))"
    r"|(?P<behind>behind (?:it|him|her|them)\b)"
    r"|overhead(?! (?:view|shot|photo|angle|light|perspective))"
    r"|in the (?:\w+ )?sky|above(?= [,.;]| them))"
)


def says_where(after: str) -> bool:
    clause = CLAUSE_END.split(after[:REACH])[0]
    return bool(
        re.search(r"\b(left|right|in (the )?(middle|cent(er|re)|background|distance))\b", clause)
    )


def is_placed(before: str, after: str) -> bool:
    """Whether the words around a noun put it to the left or the right."""
    leading, trailing = (
        CLAUSE_END.split(before[-REACH:])[-1],
        CLAUSE_END.split(after[:REACH])[0],
    )
    return bool(re.search(r"\b(left|right) (of|is|are)\s*$", leading)) or bool(
        re.match(r"(\w+ )?(on|to|at) the (left|right)\b", trailing)
    )


def without_sides(words: str) -> str:
    return _SIDE.sub("", words).strip()


def _statements(
    pattern: re.Pattern[str], between: list[str], mentions: list[Mention]
) -> dict[int, re.Match[str]]:
    """A place belongs to the subject before it in its clause, or else to the one after it."""
    found: dict[int, re.Match[str]] = {}
    for index, gap in enumerate(between):
        for place in pattern.finditer(gap):
            since, until = gap[: place.start()][-4 * REACH :], gap[place.end() :][:REACH]
            last = mentions[index - 1].subject if index else None
            leads = index < len(mentions) and len(until.split()) <= 4
            leads = leads and not re.search(rf"[.;{BREAK}]", until)
            # "A cat, on the left, a dog, on the right": the statement is a clause of its own.
            is_apart = since.rstrip().endswith(",") and until.lstrip()[:1] in ("", ",", ".", BREAK)
            is_apart = is_apart and last not in found and not re.search(rf"[.;{BREAK}]", since)
            if last is not None and (
                not CLAUSE_END.search(since) or (is_apart and not (leads and pattern is _DISTANCE))
            ):
                found.setdefault(last, place)
            elif leads:
                found[mentions[index].subject] = place
            elif last is not None and re.search(r"\b(s?he|it|they)\b[^,.]*$", since):
                found.setdefault(last, place)
    return found


def sides(between: list[str], mentions: list[Mention]) -> dict[int, Side]:
    found = {}
    for subject, place in _statements(_SIDE, between, mentions).items():
        said = place["side"] or place["level"]
        down = bool(re.match("bottom|lower", said)) - bool(re.match("top|upper", said))
        found[subject] = ("right" in said) - ("left" in said), down
    return found


def distances(between: list[str], mentions: list[Mention]) -> dict[int, Distance]:
    """Whoever is "behind her" is near, while a thing behind her is her background."""
    beings = {mention.subject for mention in mentions if mention.kind in BEINGS}
    return {
        subject: Distance.BACKGROUND if place["far"] or place["behind"] else Distance.OVERHEAD
        for subject, place in _statements(
            _DISTANCE, [*between[:-1], f"{between[-1]} ."], mentions
        ).items()
        if not (place["behind"] and subject in beings)
    }
