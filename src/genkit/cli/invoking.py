"""Running genkit's commands from words, inside this process: what batch and replay share."""

import difflib
from collections.abc import Sequence
from typing import Any

import typer

from genkit.batch.calls import Call, Option
from genkit.cli.command import PARSE_ONLY, Invocation
from genkit.runtime.errors import InputError, misencoded


class Commands:
    def __init__(self, context: typer.Context) -> None:
        self._context = context.find_root()
        self._root: Any = self._context.command

    def parse(self, words: Sequence[str]) -> Invocation:
        path, command = self._find(words)
        try:
            rest = list(words[len(path) :])
            with command.make_context(
                path[-1], rest, self._context, obj=PARSE_ONLY, help_option_names=[]
            ) as context:
                invocation: Invocation = command.invoke(context)
        except typer.TyperException as error:
            if "codec can't encode" in error.format_message():  # from its check of a path
                raise InputError(misencoded("A file's name")) from None
            raise InputError(error.format_message()) from None
        return invocation.named(" ".join(path))

    def call(self, words: Sequence[str]) -> Call:
        """The words sorted into options and arguments. No value is looked at."""
        path, command = self._find(words)
        known = {
            name: parameter
            for parameter in command.params
            for name in (*parameter.opts, *parameter.secondary_opts)
            if name.startswith("-")
        }
        options: list[Option] = []
        arguments: list[str] = []
        rest = iter(words[len(path) :])
        for word in rest:
            if word == "--":
                arguments += rest
            elif word.startswith("-") and word != "-":
                name, joined, value = (
                    word.partition("=") if word[1] == "-" else (word[:2], word[2:], word[2:])
                )
                if name not in known or (known[name].is_flag and joined):
                    close = difflib.get_close_matches(name, known, 1)
                    hint = "".join(f" Did you mean {option}?" for option in close)
                    raise InputError(f"`genkit {' '.join(path)}` has no option {word}.{hint}")
                given = None if known[name].is_flag else value if joined else next(rest, None)
                if given is None and not known[name].is_flag:
                    raise InputError(f"{name} needs a value.")
                options.append((name if name[1] == "-" else max(known[name].opts, key=len), given))
            else:
                arguments.append(word)
        return Call(path, tuple(options), tuple(arguments))

    def _find(self, words: Sequence[str]) -> tuple[tuple[str, ...], Any]:
        command, path = self._root, tuple[str, ...]()
        while hasattr(command, "commands"):
            word = words[len(path)] if words[len(path) :] else ""
            if word not in command.commands:
                close = difflib.get_close_matches(word, command.commands, 1) or command.commands
                raise InputError(
                    f"'{' '.join([*path, word]).strip()}' is not a command. Try {', '.join(close)}."
                )
            command, path = command.commands[word], (*path, word)
        return path, command
