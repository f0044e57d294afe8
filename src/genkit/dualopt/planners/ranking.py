"""Ranks each noun of a prompt by how surely it is a subject."""

import re
from collections import Counter
from dataclasses import replace

from genkit.dualopt.planners import dictionary, lexicon, positions, relations
from genkit.dualopt.planners.candidates import LISTING, Candidate, Rank, find_candidates
from genkit.dualopt.planners.description import BREAK
from genkit.dualopt.planners.dictionary import BEINGS, OBJECTS, Kind
from genkit.dualopt.planners.nouns import Sentence

_NEGATION = re.compile(
    r"\b(no|not|without|never|nor|(free|devoid|empty|instead) of|except)( any)?$"
)
_COMPARISON = re.compile(
    r"\b(like|as|during|(made|built) (out )?(of|from)"
    r"|resembl\w+|than|(style|shape|form|manner|reminiscent|works?) of"
    r"|(inspired|art|artwork|\w*graph(ed|y)?|photo|shot|painted|painting|drawn|directed|designed"
    r"|illustrat\w+|made|created) by"
    r"|(shot|taken|trending|featured|captured|rendered) (on|with|in))$"
)
_DECORATION = re.compile(
    r"\b((full|composed) of|(filled|covered|lined|adorned|decorated|dotted"
    r"|topped|embroidered|engraved|patterned|painted|printed|overgrown|surrounded|framed|lit"
    r"|illuminated|bathed|garnished|strewn|littered|wrapped|packed|crowded) (with|in|by))$"
)
# What follows these is only called to mind.
_EVOCATION = re.compile(
    r"\b(suggest(s|ing)|evok(es|ing)|recall(s|ing)|convey(s|ing)|echo(es|ing)|impl(ies|ying)"
    r"|hint(s|ing) at|to mind|(hints?|suggestion|look|feel|charm|impression|sense) of)$"
)
_BLUR = re.compile(r"\b(blurr(ed|y)|out[ -]of[ -]focus|defocused|bokeh|indistinct)\b")
_META_TAG = re.compile(r"(res|core|punk|style|wave|art|quality|detailed)$")  # "absurdres"
_SETTING = re.compile(r"\b(in|inside|at|through|into|within|across|along|down|amid|among|from)$")


def ranked_nouns(sentence: Sentence) -> list[Candidate]:
    ranker = _Ranker(sentence)
    return [ranker.rank(candidate) for candidate in find_candidates(sentence)]


