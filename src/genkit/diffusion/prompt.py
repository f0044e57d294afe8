"""Weights in a prompt: compel's `(a cat)1.3` and `cat++`, and AUTOMATIC1111's `(a cat:1.3)`.

compel's own parser drops brackets and quotes from ordinary text, reads `(a cat:1.3)` as plain
words and forgets where each word stood, so genkit parses and compel embeds.
"""

import itertools
import re
from dataclasses import dataclass

from genkit.runtime.errors import InputError, require_range, require_text

LONGEST_PROMPT = 4000  # characters
HEAVIEST = 10

_NUMBER = r"-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SIGNS = r"(?:\++|-+)(?![^\s,.;)])"
_SYNTAX = re.compile(
    rf"\\(?P<escaped>[()+\-:])|(?P<open>\()"
    rf"|:\s*(?P<inside>{_NUMBER})\s*\)|\)(?P<after>{_NUMBER}(?!\w|\.[0-9])|{_SIGNS})?"
    rf"|(?<=\w)(?P<signs>{_SIGNS})|.",
    re.DOTALL,
)
_UNSUPPORTED = {
    r"<(lora|lyco):": "To use a LoRA, give --lora PATH:SCALE.",
    r"""[)"]\.(blend|and|swap)\(""": "Only compel's weights are supported, not its operators.",
}


@dataclass(frozen=True)
class Fragment:
    text: str
    weight: float


@dataclass(frozen=True)
class Prompt:
    fragments: tuple[Fragment, ...]

    @property
    def text(self) -> str:
        """The words alone. Character offsets count in this."""
        return "".join(fragment.text for fragment in self.fragments)


def parse_prompt(source: str) -> Prompt:
    _check(source)
    letters: list[str] = []
    weights: list[float] = []
    opened: list[int] = []

    def weigh(start: int, amount: str) -> None:
        factor = {"+": 1.1 ** len(amount), "-": 0.9 ** len(amount)}.get(amount[-1])
        weights[start:] = [weight * (factor or float(amount)) for weight in weights[start:]]

    # CLIP's start and end markers are text like any other when a user types them.
    for found in _SYNTAX.finditer(source.replace("<|", "< |")):
        amount = found["inside"] or found["after"]
        if found["signs"]:
            weigh(_start_of_word(letters), found["signs"])
        elif amount and opened:
            start = opened.pop()
            letters[start] = ""  # the bracket was syntax after all
            weigh(start, amount)
        else:
            if found["open"]:
                opened.append(len(letters))
            elif found[0] == ")" and opened:
                opened.pop()
            letters.append(found["escaped"] or found[0])
            weights.append(1.0)
    kept = [(letter, weight) for letter, weight in zip(letters, weights, strict=True) if letter]
    for _, weight in kept:
        require_range("A weight in the prompt", weight, 0, HEAVIEST)
    runs = itertools.groupby(kept, key=lambda pair: pair[1])
    return Prompt(tuple(Fragment("".join(letter for letter, _ in run), w) for w, run in runs))


def plain_weight(source: str) -> str | None:
    """A weight that cannot be prose, as "(ratio 16:9)", "18+" and "pre- and post-war" can."""
    _check(source)
    found = re.search(r"(?<!\\)\([^()]*(?::\s*[0-9]*\.[0-9]+\s*\)|\)(?:[0-9]*\.[0-9]|\+))", source)
    return found[0] if found else None


def unescaped(source: str) -> str:
    return re.sub(r"\\([()+\-:])", r"\1", source.replace("<|", "< |"))


def _start_of_word(letters: list[str]) -> int:
    word = itertools.takewhile(lambda letter: not re.match(r"[\s,.(]", letter), reversed(letters))
    return len(letters) - len(list(word))


def _check(source: str) -> None:
    require_text("The prompt", source)
    if len(source) > LONGEST_PROMPT:
        raise InputError(
            f"The prompt has {len(source):,} characters; the limit is {LONGEST_PROMPT:,}."
        )
    for pattern, advice in _UNSUPPORTED.items():
        if found := re.search(pattern, source):
            raise InputError(
                f"The prompt holds '{found[0]}', which would be read as words. {advice}"
            )
