"""Clothing Co-Parsing at its own size: photos/, labels/, parses/ and keypoints.csv for a split."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from genkit.person import parses
from genkit.person.data import tables
from genkit.person.photos import Photo
from genkit.runtime.pictures import read_picture
from genkit.runtime.text_files import read_text

UNLABELLED = 255
_BAGS = ("bag", "purse", "wallet")
_JEWELLERY = ("accessories", "bracelet", "earrings", "necklace", "ring", "watch")
_HELD_OUT = 10  # one training photo in this many is for choosing settings


@dataclass(frozen=True)
class CcpDataset:
    root: Path
    split: str  # train, validation or test

    def __post_init__(self) -> None:
        if self.split not in ("train", "validation", "test"):
            raise ValueError(f"There is no split '{self.split}'.")

    @property
    def folder(self) -> Path:
        return self.root / ("test" if self.split == "test" else "train")

    def poses(self) -> dict[str, np.ndarray]:
        listed = tables.read_annotations(self.folder / "keypoints.csv").items()
        held_out = self.split == "validation"
        return {
            name: points
            for number, (name, points) in enumerate(listed)
            if self.split == "test" or (number % _HELD_OUT == 0) == held_out
        }

    def path(self, name: str) -> Path:
        return self.folder / "photos" / name

    def photo(self, name: str, points: np.ndarray, jewellery: int = 0) -> Photo:
        """With its makers' labels, in LIP's numbers and with bags."""
        names = json.loads(read_text(self.root / "label_names.json", max_megabytes=1))
        file = Path(name).with_suffix(".png")
        parse, labels = (np.array(Image.open(self.folder / f / file)) for f in ("parses", "labels"))
        for kinds, label in ((_BAGS, parses.Label.BAG), (_JEWELLERY, jewellery)):
            parse[np.isin(labels, [names.index(kind) for kind in kinds])] = label
        return Photo(read_picture(self.path(name)), points, parse, {"name": name})
