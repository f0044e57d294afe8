"""The CSV files of Market-1501 and DeepFashion: annotations, and rows of picture names."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from genkit.person.keypoints import Points
from genkit.runtime.errors import InputError
from genkit.runtime.text_files import read_text

ANNOTATION_COLUMNS = ("name", "keypoints_y", "keypoints_x")
_MISSING = -1


def read_rows(
    path: Path, columns: Sequence[str], delimiter: str = ","
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its cells under `columns`, in whatever order the file has them."""
    text = io.StringIO(read_text(path, max_megabytes=500), newline="")
    reader = csv.reader(text, delimiter=delimiter)
    rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
    try:
        header = [name.lower() for name in next(rows, [])]
        if not set(columns) <= set(header):
            raise InputError(
                f"{path} must start with the header {delimiter.join(columns)}, "
                f"not '{delimiter.join(header)[:60]}'."
            )
        places = [header.index(column) for column in columns]
        for row in rows:
            if len(row) != len(header):
                raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
            yield reader.line_num, [row[place] for place in places]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from None


def read_annotations(path: Path) -> dict[str, Points]:
    annotations = {}
    for line, (name, ys, xs) in read_rows(path, ANNOTATION_COLUMNS, ":"):
        try:
            points = np.array([json.loads(xs), json.loads(ys)], np.float32).reshape(2, 18).T
        except (ValueError, TypeError, RecursionError):
            raise InputError(
                f"{path}, line {line}: expected two lists of 18 numbers, with -1 for a joint "
                "that is not seen."
            ) from None
        points[((points == _MISSING) | ~np.isfinite(points)).any(axis=1)] = np.nan
        annotations[name] = points
    return annotations


def write_rows(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]], delimiter: str = ","
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([columns, *rows])
