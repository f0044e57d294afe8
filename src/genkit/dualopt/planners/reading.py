"""Reads a prompt into the subjects that get boxes, and where it says that they are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from genkit.dualopt.planners import characters, lexicon, positions, relations, subjects, tags
from genkit.dualopt.planners.candidates import Candidate
from genkit.dualopt.planners.description import BREAK, describe
from genkit.dualopt.planners.dictionary import BEINGS, Kind
from genkit.dualopt.planners.mentions import Mention, words_between
from genkit.dualopt.planners.nouns import NounPhrase, Sentence
from genkit.dualopt.planners.positions import Distance, Side
from genkit.dualopt.planners.ranking import ranked_nouns
from genkit.dualopt.planners.relations import Link, Relation

_MOST_FOREIGN = 1 / 3  # of a prompt's words; with more, a subject would likely be missed
_WIDE = re.compile(r"\b(wide[ _]shot|long[ _]shot|(?<=no humans, )scenery|from afar)\b|^scenery\b")
_BETWEEN = re.compile(r"\bbetween them\b")


@dataclass(frozen=True)
class Subject:
    phrase: str  # one of them, as in "a red apple"
    head: str  # "apple"
    count: int
    kind: Kind
    size: int = 0  # 1 for a tall giraffe, and -1 for a cub


@dataclass(frozen=True)
class ParsedScene:
    subjects: list[Subject]
    relations: list[Link] = field(default_factory=list)
    sides: dict[int, Side] = field(default_factory=dict)
    distances: dict[int, Distance] = field(default_factory=dict)
    is_wide: bool = False  # the subjects are small in their scenery
    is_foreign: bool = False
    is_action: bool = False  # someone does something to another, so they share the ground


def read(text: str, breaks: Sequence[int] = ()) -> ParsedScene:
    """`breaks` are the offsets at which a BREAK stood."""
    description = describe(text, breaks)
    cast = tags.cast(description.text)
    if description.foreign_share > _MOST_FOREIGN and not cast:
        return ParsedScene([], is_foreign=True)
    sentence = Sentence(description.text)
    nouns = ranked_nouns(sentence)
    cast = cast or characters.lone_character(sentence, nouns)
    names = {at for member in cast for at in range(member.offset, member.offset + member.length)}
    unnamed = [noun for noun in nouns if sentence.offset(noun.noun.head) not in names]
    chosen = subjects.choose(sentence, unnamed, has_cast=bool(cast))
    if not cast and any(sentence[noun.noun.head] == "solo" for noun in nouns if noun.is_tag):
        chosen = [noun for noun in chosen if noun.kind in BEINGS][:1] or chosen
    found, mentions = _distinct(sentence, nouns, _without_totals(subjects.most_important(chosen)))
    if cast:
        found, mentions = _with_cast(sentence, nouns, cast, found, mentions)
    gaps = words_between(sentence, [mention.noun for mention in mentions])
    links = relations.links(gaps, mentions)
    for wearer, relation, worn in links:  # "three penguins in bow ties" have one each
        if relation is Relation.WEARS and found[worn].count == 2 < found[wearer].count:
            found[worn] = replace(found[worn], count=found[wearer].count)
    return ParsedScene(
        found,
        links,
        _levels(found) | positions.sides(gaps, mentions),
        positions.distances(gaps, mentions),
        is_wide=bool(_WIDE.search(description.text)),
        is_foreign=not found and description.foreign_share > 0,
        is_action=sum(subject.kind in BEINGS for subject in found) > 1
        and any(re.match(r"\w+(ing|s)\b", gap) for gap in gaps[1:-1]),
    )


def _levels(found: list[Subject]) -> dict[int, Side]:
    """Where there is only scenery, the sky is above the sea."""
    levels = [lexicon.LEVELS.get(subject.head, 0) for subject in found]
    if len(found) != 2 or not any(levels) or levels[0] == levels[1]:
        return {}
    if any(subject.kind is not Kind.PLACE for subject in found):
        return {}
    first = levels[0] or -levels[1]
    return {0: (0, first), 1: (0, -first)}


def _without_totals(chosen: list[Candidate]) -> list[Candidate]:
    """In "two friends, a man and a woman" there are two people."""
    kept = []
    for index, noun in enumerate(chosen):
        is_crowd = noun.head in lexicon.CROWDS
        count = 2 if is_crowd else noun.count
        members = [c for c in chosen[index + 1 : index + 9] if c.kind is noun.kind][:count]
        is_general = is_crowd or noun.head in lexicon.GENERIC.get(noun.kind, ())
        is_general |= bool(members) and all(c.head == noun.head for c in members)
        is_general |= noun.after[:1] == ":"
        is_total = is_general and noun.kind in BEINGS and count > 1 and len(members) == count
        is_total = is_total and all(c.count == 1 for c in members)
        is_total = is_total and bool(re.search(rf"[,.:;({BREAK}]", members[0].before + noun.after))
        # "A breakfast: pancakes and juice"
        if not (is_total or (noun.after[:1] == ":" and not index and len(chosen) > 2)):
            kept.append(noun)
    return kept


def _distinct(
    sentence: Sentence, nouns: list[Candidate], chosen: list[Candidate]
) -> tuple[list[Subject], list[Mention]]:
    """After "a black cat", "the cat" is the same one."""
    found: list[Subject] = []
    mentions: list[Mention] = []
    firsts: list[Candidate] = []
    order = {noun.noun: index for index, noun in enumerate(nouns)}
    are_several = sum(noun.kind in BEINGS for noun in chosen) > 1
    for noun in chosen:
        is_owned = sentence[noun.noun.first] in ("his", "her")
        mention = Mention(0, noun.noun, noun.head, noun.kind, is_owned)
        known = _referent(sentence, noun, firsts)
        if known is not None:
            if found[known].count == noun.count:
                mentions.append(replace(mention, subject=known))
            continue
        index = order[noun.noun] + 1
        features = nouns[index : index + 4] if are_several and noun.count == 1 else []
        has_features = noun.kind is Kind.PERSON or (noun.kind in BEINGS and noun.section)
        phrase = sentence.one_of(
            noun.noun, characters.past_features(noun.noun, features * bool(has_features))
        )
        if noun.count == 1 and sentence.is_plural(noun.noun.head):
            phrase = sentence.as_typed(noun.noun.start, noun.noun.end)
        subject = Subject(phrase, noun.head, noun.count, noun.kind, _size(sentence, noun))
        # Something "between two dogs" has one on each side.
        flanks = noun.count == 2 and bool(
            re.search(r"\b(between|flanked by)$", noun.before)
            or re.match(r"(\w+ )?on (either|each|both)\b", noun.after)
        )
        parted = (
            noun.count == 2 and noun is chosen[0] and any(_BETWEEN.search(c.after) for c in chosen)
        )
        for each in [replace(subject, count=1)] * 2 if flanks or parted else [subject]:
            mentions.append(replace(mention, subject=len(found), flanks=flanks))
            found.append(each)
            firsts.append(noun)
    return found, mentions


def _size(sentence: Sentence, noun: Candidate) -> int:
    words = {*sentence.between(noun.noun.start, noun.noun.head).split(), noun.head}
    return -1 if words & lexicon.SMALL else int(bool(words & lexicon.LARGE))


def _referent(sentence: Sentence, noun: Candidate, earlier: list[Candidate]) -> int | None:
    if sentence[noun.noun.first] not in ("the", "this", "both", "each"):
        return None
    name = set(sentence.between(noun.noun.start, noun.noun.head).split())
    is_general = noun.head in lexicon.GENERIC.get(noun.kind, frozenset()) | lexicon.CROWDS
    same_kind = []
    for index in reversed(range(max(len(earlier) - 30, 0), len(earlier))):
        other = earlier[index]
        described = set(sentence.between(other.noun.start, other.noun.end).split())
        is_later = noun.sentence > other.sentence
        if all(each.is_located for each in (noun, other)):
            continue  # "the knight on the left" and "the knight on the right"
        if other.head == noun.head and (name <= described or is_later):
            return index
        if is_later and (noun.head in described or (is_general and other.kind is noun.kind)):
            return index
        if is_later and other.kind is noun.kind and noun.kind in BEINGS:
            same_kind.append(index)
    # "A tabby sleeps. The cat…": "the" says that the reader has met it.
    sex = lexicon.SEXES.get(noun.head)
    return next(
        (
            index
            for index in same_kind
            if sentence[earlier[index].noun.first] != "the"
            and (not sex or lexicon.SEXES.get(earlier[index].head, sex) == sex)
        ),
        None,
    )


def _with_cast(
    sentence: Sentence,
    nouns: list[Candidate],
    cast: list[tags.Member],
    others: list[Subject],
    mentions: list[Mention],
) -> tuple[list[Subject], list[Mention]]:
    """The people that tags name, with the animals and objects that the other words name."""
    described = characters.described(sentence, nouns, cast)
    found = [Subject(phrase, "person", 1, Kind.PERSON) for _, phrase in described]
    people = [
        Mention(index, NounPhrase(start, start, start, start + 1, 1), "person", Kind.PERSON)
        for index, (start, _) in enumerate(described)
    ]
    moved = [replace(mention, subject=mention.subject + len(found)) for mention in mentions]
    return found + others, sorted(people + moved, key=lambda mention: mention.noun.first)
