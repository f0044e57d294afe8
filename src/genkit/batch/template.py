"""Jobs from a spreadsheet: each row fills the {columns} of one command."""

import csv
import io
import re
from collections.abc import Iterator, Mapping

from genkit.batch.calls import Call
from genkit.batch.jobs import Job, require_few_enough, split_words
from genkit.runtime import progress
from genkit.runtime.errors import InputError

ROW = "row"
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_DELIMITERS = ",;\t"  # Excel writes ; wherever the decimal mark is a comma
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[.~]+')


def template_words(template: str) -> tuple[str, ...]:
    """A column's name may hold spaces and quotes, and is still one word."""
    columns: list[str] = []

    def numbered(field: re.Match[str]) -> str:
        columns.append(field[0])
        return f"{{{len(columns) - 1}}}"

    words = split_words(_FIELD.sub(lambda f: f[0] if f[1] is None else numbered(f), template))
    return tuple(
        _FIELD.sub(lambda f: f[0] if f[1] is None else columns[int(f[1])], w) for w in words
    )


def read_rows(text: str, template: Call) -> list[Job]:
    texts = [*template.arguments, *(value or "" for _, value in template.options)]
    wanted = {_key(f[1]) for one in texts for f in _FIELD.finditer(one) if f[1] is not None}
    if not wanted:
        raise InputError("--template names no column. Write one in braces, such as --url {link}.")
    stated = re.match(r"sep=(.)\r?\n", text)
    body = text[stated.end() :] if stated else text
    delimiter = stated[1] if stated else max(_DELIMITERS, key=lambda d: _fit(body, d, wanted))
    jobs: list[Job] = []
    header: list[str] = []
    number = 0
    try:
        for number, row in enumerate(_reader(body, delimiter, strict=True), 1):
            cells = [cell.strip() for cell in row]
            if any(cells) and header:
                jobs.append(_job(number, header, cells, template))
                require_few_enough(jobs)
            elif any(cells):
                header = _checked_header(cells, wanted)
    except csv.Error as error:
        raise InputError(f"Row {number + 1} is not CSV ({error}). Check its quotes.") from None
    return jobs


def _key(column: str) -> str:
    return " ".join(column.split()).casefold()


def _reader(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _fit(text: str, delimiter: str, wanted: set[str]) -> tuple[int, int]:
    header = next((row for row in _reader(text[:100_000], delimiter) if "".join(row).strip()), [])
    return len(wanted & set(map(_key, header))), len(header)


def _checked_header(cells: list[str], wanted: set[str]) -> list[str]:
    header = list(map(_key, cells))
    if missing := sorted(wanted - {*header, ROW}):
        raise InputError(
            f"--template names {{{missing[0]}}}, and the first row has {progress.some(cells, 8)}. "
            "That row must name the columns; write {{ and }} for plain braces."
        )
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"Two columns are called '{twice[0]}'. Rename one.")
    return header


def _job(number: int, header: list[str], cells: list[str], template: Call) -> Job:
    label = f"Row {number}"
    if any(cells[len(header) :]):
        return Job(
            label,
            fault=f"It has {len(cells)} cells under {len(header)} columns. Put the cell in quotes.",
        )
    row = {ROW: str(number), **dict.fromkeys(header, ""), **dict(zip(header, cells, strict=False))}
    try:
        options = [
            (name, value and _filled(value, row, in_output=name == "--output"))
            for name, value in template.options
        ]
        into_folder = template.command == ("benchmark",)  # its argument is its output
        arguments = [_filled(argument, row, into_folder) for argument in template.arguments]
    except InputError as error:
        return Job(label, fault=str(error))
    return Job(label, Call(template.command, tuple(options), tuple(arguments)).words)


def _filled(text: str, row: Mapping[str, str], in_output: bool) -> str:
    def cell(field: re.Match[str]) -> str:
        if field[1] is None:
            return field[0][0]
        value = row[_key(field[1])]
        if "\0" in value:
            raise InputError(f"Its '{_key(field[1])}' cell holds a NUL.")
        if in_output and not value:
            raise InputError(f"Its '{_key(field[1])}' cell is empty, and -o needs it.")
        return _NOT_IN_A_NAME.sub("_", value) if in_output else value

    return _FIELD.sub(cell, text)
