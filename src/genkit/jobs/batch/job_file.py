"""Jobs from a file with one genkit command a line."""

import io
import re
import shlex
from dataclasses import dataclass

from genkit.runtime.errors import InputError

MOST_JOBS = 100_000
MOST_MEGABYTES = 50
_LONGEST_LINE = 100_000
_SHELL_ONLY = re.compile(r"\d?>|<|\||&|;")
# With those that come unseen from a web page or a chat: no-break, zero-width and direction marks.
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + (
    "\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
)
# Quotes span lines only around a whole value, so two stray apostrophes cannot join two jobs.
_COMMAND = re.compile(
    rf"""(?:
        (?<![^{SPACES}]) \# [^\n]*
      | [^\n'"\\\#]+ | \# | \\.
      | ' (?: \\\n | [^'\n] )*+ ' | " (?: \\. | [^"\\\n] )*+ "
      | (?<![^{SPACES}='"]) (?: ' [^']*+ ' | " (?: \\. | [^"\\] )*+ " ) (?=[{SPACES}'"\\])
    )*+ [^\n]* \n?""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Job:
    label: str  # "Line 3" or "Row 3"
    words: tuple[str, ...] = ()
    fault: str | None = None  # why it could not be read

    @property
    def number(self) -> int:
        return int(self.label.split()[1])


def split_words(line: str) -> tuple[str, ...]:
    """As a POSIX shell splits them, with nothing expanded. A leading `genkit` is dropped."""
    if len(line) > _LONGEST_LINE or "\0" in line:
        raise InputError(f"It holds a NUL, or is over the limit of {_LONGEST_LINE:,} characters.")
    stream, words = io.StringIO(line), list[str]()
    lexer = shlex.shlex(stream, posix=True)
    # Its own comments would cut a URL at the #.
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = SPACES, True, ""
    while (rest := line[stream.tell() :].lstrip(lexer.whitespace)) and rest[0] != "#":
        if operator := _SHELL_ONLY.match(rest):
            raise InputError(
                f"No shell runs this, so '{operator[0]}' cannot work. Quote it if it is text."
            )
        if rest[0] in "“”„":
            raise InputError('It has curly quotes, which do not group words. Use " instead.')
        try:
            words.append(lexer.get_token() or "")
        except ValueError as error:
            is_apostrophe = lexer.state == "'"  # type: ignore[attr-defined]
            hint = " Put text that has an apostrophe in double quotes." * is_apostrophe
            raise InputError(f"{error}.{hint}") from None
    return tuple(words[1:] if words[1:] and words[0] == "genkit" else words)


def read_lines(text: str) -> list[Job]:
    jobs, following = [], 1
    for command in _COMMAND.findall(re.sub(r"\r\n?", "\n", text) + "\n"):
        first, following = following, following + command.count("\n")
        line = re.sub(r"(\\\\)|\\\n", r"\1", command)  # a \ at the end joins two lines
        try:
            if words := split_words(line):
                jobs.append(Job(f"Line {first}", words))
        except InputError as error:
            jobs.append(Job(f"Line {first}", fault=str(error)))
        require_few_enough(jobs)
    return jobs


def require_few_enough(jobs: list[Job]) -> None:
    if len(jobs) > MOST_JOBS:
        raise InputError(f"That is over the limit of {MOST_JOBS:,} jobs. Split the file.")
