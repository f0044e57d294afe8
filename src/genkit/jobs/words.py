"""A request from the words of a command, as a batch has them, and its words from a request."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from genkit.jobs.option import Option
from genkit.jobs.request import Request
from genkit.runtime.errors import InputError

Commands = Mapping[str, type[Request]]


@dataclass(frozen=True)
class Call:
    """Options told from arguments, so that no value can pass for an option."""

    command: tuple[str, ...]
    options: tuple[tuple[str, str | None], ...] = ()  # long names, and values unless they are flags
    arguments: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        options = [name if value is None else f"{name}={value}" for name, value in self.options]
        return *self.command, *options, "--", *self.arguments

    @classmethod
    def of(cls, request: Request) -> "Call":
        options: list[tuple[str, str | None]] = []
        arguments: list[str] = []
        for name, value in request.given.items():
            option = request.options[name]
            texts = map(str, value if option.many else [value])
            if option.is_argument:
                arguments += texts
            elif option.kind is bool:
                options.append((option.flag if value else str(option.flag_off), None))
            else:
                options += [(option.flag, text) for text in texts]
        return cls(tuple(request.command.split()), tuple(options), tuple(arguments))

    @classmethod
    def read(cls, words: Sequence[str], commands: Commands) -> "Call":
        """No value is looked at."""
        kind = _command(words, commands)
        path, known = tuple(kind.command.split()), _flags(kind)
        options: list[tuple[str, str | None]] = []
        arguments: list[str] = []
        rest = list(reversed(words[len(path) :]))
        while rest and (word := rest.pop()) != "--":
            is_long = word.startswith("--")
            name, joined, value = word.partition("=") if is_long else (word[:2], word[2:], word[2:])
            if name not in known and (kind.passes_on or not word.startswith("-") or word == "-"):
                arguments.append(word)
                continue
            kind.require_known([name], known)
            if (option := known[name]).kind is bool:
                if joined and is_long:
                    raise InputError(f"{name} takes no value.")
                options.append((name if is_long else option.flag, None))
                rest += [f"-{value}"] if joined else []  # as in -qs1
            elif joined or rest:
                options.append((option.flag, value if joined else rest.pop()))
            else:
                raise InputError(f"{name} needs a value.")
        return cls(path, tuple(options), (*arguments, *reversed(rest)))

    def values(self, kind: type[Request]) -> dict[str, Any]:
        """By the options' names, and still as text."""
        values: dict[str, Any] = {}
        known, rest = _flags(kind), list(self.arguments)
        for flag, text in self.options:
            option, value = known[flag], flag == known[flag].flag if text is None else text
            values[option.name] = [*values.get(option.name, []), value] if option.many else value
        for name, option in kind.options.items():
            if option.is_argument and rest:
                values[name], rest = (rest, []) if option.many else (rest[0], rest[1:])
        if rest:
            raise InputError(
                f"`genkit {kind.command}` got the extra argument '{rest[0]}'. "
                "Put quotes round text that has spaces."
            )
        return values


def parse(words: Sequence[str], commands: Commands) -> Request:
    kind = _command(words, commands)
    return kind(**Call.read(words, commands).values(kind))


def _flags(kind: type[Request]) -> dict[str, Option]:
    options = [one for one in kind.options.values() if not one.is_argument]
    return {flag: one for one in options for flag in (one.flag, one.flag_off, one.short) if flag}


def _command(words: Sequence[str], commands: Commands) -> type[Request]:
    if kind := commands.get(" ".join(words[:2])) or commands.get("".join(words[:1])):
        return kind
    verbs = [name for name in commands if name.split()[:1] == list(words[:1])]
    typed = " ".join(words[: 2 if verbs else 1])
    close = verbs or difflib.get_close_matches(typed, commands, 1) or commands
    raise InputError(f"'{typed}' is not a command. Try {', '.join(close)}.")
