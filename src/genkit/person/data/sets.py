"""A data set, checked for mistakes that would train a useless model. Pictures stay on the disk."""

import filecmp
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genkit.person import keypoints, parses
from genkit.person.data import tables
from genkit.person.data.files import MAX_DEPTH, Files
from genkit.person.keypoints import Points, Size, torso, visible
from genkit.person.parses import LabelScheme
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.pictures import upright_size

ANSWER_COLUMNS = ("person", "donor", "tucked", "untucked")  # of *-answers-test.csv
_DEEPFASHION_FRAME = (176, 256)
_PARSES_CHECKED = 50
_PERSON = re.compile(r"^(\d{4})_c\d|id_?(\d{8})")  # Market-1501's names, and DeepFashion's
_SLACK = 0.03  # of a side
_STRAY_SHARE = 0.04  # estimators do put the odd joint outside the picture
_MIN_REACH = 0.55  # someone in a data set has a joint past the middle


@dataclass(frozen=True)
class DataChoice:
    folder: Path
    keypoint_frame: Size | None = None
    labels: LabelScheme | None = None


@dataclass(frozen=True)
class Split:
    names: list[str]
    pictures: list[Path]
    norm_points: Points  # (n, 18, 2), from 0 to 1 of each picture's width and height
    aspect: float  # the usual width over height
    pairs: NDArray[np.int_]  # (pairs, 2): a source and a target
    parses: Sequence[Path] = ()
    labels: LabelScheme = LabelScheme.LIP

    def fingerprint(self) -> str:
        digest = hashlib.sha256("\n".join(self.names).encode(errors="surrogateescape"))
        digest.update(self.norm_points.tobytes() + self.pairs.astype("<i8").tobytes())
        return digest.hexdigest()

    def pictures_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in (*self.pictures, *self.parses):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def rows(self, table: Path, columns: Sequence[str]) -> NDArray[np.int_]:
        """A table of picture names, as their numbers in this split."""
        numbers = {name: number for number, name in enumerate(self.names)}
        rows = [cells for _, cells in tables.read_rows(table, columns)]
        if unknown := sorted({name for row in rows for name in row} - numbers.keys()):
            raise InputError(
                f"{table} names pictures that have no keypoints: {progress.some(unknown)}. "
                "Add them to the annotations, or take their rows out."
            )
        found = [[numbers[name] for name in row] for row in rows]
        return np.array(found, int).reshape(-1, len(columns))


@dataclass(frozen=True)
class DataSet:
    name: str
    files: Files
    train: Split | None
    test: Split | None

    def split(self, name: str, paired: bool = False) -> Split:
        split = self.train if name == "train" else self.test
        if split is None and self.files.too_deep:
            raise InputError(
                f"{self.files.root} has no '{name}' split within the limit of {MAX_DEPTH} folders "
                f"deep, and {self.files.too_deep[0]} was not read. Give a folder nearer the data."
            )
        if split is None:
            raise InputError(
                f"{self.files.root} has no '{name}' split: no *-annotation-{name}.csv, and no "
                f"pictures with *_keypoints.json in {name}/. "
                "`genkit annotate --data-set` makes a data set."
            )
        if paired and not len(split.pairs):
            raise InputError(
                f"{self.files.root} has no *-pairs-{name}.csv with rows. Pose transfer needs pairs "
                "of one person in two poses; `genkit annotate --data-set` makes them."
            )
        return split


def open_data(choice: DataChoice, with_parses: bool = False) -> DataSet:
    files = Files(choice.folder)
    train, test = (_split(files, name, choice, with_parses) for name in ("train", "test"))
    if train and test:
        require_separate_people(train.pictures, test.pictures)
    return DataSet(choice.folder.resolve().name, files, train, test)


def _split(files: Files, name: str, choice: DataChoice, with_parses: bool) -> Split | None:
    table = files.table("annotation", name)
    if table:
        annotations = tables.read_annotations(table)
        found = {listed: files.picture(listed, name) for listed in annotations}
        pictures = _all_found(found, f"pictures in {table.name}", files.root)
    else:
        annotations, pictures = _from_openpose(files, name)
    if not annotations:
        return None
    points = np.stack(list(annotations.values()))
    if not keypoints.visible(points).any():
        raise InputError(f"{table} holds no keypoint: every entry is -1.")
    sizes = _sizes(pictures)
    points, frames = _framed(points, sizes, table, choice.keypoint_frame)
    require_fitting_keypoints(points, frames, table or files.root)
    split = Split(
        list(annotations),
        pictures,
        keypoints.normalize(points, frames[:, None]),
        float(np.median(sizes[:, 0] / sizes[:, 1])),
        np.zeros((0, 2), int),
    )
    if pairs := files.table("pair", name):
        split = replace(split, pairs=split.rows(pairs, ("from", "to")))
    return _parsed(split, files, choice.labels) if with_parses else split


