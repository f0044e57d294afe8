"""Pose transfer on the test pairs, beside its own first stage, two controls and two baselines."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from genkit.metrics import image_metrics
from genkit.metrics.image_metrics import MetricTracker
from genkit.person import maps
from genkit.person.data import samples, sets
from genkit.person.data.samples import PersonBatch, to_uint8
from genkit.person.data.sets import DataSet, Split
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Evaluation
from genkit.person.keypoints import Joint
from genkit.person.pg2.transfer import PoseModel
from genkit.runtime import progress
from genkit.runtime.sheet import labelled_grid

if TYPE_CHECKING:
    from genkit.metrics.neural_metrics import NeuralMetrics

_CONTROLS = ("wrong pose", "wrong person")
_ROWS = ("model", "G1 alone", *_CONTROLS, "copy of the source", "mean picture")


def evaluate(
    model: PoseModel,
    data: DataSet,
    neural_metrics: "NeuralMetrics | None",
    sample: int,
    limit: int | None = None,
) -> Evaluation:
    """Networks look at `sample` of the pairs, and the other measures at `limit`, or all."""
    split, preprocessor = data.split("test", paired=True), model.preprocessor
    pairs = split.pairs[measuring.evenly_spaced(len(split.pairs), limit or len(split.pairs))]
    others, mean = (
        _of_other_people(split, pairs),
        measuring.mean_person(data, preprocessor).pictures,
    )

    def outputs(numbers: NDArray[np.int_]) -> tuple[PersonBatch, dict[str, Tensor]]:
        source, target, stranger, elsewhere = (
            samples.read_batch(split, column, preprocessor.size, preprocessor.hardware.device)
            for column in (*pairs[numbers].T, *others[numbers].T)
        )
        coarse, pred = model.stages(source.pictures, target.points)
        wrong_pose = model.stages(source.pictures, elsewhere.points)[1]
        wrong_person = model.stages(stranger.pictures, target.points)[1]
        rows = pred, coarse, wrong_pose, wrong_person, source.pictures, mean.expand_as(pred)
        return target, dict(zip(_ROWS, rows, strict=True))

    trackers = {row: MetricTracker(None if row in _CONTROLS else neural_metrics) for row in _ROWS}
    if len(set(_who(split, pairs))) == 1:
        progress.notice("Not measured: the wrong person. The test pairs show only one.")
        del trackers["wrong person"]
    for numbers, sampled in measuring.in_batches("Measuring", len(pairs), sample):
        target, rows = outputs(numbers)
        for row, tracker in trackers.items():
            _measure(tracker, to_uint8(rows[row]), target, sampled)
    target, rows = outputs(measuring.evenly_spaced(len(pairs), measuring.SHEET_COLUMNS))
    shown = {"source": rows["copy of the source"], "G1": rows["G1 alone"], "model": rows["model"]}
    sheet = [*map(samples.to_images, [*shown.values(), target.pictures])]
    return Evaluation(
        [{"row": row, **tracker.result()} for row, tracker in trackers.items()],
        labelled_grid(sheet, [], [*shown, "target"]),
    )


def _measure(tracker: MetricTracker, pred: Tensor, target: PersonBatch, sampled: Tensor) -> None:
    real, shape = to_uint8(target.pictures), pred.shape[-2:]
    mask = maps.pose_mask(target.points, shape).byte()
    tracker.compare(pred, real, sampled)
    tracker.update(
        mask_ssim=image_metrics.ssim(pred * mask, real * mask),
        edges=image_metrics.edge_strength(pred),
        chest_colour=_colour_error(pred, real, target.points),
    )
    tracker.collect("is", pred[sampled])
    tracker.collect("mask_is", (pred * mask)[sampled])


def _colour_error(pred: Tensor, real: Tensor, points: Tensor) -> list[float]:
    """How far the mean colour of a patch on the chest is off, from 0 to 1."""
    hips = points[:, [Joint.R_HIP, Joint.L_HIP]].nanmean(dim=1, keepdim=True)
    chest = maps.discs(
        points[:, [Joint.NECK]].lerp(hips, 0.45), pred.shape[-2:], pred.shape[-2] / 14
    )
    errors = ((pred.float() - real) * chest).sum((2, 3)).abs().mean(1) / chest.sum((1, 2, 3)) / 255
    return errors[errors.isfinite()].tolist()


def _who(split: Split, pairs: NDArray[np.int_]) -> list[str]:
    return [sets.person_in(split.pictures[n]) or str(n) for n in pairs[:, 0]]


def _of_other_people(split: Split, pairs: NDArray[np.int_]) -> NDArray[np.int_]:
    """For each pair, a pair of someone else, as far as the names tell."""
    rng = np.random.default_rng(0)
    who = np.array(_who(split, pairs))
    chosen = rng.permutation(len(pairs))
    for _ in range(50):
        same = who[chosen] == who
        chosen[same] = rng.integers(len(pairs), size=same.sum())
    return pairs[chosen]