class _Ranker:
    """Ranks nouns in the prompt's order, since what a noun is depends on what came before it."""

    def __init__(self, sentence: Sentence) -> None:
        self._sentence = sentence
        self._last: Candidate | None = None
        self._being: Candidate | None = None  # the latest person or animal
        self._named: Counter[str | Kind] = Counter()  # heads and kinds, since the last BREAK
        self._subject_sentence: int | None = None  # of the latest subject
        self._excluded = False  # whether the last noun was denied, or is only a likeness
        self._aside: int | None = None  # the latest sentence that describes the picture's look
        self._evoked: Candidate | None = None

    @property
    def _any_subject(self) -> bool:
        return self._subject_sentence is not None

    def rank(self, noun: Candidate) -> Candidate:
        if BREAK in noun.before:
            self._named.clear()
        continues = noun.before in ("and", "or", "&") and (noun.is_bare or noun.before == "or")
        self._excluded = (self._excluded and continues) or self._is_excluded(noun)
        self._excluded |= self._is_atmosphere(noun)
        if self._is_creature(noun):
            noun = replace(noun, kind=Kind.ANIMAL)
        elif noun.kind is Kind.NAME and noun.is_bare and self._is_someone(noun):
            noun = replace(noun, kind=Kind.PERSON)
        rank = Rank.NONE if self._excluded else self._rank(noun)
        noun = replace(noun, rank=rank, is_excluded=self._excluded)
        if noun.rank <= Rank.OBJECT:
            self._subject_sentence = noun.sentence
            self._named.update((noun.head, noun.kind, lexicon.SEXES.get(noun.head, "")))
            self._being = noun if noun.kind in BEINGS else self._being
        self._last = noun
        return noun

    def _is_excluded(self, noun: Candidate) -> bool:
        before = noun.before[-40:]
        if self._last:
            before = f"{self._sentence[self._last.noun.end - 1]} {before}"
        is_artist = noun.is_bare and before.endswith(" by") and self._is_name(noun)
        # "As two dogs watch" is a clause, and "as an astronaut" a likeness.
        acts = noun.next_word not in lexicon.STOP_WORDS and not noun.next_word.endswith("ing")
        is_clause = before.endswith(" as") and noun.next_word.isalpha() and acts
        # "The shape of the car" is the car's, and "a cake in the shape of a car" has no car.
        is_own = self._last is not None and self._last.noun.first == 0 and not noun.is_bare
        is_likeness = _COMPARISON.search(before) and not (
            is_clause or (is_own and noun.before == "of")
        )
        is_denied = not noun.count or _NEGATION.search(before)
        return bool(is_denied or is_likeness or is_artist or self._restates(noun))

    def _is_atmosphere(self, noun: Candidate) -> bool:
        """A caption goes on to its mood and background once it has named its subjects."""
        if not self._any_subject:
            return False
        sentence, first = self._sentence, noun.noun.first
        if not noun.is_tag and _EVOCATION.search(sentence.between(max(first - 2, 0), first)):
            self._evoked = noun
        elif noun.before in ("and", "or") and self._last and self._evoked:
            self._evoked = noun if self._evoked.noun == self._last.noun else None
        lead = sentence.between(max(first - 8, 0), noun.noun.end).rpartition(".")[2]
        is_aspect = noun.head in lexicon.ASPECTS and noun.before.endswith(".")
        if noun.sentence != self._subject_sentence and (is_aspect or _BLUR.search(lead)):
            self._aside = noun.sentence
        is_someone = noun.kind in BEINGS and noun.noun.count == 1
        is_kept = is_someone or positions.is_placed(noun.before, noun.after)
        return noun is self._evoked or (noun.sentence == self._aside and not is_kept)

    def _is_creature(self, noun: Candidate) -> bool:
        """The unknown words that directly follow the tag `pokemon` are its species."""
        last, name = self._last, self._sentence[noun.noun.head]
        is_name = noun.is_tag and noun.noun.first == noun.noun.head
        return bool(
            is_name
            and any(self._named[one] for one in lexicon.FRANCHISES)
            and last
            and last.kind is Kind.ANIMAL
            and noun.before in (",", ") ,")
            and name.isalpha()
            and not (dictionary.is_english(name) or _META_TAG.search(name))
        )

    def _restates(self, noun: Candidate) -> bool:
        """A "statue of a lion" has no lion beside it, and "the cat is a tabby" no tabby."""
        last = self._last
        return last is not None and bool(
            (last.rank <= Rank.OBJECT and noun.before in ("of", "named", "called"))
            or (last.kind in BEINGS and last.opens_clause and noun.before == "is")
            or (self._is_depicted(noun) and noun.sentence == self._subject_sentence)
            or re.search(r"\b(s?he|who|they) (is|are)$", noun.before)
            or (noun.is_bare and re.search(r"^\($|\bhow to$", noun.before))
        )

    def _is_depicted(self, noun: Candidate) -> bool:
        """As the cat is in "a shirt with a picture of a cat"."""
        last = self._last
        is_picture = last and last.head in lexicon.MEDIA | lexicon.PICTURES | {"picture", "image"}
        return bool(is_picture and last and not last.opens_clause and noun.before == "of")

    def _is_name(self, noun: Candidate) -> bool:
        sentence, words = self._sentence, range(noun.noun.start, noun.noun.end)
        return any(sentence.is_capitalised(i) or not dictionary.has(sentence[i]) for i in words)

    def _is_someone(self, noun: Candidate) -> bool:
        """A name is a subject if it does something, or something is done to it."""
        sentence, last, word = self._sentence, self._last, noun.next_word
        name = sentence.between(noun.noun.start, noun.noun.end)
        if re.search(r"\d", name) or sentence[noun.noun.start] in lexicon.FOREIGN_WORDS:
            return False
        if noun.opens_clause:
            acts = word.isalpha() and word not in ("of", "by", "style", "for")
            is_aside = noun.is_tag or word in ("in", "on", "at", "and")
            return acts and not (self._any_subject and is_aside)
        if not last:
            return False
        if noun.before == "of":
            return last.head in lexicon.PICTURES | lexicon.MEDIA
        is_met = re.search(r"\b(and|vs|versus|with|\w+ing|next to|beside)( \.)?$", noun.before)
        is_proper = sentence.is_capitalised(noun.noun.head) or noun.before in ("and", "vs")
        return bool(is_met) and is_proper and last.kind in BEINGS and last.rank is Rank.MAIN

    def _rank(self, noun: Candidate) -> Rank:
        sentence, kind = self._sentence, noun.kind
        determiner = sentence[noun.noun.first]
        is_counted = (noun.noun.count or 0) > 1 or determiner == "one"
        is_quality = sentence.is_adjective(noun.noun.head) and noun.head not in lexicon.NOUNS
        is_quality &= noun.is_bare or kind not in BEINGS | OBJECTS or noun.head in lexicon.COLOURS
        is_quality |= noun.head in lexicon.COLOURS and noun.is_bare and noun.sentence > 0
        if kind is Kind.NONE or is_quality:
            return Rank.NONE
        if kind in BEINGS:
            return Rank.NONE if self._describes_being(noun) else Rank.MAIN
        if self._belongs_to_being(noun):
            return Rank.NONE
        is_picture = kind is Kind.ABSTRACT or noun.head in lexicon.MEDIA
        if is_picture and noun.after.startswith("of") and not self._any_subject:
            return Rank.OBJECT if noun.head in lexicon.STATUES else Rank.NONE
        is_medium = noun.head in lexicon.MEDIA - lexicon.STATUES and not self._any_subject
        if is_medium and not self._is_related(noun):
            return Rank.TAG if noun.noun.count else Rank.NONE  # "a travel poster, a rocket"
        is_junk = kind is Kind.ABSTRACT and noun.head in lexicon.KINDS["abstract"]
        is_junk |= noun.is_bare and kind is Kind.NAME
        is_vague = sentence[noun.noun.start - 1] in lexicon.VAGUE_COUNTS
        if is_counted and not (is_junk and (noun.is_tag or is_vague)) and kind is not Kind.NAME:
            return Rank.MAIN
        if is_junk:
            return Rank.NONE
        if kind is not Kind.ABSTRACT and positions.is_placed(noun.before, noun.after):
            return Rank.MAIN
        if kind in OBJECTS or kind is Kind.WORN:
            return self._rank_object(noun)
        is_where = re.search(r"\b(at|in)$", noun.before) or (
            noun.before == "of" and self._any_subject
        )
        # Whatever the dictionary says, "a black monolith" and "a menu stands" can be seen.
        stands = re.match(r"(stand|sit|rest|lean|lie|hang)(s|ing|ting)\b", noun.after)
        is_seen = noun.noun.count and not is_where and (stands or noun.is_coloured)
        if is_seen and kind not in (Kind.PLACE, Kind.PART):
            return Rank.OBJECT
        if kind in (Kind.NAME, Kind.POSSIBLE) and noun.noun.count and not is_where:
            return Rank.OBJECT if kind is Kind.NAME or self._is_related(noun) else Rank.VAGUE
        is_related = self._is_related(noun) or (noun.next_word == "holding" and not self._being)
        if kind in (Kind.PART, Kind.STUFF) and noun.noun.count and is_related:
            return Rank.OBJECT
        if kind in (Kind.PART, Kind.STUFF, Kind.PLACE):
            return Rank.DETAIL
        return Rank.VAGUE if kind in (Kind.NAME, Kind.POSSIBLE) and not noun.is_bare else Rank.NONE

    @staticmethod
    def _is_related(noun: Candidate) -> bool:
        """Listed with something else, or set next to it."""
        after = noun.after[:40]
        return (
            noun.before == "and"
            or after == "and"
            or any(
                relations.relation_in(words) in relations.APART for words in (noun.before, after)
            )
        )

    def _describes_being(self, noun: Candidate) -> bool:
        """In "a woman, warrior, queen" there is one woman."""
        named, last = self._named, self._last
        if not noun.is_bare or noun.is_located:
            return False
        if noun.head in lexicon.GENRES and not noun.after[:1].isalpha():
            return True
        if not noun.opens_clause:  # "1girl, cat, holding cat"
            return noun.is_tag and bool(named[noun.head]) and not noun.before.endswith("and")
        if not (named[Kind.PERSON] or named[Kind.ANIMAL]):
            return noun.kind is Kind.PERSON and bool(named) and not self._is_common(noun)
        is_listed = noun.after in ("and", ", and") or self._continues_list(noun)
        if noun.is_tag and self._sentence.kind(noun.noun.start) is Kind.NAME:
            return not self._is_creature(noun)  # an artist, or a character's name
        if named[noun.head] or noun.head in lexicon.GENERIC[Kind.ANIMAL] | lexicon.CROWDS:
            return True
        if noun.count > 1 and not noun.is_tag:  # "Fireflies glow around them."
            return noun.sentence > 0
        if noun.kind is Kind.ANIMAL:
            # "A dog, golden retriever", but not "a cat, dog and hen".
            is_introduced = self._being and not self._being.is_bare
            return bool(named[Kind.ANIMAL] and is_introduced and not is_listed)
        if not named[Kind.PERSON]:  # "a wolf, male" and "a fox, blade runner"
            is_next = last and last.rank is Rank.MAIN and last.is_bare
            is_general = noun.head in lexicon.GENERIC[Kind.PERSON]
            return is_general or not (is_next or self._is_common(noun))
        sex = lexicon.SEXES.get(noun.head)
        is_other_sex = sex and not named[sex] and (named["f"] or named["m"])
        return not (is_other_sex or noun.head in ("child", "baby") or noun.after == "and")

    def _is_common(self, noun: Candidate) -> bool:
        """Whether a tag is surely a person, as "old master" and "blade runner" are not."""
        acts = noun.next_word.endswith("ing")
        return acts or noun.head in lexicon.SEXES or noun.head in lexicon.PEOPLE

    def _continues_list(self, noun: Candidate) -> bool:
        ahead = self._sentence.between(noun.noun.end, noun.noun.end + 12)
        return bool(re.match(r"(, \w+ )*(, )?and\b", ahead))

    def _belongs_to_being(self, noun: Candidate) -> bool:
        """Features, and people's clothes."""
        being, determiner = self._being, self._sentence[noun.noun.first]
        if noun.kind not in (Kind.PART, Kind.WORN):
            return False
        is_had = re.search(r"\b(with|in|has|have|wear\w*|wore|and|sporting)$", noun.before)
        if noun.before == "and" and self._last and self._last.rank is not Rank.NONE:
            is_had = None  # "a man and a hat"
        is_own = noun.is_bare or determiner in ("his", "her", "its", "their") or is_had
        if noun.kind is Kind.PART:
            return self._any_subject and bool(is_own or noun.sentence)
        if not being or ((noun.noun.count or 0) > 1 and not is_had):
            return False
        if noun.is_tag and noun.opens_clause:
            return True
        # What an animal wears is unusual enough to need a box.
        is_animals = being.kind is Kind.ANIMAL and noun.head in lexicon.WORN_AT
        is_animals &= determiner not in ("his", "her", "its")
        is_animals &= not (self._named[Kind.PERSON] and re.search(r"\bs?he\b", noun.before))
        return bool(is_own or noun.sentence > being.sentence) and not is_animals

    def _rank_object(self, noun: Candidate) -> Rank:
        before, last = noun.before[-40:], self._last
        determiner = self._sentence[noun.noun.first]
        is_setting = _SETTING.search(before) and noun.head not in lexicon.CONTAINERS
        is_ground = before.endswith("on") and noun.head in ("moon", "earth", "planet", "bridge")
        if noun.is_located and not is_setting:
            return Rank.OBJECT
        if (is_setting and (noun.kind is Kind.BUILDING or determiner == "the")) or is_ground:
            return Rank.DETAIL
        listed = last and noun.before in LISTING
        if noun.noun.count is None and (
            self._any_subject or (noun.sentence and noun.is_bare and not noun.is_tag)
        ):
            # Things in passing: "the window" of a later sentence, and what decorates a subject.
            is_passing = noun.sentence > 0 and not self._named[noun.head]
            in_passing_list = listed and last and last.rank is Rank.DETAIL and noun.is_bare
            is_whose = before.endswith("of") and not relations.relation_in(before)
            if is_passing or in_passing_list or is_whose or _DECORATION.search(before):
                return Rank.DETAIL
        if not noun.is_tag:
            return Rank.OBJECT
        is_ridden = relations.relation_in(before) is relations.Relation.RIDES
        if self._being and is_ridden and noun.kind is Kind.LARGE:
            return Rank.OBJECT
        if last and last.rank <= Rank.OBJECT and noun.section == last.section:
            # "Cat on sofa", and a plain list such as "cat, ball, lamp".
            if not noun.opens_clause:
                return Rank.OBJECT
            is_plain = last.is_bare and last.opens_clause and last.kind is not Kind.PERSON
            is_plain &= not self._named[noun.head] and noun.kind is not Kind.BUILDING
            if listed and (is_plain or self._continues_list(noun)):
                return Rank.OBJECT
        if noun.kind is Kind.WORN or self._named[noun.head]:
            return Rank.DETAIL
        # "Red car on a road" is about the car, and so is a BREAK's own first tag.
        leads = bool(noun.after[:1].isalpha()) and not self._any_subject
        return Rank.OBJECT if leads or BREAK in noun.before else Rank.TAG
