"""What a data set's folder holds, by name: tables, pictures, parses and OpenPose files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from genkit.runtime import progress
from genkit.runtime.errors import InputError

PICTURE_SUFFIXES = (
    ".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".heic", ".heif",
)  # fmt: skip
MAX_FILES = 2_000_000
MAX_DEPTH = 7
_PARSE_FOLDER = re.compile(r".*M_(lip|atr)|image-parse(-v3)?|parses?", re.IGNORECASE)
_PICTURE_FOLDER = re.compile(r"(bounding_box_)?(train|test)(_highres)?|query|images?")


class Files:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Give the folder that holds the data set.")
        self.root = root
        self.too_deep: list[Path] = []
        self._tables: list[Path] = []
        self._by_kind: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for count, path in enumerate(_walk(root, MAX_DEPTH, self.too_deep)):
            if count == MAX_FILES:
                raise InputError(f"{root} holds over {MAX_FILES:,} files. Give a smaller folder.")
            self._sort(path)

    def _sort(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix == ".csv":
            self._tables.append(path)
        elif path.name.endswith("_keypoints.json"):
            self._by_kind["keypoints"][path.name.removesuffix("_keypoints.json")].append(path)
        elif path.name.endswith("_parse.png") or _PARSE_FOLDER.fullmatch(path.parent.name):
            self._by_kind["parse"][path.stem.removesuffix("_parse")].append(path)
        elif suffix in PICTURE_SUFFIXES:
            self._by_kind["picture"][_listed_name(path)].append(path)

    def table(self, kind: str, split: str) -> Path | None:
        """Such as `market-pairs-train.csv` or `fasion-resize-annotation-test.csv`."""
        named = re.compile(rf"(.*[-_ ])?{kind}s?[-_ ]{split}", re.IGNORECASE)
        found = [path for path in self._tables if named.fullmatch(path.stem)]
        if len(found) > 1:
            names = progress.some([str(path.relative_to(self.root)) for path in found])
            raise InputError(
                f"{self.root} holds several {kind} tables for '{split}' ({names}). Give the folder "
                "of one data set, and keep one of each table in it."
            )
        return found[0] if found else None

    def picture(self, name: str, split: str) -> Path | None:
        if Path(name).parent.name and (self.root / name).is_file():
            return self.root / name
        candidates = self._by_kind["picture"].get(Path(name).stem, [])
        return min(candidates, key=lambda path: self._rank(path, split), default=None)

    def parse(self, picture: Path) -> Path | None:
        split = self._split_of(picture) or "train"
        candidates = self._by_kind["parse"].get(_listed_name(picture), [])
        beside = [path for path in candidates if path.parent == picture.parent]
        apart = [path for path in candidates if _PARSE_FOLDER.fullmatch(path.parent.name)]
        return min(beside or apart, key=lambda path: self._rank(path, split), default=None)

    def described_by_openpose(self, split: str) -> Iterator[tuple[Path, Path]]:
        """Each picture with its JSON file: beside it, as `annotate` leaves it, or VITON-HD's."""
        for name, files in sorted(self._by_kind["keypoints"].items()):
            for file in files:
                candidates = self._by_kind["picture"].get(name, [])
                beside = [path for path in candidates if path.parent == file.parent]
                picture = beside[0] if beside else self.picture(name, split)
                if picture and (self._split_of(file) or "train") == split:
                    yield picture, file

    def _split_of(self, path: Path) -> str | None:
        folders = "/".join(path.relative_to(self.root).parent.parts)
        found = re.findall(r"(?:^|[/_])(train|test)(?=$|[/_M])", folders)
        return found[-1] if found else None

    def _rank(self, path: Path, split: str) -> tuple[bool, bool, int]:
        """Market-1501 and VITON-HD both reuse a picture's name in other folders."""
        usual = bool(_PICTURE_FOLDER.fullmatch(path.parent.name))
        return self._split_of(path) != split, not usual, len(path.parts)


def _walk(folder: Path, depth: int, too_deep: list[Path]) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if not entry.is_dir():
            yield Path(entry)
        elif depth:
            yield from _walk(Path(entry), depth - 1, too_deep)
        else:
            too_deep.append(Path(entry))


def _listed_name(path: Path) -> str:
    """DeepFashion's `MEN/Denim/id_00000080/01_1_front.jpg` is listed as one run-together name."""
    if len(path.parts) < 4 or path.parts[-4] not in ("MEN", "WOMEN"):
        return path.stem
    sex, category, item, _ = path.parts[-4:]
    number, _, view = path.stem.partition("_")
    return f"fashion{sex}{category}{item.replace('_', '')}{number}_{view.replace('_', '')}"
