"""Finds the noun phrases of a prompt, by word lists and word order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from genkit.dualopt import english
from genkit.dualopt.planners import lexicon


@dataclass(frozen=True)
class NounPhrase:
    """Word positions: in "two big cups of tea", `first` is two, `start` big, `head` cups."""

    first: int
    start: int
    head: int
    end: int
    count: int | None  # None if the prompt says no number


class Sentence:
    def __init__(self, text: str) -> None:
        self._text, self._found = text, english.words(text)
        self._words = [word[0].lower() for word in self._found]

    def __getitem__(self, position: int) -> str:
        """In lower case; empty beyond either end."""
        return self._words[position] if 0 <= position < len(self._words) else ""

    def __len__(self) -> int:
        return len(self._words)

    def between(self, start: int, end: int) -> str:
        return " ".join(self._words[start:end])

    def is_plural(self, position: int) -> bool:
        return english.singular(self[position]) != self[position]

    def one_of(self, noun: NounPhrase) -> str:
        """The phrase for one of them, in the user's own spelling: "a big cup of tea"."""
        head, text = self._found[noun.head], self._text
        name = text[self._found[noun.start].start() : head.start()]
        name += english.singular(head[0]) if self.is_plural(noun.head) else head[0]
        name += text[head.end() : self._found[noun.end - 1].end()]
        if self[noun.head] in english.PLURAL_ONLY:
            return name
        return ("an " if name[0].lower() in "aeiou" else "a ") + name

    def nouns(self) -> Iterator[NounPhrase]:
        first = 0
        while first < len(self):
            start, count = self._determiner(first)
            end = self._end_of_noun(start, introduced=start > first or first == 0)
            # "A lion roars": one thing cannot end in a plural.
            end -= (
                count == 1
                and end - start > 1
                and self.is_plural(end - 1)
                and not self._describes(end - 2, start)
            )
            if end == start:
                first = max(start, first + 1)
                continue
            noun = NounPhrase(first, start, end - 1, self._past_contents(end), count)
            yield noun
            first = noun.end + (
                self._is_verb(noun.end) or (self.is_plural(noun.end) and self._is_content(noun.end))
            )

    def _determiner(self, position: int) -> tuple[int, int | None]:
        """Where the words after "a", "the two" or "a pair of" start, and their count."""
        count = None
        while True:
            word, of = self[position], self[position + 1] == "of"
            if self._is_count(position):
                parts = word.split("-")
                number = int(word) if word.isdecimal() else sum(english.NUMBERS[p] for p in parts)
                count = number * (count or 1) if word in ("dozen", "hundred") else number
            elif (
                word in lexicon.VAGUE_COUNTS
                and (of or word not in ("pair", "couple"))
                and not self._is_participle(position + 1)
            ):
                position += of
                head = self[self._end_of_noun(position + 1, introduced=True) - 1]
                pairs = (count or 1) if word == "pair" else 1
                count = pairs * (1 if head in english.PLURAL_ONLY else lexicon.VAGUE_COUNTS[word])
            elif word in ("a", "an"):
                count = 1
            elif word not in lexicon.DETERMINERS:
                return position, count
            position += 1

    def _is_count(self, position: int) -> bool:
        """In "a 3 year old boy" and "a 1967 car", the number counts nothing."""
        word = self[position]
        is_number = word.isdecimal() or all(part in english.NUMBERS for part in word.split("-"))
        is_unit = word in ("dozen", "hundred", "thousand")
        describes = self[position - 1] in ("a", "an") and not is_unit
        return is_number and not describes and not re.fullmatch(r"(18|19|20)\d\d", word)

    def _is_content(self, position: int) -> bool:
        word = self[position]
        closed = word in lexicon.FUNCTION_WORDS or word in lexicon.DETERMINERS or word == "both"
        return word[:1].isalnum() and not closed and not self._is_count(position)

    def is_adjective(self, position: int) -> bool:
        word = self[position]
        return word in lexicon.ADJECTIVES or (
            word.endswith(("ful", "ous", "less", "able", "ish"))
            and word not in lexicon.NOUNS
            and not word.endswith(("fish", "dish"))
        )

    def _is_participle(self, position: int) -> bool:
        word = self[position]
        known = word in lexicon.NOUNS or word in lexicon.ADJECTIVES
        return word.endswith(("ing", "ed")) and not known

    def _is_verb(self, position: int) -> bool:
        """Whether the word is a verb or an adverb, given that a noun comes before it."""
        word, following = self[position], self[position + 1]
        if not self._is_content(position) or english.singular(word) in lexicon.NOUNS:
            return False
        # "The cat sleeps" ends in a verb, and "a bus stand" does not.
        is_last = following in ("", ",", ".", "and")
        acts = self.is_plural(position) != self.is_plural(position - 1) or not is_last
        return (
            self._is_participle(position)
            or word in lexicon.PAST_TENSES
            or (word.endswith("ly") and word not in lexicon.ADJECTIVES and not word.endswith("fly"))
            or (english.singular(word) in lexicon.VERBS and acts)
            or following in english.ARTICLES
        )

    def _describes(self, position: int, start: int) -> bool:
        opens = position == start or self[position - 1] in (",", "and")
        return self.is_adjective(position) or (opens and self._is_participle(position))

    def _end_of_noun(self, start: int, introduced: bool) -> int:
        end = start
        while self._is_content(end):
            may_be_whole = end > start and (
                not self._describes(end - 1, start) or self[end - 1] in lexicon.NOUNS
            )
            if may_be_whole and self[end - 1] not in (",", "and") and self._is_verb(end):
                # In "a wood framed mirror" the participle describes what follows.
                modifies = self[end].endswith("ed") and self._is_content(end + 1)
                modifies = modifies and end == start + 1
                if not modifies or self.is_plural(end - 1) or self._is_verb(end + 1):
                    break
            elif end == start and not introduced and self[end - 1] != "and" and self._is_verb(end):
                break
            end += 1
            # "A black and white cat", "the prickly, spiky cactus".
            listed = self._describes(end - 1, start) or (
                self[end] == "," and self[start - 1] == "the" and self._describes(end + 1, start)
            )
            if listed and self[end] in (",", "and"):
                goes_on = (
                    self.is_adjective(end + 1)
                    and self[end + 2] in (",", "and")
                    and self[end + 1] not in lexicon.NOUNS
                )
                end += self._is_content(end + 1) and (goes_on or self._is_content(end + 2))
        # "Made the room cozy".
        while end - start > 1 and self.is_adjective(end - 1) and not self.is_adjective(end - 2):
            if self[end - 1] in lexicon.NOUNS or self[end - 2] in (",", "and"):
                break
            end -= 1
        return end

    def _past_contents(self, end: int) -> int:
        """A "cup of coffee" is one thing; a "photo of coffee" is two."""
        head = english.singular(self[end - 1])
        if self[end] != "of" or head in lexicon.INTANGIBLE or head in lexicon.MEDIA:
            return end
        contents = self._end_of_noun(end + 1, introduced=True)
        return contents if contents > end + 1 else end
