"""Writing a data set: pictures with their annotations beside them, and a table of pairs."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

from genkit.person import keypoints
from genkit.person.data import tables
from genkit.person.keypoints import Pose
from genkit.person.parses import as_picture
from genkit.person.photos import Photo, keypoints_beside, parse_beside

_MAX_PAIRS_PER_PERSON = 400


class SplitWriter:
    def __init__(self, root: Path, name: str, split: str) -> None:
        self._root, self._name, self._split = root, name, split
        self.pairs: list[tuple[str, str]] = []

    def add(self, file_name: str, photo: Photo) -> str:
        path = self._root / self._split / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.image.save(path, quality=95, compress_level=3)
        keypoints.write_pose(Pose(photo.points, photo.image.size), keypoints_beside(path))
        if photo.parse is not None:
            as_picture(photo.parse).save(parse_beside(path))
        return f"{self._split}/{file_name}"

    def pair(self, names: Sequence[str]) -> None:
        """Say that these pictures show one person in one outfit."""
        pairs = list(itertools.permutations(names, 2))
        self.pairs += random.Random(0).sample(pairs, min(len(pairs), _MAX_PAIRS_PER_PERSON))

    def table(self, kind: str) -> Path:
        return self._root / f"{self._name}-{kind}-{self._split}.csv"

    def finish(self) -> None:
        tables.write_rows(self.table("pairs"), ("from", "to"), self.pairs)
