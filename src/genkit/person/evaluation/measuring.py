"""What the two evaluations share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from genkit.metrics.image_metrics import MetricTracker
from genkit.person import keypoints, parses
from genkit.person.data import samples
from genkit.person.data.samples import PersonBatch
from genkit.person.data.sets import DataSet, Split
from genkit.person.parses import Part
from genkit.person.photos import Photo
from genkit.person.preprocessing import Preprocessor
from genkit.runtime import progress
from genkit.runtime.pictures import read_picture

_BATCH = 16
_AVERAGED = 3000  # pictures, for the mean one
_MAX_SIDE = 1024
SHEET_COLUMNS = 12

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    rows: Rows
    sheet: Image.Image


def rows(task: str, trackers: dict[str, MetricTracker]) -> Rows:
    return [{"task": task, "row": row, **tracker.result()} for row, tracker in trackers.items()]


def photo_of(split: Split, number: int) -> Photo:
    image, parse = read_picture(split.pictures[number], _MAX_SIDE), None
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    if split.parses:
        indices = parses.read_indices(split.parses[number])
        parse = parses.resize(parses.as_lip(indices, split.labels), image.size)
    points = keypoints.denormalize(split.norm_points[number], image.size)
    return Photo(image, points, parse, {"name": split.names[number]})


def as_batch(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]


def evenly_spaced(count: int, limit: int) -> NDArray[np.int_]:
    """At most `limit` numbers below `count`, evenly apart."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def in_batches(title: str, count: int, sample: int) -> Iterator[tuple[NDArray[np.int_], Tensor]]:
    """The numbers of each batch, and which of them are among the `sample`."""
    sampled = evenly_spaced(count, sample)
    with progress.task(title, count) as advance:
        for first in range(0, count, _BATCH):
            numbers = np.arange(first, min(first + _BATCH, count))
            yield numbers, torch.from_numpy(np.isin(numbers, sampled))
            advance(len(numbers))


def mean_person(data: DataSet, preprocessor: Preprocessor) -> PersonBatch:
    """The mean training picture and the likeliest part at each pixel."""
    split, device = data.train or data.split("test"), preprocessor.hardware.device
    numbers = evenly_spaced(len(split.names), _AVERAGED)
    total, votes = torch.zeros(1, device=device), torch.zeros(1, device=device)
    for some in np.array_split(numbers, -(-len(numbers) // _BATCH)):
        batch = samples.read_batch(split, some, preprocessor.size, device)
        total = total + batch.pictures.sum(0, keepdim=True)
        votes = votes + torch.nn.functional.one_hot(batch.parts, len(Part)).sum(0, keepdim=True)
    return PersonBatch(total / len(numbers), batch.points[:1], votes.argmax(-1))
