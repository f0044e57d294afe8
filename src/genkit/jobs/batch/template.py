"""Jobs from a spreadsheet: each row fills the {columns} of one command."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Mapping

from genkit.jobs.batch.job_file import SPACES, Job, require_few_enough, split_words
from genkit.jobs.words import Call
from genkit.runtime import progress
from genkit.runtime.errors import InputError

ROW = "row"
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_DELIMITERS = ",;\t"  # Excel writes ; wherever the decimal mark is a comma
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[.~]+')
# Excel's in any language, such as #REF!, #NAME? and #NV, and LibreOffice's.
_FORMULA_ERROR = re.compile(r"#([^a-z\s]{2,12}[!?]|\w/\w|NV|SAKNAS|PUUTTUU|YOK)|Err:5\d\d")
_NO_NAME = re.compile(r"(^|/)\.*\0+(\.|/|$)")  # with a NUL for each empty cell
_MOST_TITLE_ROWS = 50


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
    delimiter = stated[1] if stated else max(_DELIMITERS, key=lambda d: _header(body, d, wanted)[0])
    _, header_row, names = _header(body, delimiter, wanted)
    header = _checked_header(names, wanted) if names else []
    jobs: list[Job] = []
    number = 0
    try:
        for number, row in enumerate(_reader(body, delimiter, strict=True), 1):
            cells = [cell.strip(SPACES) for cell in row]
            if any(cells) and number < header_row:
                progress.notice(f"Row {number} is above the columns' names, and is no job.")
            elif any(cells) and number > header_row:
                jobs.append(_job(number, header, cells, template))
                require_few_enough(jobs)
    except csv.Error as error:
        raise InputError(f"Row {number + 1} is not CSV ({error}). Check its quotes.") from None
    return jobs


def _key(column: str) -> str:
    return " ".join(column.strip(SPACES).split()).casefold()


def _reader(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _column(field: str, header: Collection[str]) -> str:
    """A `?` marks an optional cell, unless it is part of the column's name."""
    return field if field in header else _key(field.removesuffix("?"))


def _header(text: str, delimiter: str, wanted: set[str]) -> tuple[tuple[int, ...], int, list[str]]:
    """The first row that names most columns, below any title: its fit, number and cells."""
    rows = enumerate(_reader(text[:100_000], delimiter), 1)
    filled = ((number, row) for number, row in rows if "".join(row).strip(SPACES))
    best: tuple[tuple[int, ...], int, list[str]] = (), 0, []
    for number, row in itertools.islice(filled, _MOST_TITLE_ROWS):
        names = [name for name in map(_key, row) if name]
        found = sum(_column(field, names) in names for field in wanted - {ROW})
        fit = found, found > 0 and len(names) > 1  # a title may be a column's name
        if fit > best[0][:2]:
            best = (*fit, len(row)), number, row
    return best


def _checked_header(cells: list[str], fields: set[str]) -> list[str]:
    header = list(map(_key, cells))
    wanted = {_column(field, header) for field in fields}
    if missing := sorted(wanted - {*header, ROW}):
        raise InputError(
            f"--template names {{{missing[0]}}}, and the columns are {progress.some(cells, 8)}. "
            "A row at the top must name them; write {{ and }} for plain braces."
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
            (name, filled)
            for name, value in template.options
            if (filled := value and _filled(value, row, in_output=name == "--output")) or not value
        ]
        into_folder = template.command == ("benchmark",)  # its argument is its output
        arguments = [
            filled
            for argument in template.arguments
            if (filled := _filled(argument, row, into_folder)) or not argument
        ]
    except InputError as error:
        return Job(label, fault=str(error))
    return Job(label, Call(template.command, tuple(options), tuple(arguments)).words)


def _filled(text: str, row: Mapping[str, str], in_output: bool) -> str:
    """Empty if it is only optional cells that are; its option is then left out."""

    def cell(field: re.Match[str]) -> str:
        if field[1] is None:
            return field[0][0]
        column = _column(_key(field[1]), row)
        value = row[column]
        if "\0" in value or _FORMULA_ERROR.fullmatch(value):
            what = "a NUL" if "\0" in value else f"the error {value}"
            raise InputError(f"Its '{column}' cell holds {what}.")
        if not value and column == _key(field[1]):
            raise InputError(
                f"Its '{column}' cell is empty. Fill it, or write {{{field[1]}?}} if it may be."
            )
        return (_NOT_IN_A_NAME.sub("_", value) if in_output else value) or "\0"

    filled = _FIELD.sub(cell, text)
    if in_output and filled.strip("\0") and _NO_NAME.search(filled):
        raise InputError("An empty cell leaves a part of -o without a name.")
    return filled.replace("\0", "")