def _all_found(found: dict[str, Path | None], what: str, root: Path) -> list[Path]:
    if missing := [name for name, path in found.items() if path is None]:
        raise InputError(
            f"{len(missing):,} of the {len(found):,} {what} are missing from {root}: "
            f"{progress.some(missing, 3)}. Add them, or take those pictures out of the data set."
        )
    return [path for path in found.values() if path]


def _from_openpose(files: Files, split: str) -> tuple[dict[str, Points], list[Path]]:
    annotations, pictures, faults = {}, [], []
    for picture, file in files.described_by_openpose(split):
        try:
            pose = keypoints.read_pose(file)
        except InputError as fault:
            faults.append(str(fault))
            continue
        if pose.canvas:
            norm_points = keypoints.normalize(pose.points, pose.canvas)
            pose = keypoints.Pose(keypoints.denormalize(norm_points, upright_size(picture)))
        annotations[picture.relative_to(files.root).as_posix()] = pose.points
        pictures.append(picture)
    if faults:
        progress.notice(f"Left out {len(faults)} pictures of '{split}'. The first: {faults[0]}")
    return annotations, pictures


def _sizes(pictures: list[Path]) -> NDArray[np.int_]:
    sizes = []
    with progress.task("Checking the pictures", len(pictures)) as advance:
        for picture in pictures:
            sizes.append(upright_size(picture))
            advance(1)
    return np.array(sizes)


def _framed(
    points: Points, sizes: NDArray[np.int_], table: Path | None, frame: Size | None
) -> tuple[Points, NDArray[np.int_]]:
    """The keypoints, and the size of picture that each was measured on."""
    if frame is None and table and table.name.startswith("fasion"):
        width, height = _DEEPFASHION_FRAME
        if (sizes[:, 0] != sizes[:, 1]).any():
            frame = _DEEPFASHION_FRAME
        elif np.nanmax(points[..., 0]) <= width:  # the middle of a square picture
            return points + np.array([(height - width) / 2, 0], np.float32), np.full_like(
                sizes, height
            )
    return points, sizes if frame is None else np.broadcast_to(frame, sizes.shape)


def _parsed(split: Split, files: Files, labels: LabelScheme | None) -> Split:
    found = {
        name: files.parse(path) for name, path in zip(split.names, split.pictures, strict=True)
    }
    if not any(found.values()):
        raise InputError(
            f"{files.root} has no parses, which try-on needs: no trainM_lip/, image-parse/ or "
            "*_parse.png. `genkit annotate` writes them."
        )
    paths = _all_found(found, "parses", files.root)
    sample = range(0, len(paths), -(-len(paths) // _PARSES_CHECKED))
    votes = Counter(
        parses.labels_of(parses.read_indices(paths[i]), split.norm_points[i], labels)
        for i in sample
    )
    if not labels and votes[LabelScheme.LIP] == votes[LabelScheme.ATR]:
        raise InputError(f"Cannot tell LIP's labels from ATR's in {files.root}. Give --labels.")
    return replace(
        split, parses=paths, labels=max(LabelScheme, key=lambda one: (votes[one], one is labels))
    )


def require_fitting_keypoints(points: Points, frames: NDArray[np.int_], source: Path) -> None:
    """`points` (n, 18, 2) must lie upright in `frames` (n, 2), and fill them."""
    across, down = np.abs(np.diff(torso(points), axis=-2))[:, 0].T
    if np.sum(across > down) > 2 * np.sum(across < down):
        raise InputError(
            f"The people in {source} lie on their sides, so x and y look swapped. "
            "The columns are name:keypoints_y:keypoints_x, with y first."
        )
    norm_points = (points / frames[:, None])[visible(points)]
    strays = ((norm_points < -_SLACK) | (norm_points > 1 + _SLACK)).any(axis=1).mean()
    if strays > _STRAY_SHARE or (norm_points.max(axis=0) < _MIN_REACH).all():
        reach = "x = {:.0f} and y = {:.0f}".format(*np.nanpercentile(points, 99.9, axis=(0, 1)))
        frame = "{:.0f}x{:.0f}".format(*np.median(frames, axis=0))
        raise InputError(
            f"The keypoints in {source} reach {reach}, which does not fit a frame of {frame}. "
            "Say what size of picture they were measured on, with --keypoint-frame WIDTHxHEIGHT."
        )


def require_separate_people(train: Sequence[Path], test: Sequence[Path]) -> None:
    shared = sorted(_people(train) & _people(test))
    by_name = {path.name: path for path in train}
    shared += [p.name for p in test if p.name in by_name and filecmp.cmp(p, by_name[p.name], False)]
    if shared:
        raise InputError(
            f"The same people are in both train and test ({progress.some(shared)}), so the test "
            "would flatter the model. Keep each person in one split."
        )


def person_in(picture: Path) -> str | None:
    found = _PERSON.search(picture.name) or _PERSON.search(picture.parent.name)
    return (found[1] or found[2]) if found else None


def _people(pictures: Sequence[Path]) -> set[str]:
    return {person for picture in pictures if (person := person_in(picture))}
