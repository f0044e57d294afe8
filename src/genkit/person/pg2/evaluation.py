"""Pose transfer on the test pairs, beside its own first stage, two controls and two baselines."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from genkit.metrics import image_metrics
from genkit.metrics.image_metrics import Tally
from genkit.metrics.perception import Perception
from genkit.person import maps
from genkit.person.data import samples, sets
from genkit.person.data.samples import People, as_levels
from genkit.person.data.sets import DataSet, Split
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Evaluation
from genkit.person.keypoints import Joint
from genkit.person.pg2.transfer import PoseModel
from genkit.runtime import progress
from genkit.runtime.sheet import labelled_grid

_CONTROLS = ("wrong pose", "wrong person")
_ROWS = ("model", "G1 alone", *_CONTROLS, "copy of the source", "mean picture")


def evaluate(
    model: PoseModel,
    data: DataSet,
    perception: Perception | None,
    sample: int,
    most: int | None = None,
) -> Evaluation:
    """Networks look at `sample` of the pairs, and the other measures at `most`, or all."""
    split, studio = data.split("test", paired=True), model.studio
    pairs = split.pairs[measuring.spread(len(split.pairs), most or len(split.pairs))]
    others, mean = _of_other_people(split, pairs), measuring.average_person(data, studio).pictures

    def outputs(numbers: NDArray[np.int_]) -> tuple[People, dict[str, Tensor]]:
        source, target, stranger, elsewhere = (
            samples.read_people(split, column, studio.size, studio.hardware.device)
            for column in (*pairs[numbers].T, *others[numbers].T)
        )
        coarse, made = model.stages(source.pictures, target.points)
        wrong_pose = model.stages(source.pictures, elsewhere.points)[1]
        wrong_person = model.stages(stranger.pictures, target.points)[1]
        rows = made, coarse, wrong_pose, wrong_person, source.pictures, mean.expand_as(made)
        return target, dict(zip(_ROWS, rows, strict=True))

    tallies = {row: Tally(None if row in _CONTROLS else perception) for row in _ROWS}
    if len(set(_who(split, pairs))) == 1:
        progress.notice("Not measured: the wrong person. The test pairs show only one.")
        del tallies["wrong person"]
    for numbers, sampled in measuring.in_batches("Measuring", len(pairs), sample):
        target, rows = outputs(numbers)
        for row, tally in tallies.items():
            _measure(tally, as_levels(rows[row]), target, sampled)
    target, rows = outputs(measuring.spread(len(pairs), measuring.SHEET_COLUMNS))
    shown = {"source": rows["copy of the source"], "G1": rows["G1 alone"], "model": rows["model"]}
    sheet = [*map(samples.as_images, [*shown.values(), target.pictures])]
    return Evaluation(
        [{"row": row, **tally.result()} for row, tally in tallies.items()],
        labelled_grid(sheet, [], [*shown, "target"]),
    )


def _measure(tally: Tally, made: Tensor, target: People, sampled: Tensor) -> None:
    real, shape = as_levels(target.pictures), made.shape[-2:]
    mask = maps.pose_mask(target.points, shape).byte()
    tally.compare(made, real, sampled)
    tally.note(
        mask_ssim=image_metrics.ssim(made * mask, real * mask),
        edges=image_metrics.edge_strength(made),
        chest_colour=_colour_error(made, real, target.points),
    )
    tally.collect("is", made[sampled])
    tally.collect("mask_is", (made * mask)[sampled])


def _colour_error(made: Tensor, real: Tensor, points: Tensor) -> list[float]:
    """How far the mean colour of a patch on the chest is off, from 0 to 1."""
    hips = points[:, [Joint.R_HIP, Joint.L_HIP]].nanmean(dim=1, keepdim=True)
    chest = maps.discs(
        points[:, [Joint.NECK]].lerp(hips, 0.45), made.shape[-2:], made.shape[-2] / 14
    )
    errors = ((made.float() - real) * chest).sum((2, 3)).abs().mean(1) / chest.sum((1, 2, 3)) / 255
    return errors[errors.isfinite()].tolist()


def _who(split: Split, pairs: NDArray[np.int_]) -> list[str]:
    return [sets.person_in(split.pictures[n]) or str(n) for n in pairs[:, 0]]


def _of_other_people(split: Split, pairs: NDArray[np.int_]) -> NDArray[np.int_]:
    """For each pair, a pair of someone else, as far as the names tell."""
    dice = np.random.default_rng(0)
    who = np.array(_who(split, pairs))
    chosen = dice.permutation(len(pairs))
    for _ in range(50):
        same = who[chosen] == who
        chosen[same] = dice.integers(len(pairs), size=same.sum())
    return pairs[chosen]
