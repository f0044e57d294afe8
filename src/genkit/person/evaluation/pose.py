"""Pose transfer on the test pairs, by any back end."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import torch
from PIL import Image

from genkit.metrics.image_metrics import MetricTracker
from genkit.person.backends import Poser
from genkit.person.data.sets import DataSet
from genkit.person.estimators import ModelUnavailableError
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Evaluation
from genkit.person.keypoints import Pose
from genkit.person.parses import Parse
from genkit.person.pg2 import evaluation as pg2
from genkit.person.pg2.transfer import PoseModel
from genkit.person.photos import PhotoAnnotator
from genkit.person.posing import Poses
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError
from genkit.runtime.sheet import labelled_grid

if TYPE_CHECKING:
    from genkit.metrics.neural_metrics import NeuralMetrics

_KEPT_PARSES = 64  # a photo is the source of several pairs, which are listed close together


def evaluate(
    poser: Poser,
    data: DataSet,
    estimates: PhotoAnnotator,
    neural_metrics: "NeuralMetrics | None",
    sample: int,
    limit: int | None = None,
) -> Evaluation:
    """Networks look at `sample` of the pairs, and the other measures at `limit`, or all."""
    if isinstance(poser, PoseModel):  # it has stages and controls to show too
        return pg2.evaluate(poser, data, neural_metrics, sample, limit)
    split = data.split("test", paired=True)
    pairs = split.pairs[measuring.evenly_spaced(len(split.pairs), limit or len(split.pairs))]
    sampled, refusals = measuring.evenly_spaced(len(pairs), sample), []
    shown: list[list[Image.Image]] = []
    trackers = {
        "model": MetricTracker(neural_metrics),
        "copy of the source": MetricTracker(neural_metrics),
    }

    @lru_cache(_KEPT_PARSES)
    def parse_of(number: int) -> Parse:
        photo = measuring.photo_of(split, number)
        return estimates.parse(photo.image, photo.points, photo.name)

    with progress.task("Measuring", len(pairs)) as advance:
        for number, pair in enumerate(pairs):
            advance(1)
            source, target = (measuring.photo_of(split, n) for n in pair)
            pose = Poses([Pose(target.points, target.image.size)], target.origin)
            try:
                with progress.unheard():
                    if poser.needs_parse:
                        source = replace(source, parse=parse_of(pair[0]))
                    (pred,) = poser.transfer(source, pose)
            except ModelUnavailableError:
                raise
            except GenkitError as refusal:
                refusals.append(str(refusal))
                continue
            for tracker, image in zip(trackers.values(), (pred.image, source.image), strict=True):
                levels = measuring.as_batch(image.resize(target.image.size))
                tracker.compare(
                    levels, measuring.as_batch(target.image), torch.tensor([number in sampled])
                )
            if len(shown) < measuring.SHEET_COLUMNS:
                shown.append([source.image, pred.image, target.image])
    if not shown:
        raise GenkitError(f"Every pair was refused. The first: {refusals[0]}")
    refused = {"model": len(refusals) / len(pairs)}
    return Evaluation(
        [{"row": row, **t.result(), "refused": refused.get(row)} for row, t in trackers.items()],
        labelled_grid(list(zip(*shown, strict=True)), [], ["source", "model", "target"]),
    )
