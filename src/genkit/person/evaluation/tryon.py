"""Try-on on the test split: swapped tops, and exact answers if there are any."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from genkit.metrics import image_metrics
from genkit.metrics.image_metrics import MetricTracker
from genkit.person import keypoints, parses
from genkit.person.backends import Dresser, TryOnResult
from genkit.person.data.sets import ANSWER_COLUMNS, DataSet, Split
from genkit.person.dior.dressing import TryOnModel
from genkit.person.dior.evaluation import redrawn
from genkit.person.dior.wardrobe import Layer, Outfit, plan_outfit
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Evaluation, Rows
from genkit.person.parses import Part
from genkit.person.pattern import PATTERNED, fine_contrast
from genkit.person.photos import Photo
from genkit.person.posing import Poses
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError
from genkit.runtime.sheet import labelled_grid

if TYPE_CHECKING:
    from genkit.metrics.neural_metrics import NeuralMetrics

_DONORS_EACH = 3
_COLOURS_DIFFER = 50  # the distance between two mean colours, in levels of red, green and blue
Mask = NDArray[np.bool_]

CONTRAST_KEPT = (0.7, 1.4)
_SAME = 2  # levels


def evaluate(
    model: Dresser,
    data: DataSet,
    neural_metrics: "NeuralMetrics | None",
    sample: int,
    limit: int | None = None,
) -> Evaluation:
    """Networks look at `sample` cases of a task, and the other measures at `limit`, or all."""
    split = data.split("test")
    limit = limit or max(len(split.pairs), len(split.names) * _DONORS_EACH)
    rows, sheet = _swapped_tops(model, split, limit)
    if isinstance(model, TryOnModel):
        rows = redrawn(model, data, neural_metrics, sample, limit) + rows
    if table := data.files.table("answer", "test"):
        answers = split.rows(table, ANSWER_COLUMNS)
        rows += _against_answers(
            model, split, answers[measuring.evenly_spaced(len(answers), limit)]
        )
    return Evaluation(rows, sheet)


def _top_colour(image: Image.Image, of: Photo) -> NDArray[np.float64]:
    return np.asarray(np.asarray(image)[of.parts() == Part.TOP].mean(axis=0))


def _pasted(wearer: Photo, donor: Photo) -> tuple[Image.Image, NDArray[np.bool_]]:
    """The donor's top where it lies in the donor's photo, and its mask."""
    top = parses.resize(donor.parts(), wearer.image.size) == Part.TOP
    resized = donor.image.resize(wearer.image.size)
    return Image.composite(resized, wearer.image, Image.fromarray(top)), top


def _differing_tops(split: Split, limit: int, relabel: bool) -> Iterator[tuple[Outfit, Photo]]:
    count, rng = len(split.names), np.random.default_rng(0)
    with progress.task("Swapping tops", min(count * _DONORS_EACH, limit)) as advance:
        for case in measuring.evenly_spaced(count * _DONORS_EACH, limit):
            advance(1)
            wearer = measuring.photo_of(split, case // _DONORS_EACH)
            donor = measuring.photo_of(split, int(rng.integers(count)))
            if Part.TOP in parses.worn(donor.parts()):
                with progress.unheard():
                    outfit = plan_outfit(wearer, [Layer(Part.TOP, donor)], relabel=relabel)
                if Part.TOP in parses.worn(outfit.wearer.parts()):
                    own, other = (_top_colour(one.image, one) for one in (outfit.wearer, donor))
                    if np.linalg.norm(own - other) > _COLOURS_DIFFER:
                        yield outfit, donor


def _swapped_tops(model: Dresser, split: Split, limit: int) -> tuple[Rows, Image.Image]:
    trackers = {name: MetricTracker() for name in ("model", "pasted unwarped", "unchanged")}
    shown: list[list[Image.Image]] = []
    last, refusals = None, list[bool]()
    for outfit, donor in _differing_tops(split, limit, model.relabels):
        wearer = outfit.wearer
        refusals.append(not (result := _unless_refused(model, outfit)))
        if not result:
            continue
        pred = result.picture.image
        outputs = (
            (pred, result.parts == Part.TOP),
            _pasted(wearer, donor),
            (wearer.image, wearer.parts() == Part.TOP),
        )
        for tracker, (image, top) in zip(trackers.values(), outputs, strict=True):
            tracker.update(**swap_measures(image, top, wearer, donor))
        if wearer.name != last and len(shown) < measuring.SHEET_COLUMNS:
            shown.append([wearer.image, donor.image, pred])
        last = wearer.name
    if not shown:
        progress.notice(
            "Not measured: swapped tops. "
            + ("Each was refused." if refusals else "No two test photos have differing tops.")
        )
        return [], Image.new("RGB", (1, 1))
    sheet = labelled_grid(list(zip(*shown, strict=True)), [], ["wearer", "donor", "result"])
    rows = measuring.rows("swapped top", trackers)
    rows[0]["refused"] = float(np.mean(refusals))
    return rows, sheet


def _unless_refused(
    model: Dresser, outfit: Outfit, pose: Poses | None = None
) -> TryOnResult | None:
    try:
        with progress.unheard():
            return model.dress(outfit, pose)
    except GenkitError:
        if isinstance(model, TryOnModel):  # it has no check, so this is a fault
            raise
        return None


def swap_measures(
    pred: Image.Image, top: NDArray[np.bool_], wearer: Photo, donor: Photo
) -> dict[str, list[float]]:
    """`top` is where the new one lies. A measure that does not apply is an empty list."""
    colour = _top_colour(pred, wearer)
    own, other = (np.linalg.norm(colour - _top_colour(p.image, p)) for p in (wearer, donor))
    before = fine_contrast(donor.image, donor.parts() == Part.TOP, torso_length(donor))
    after = fine_contrast(pred, top, torso_length(wearer))
    ratios = [after / before] if after is not None and before and before > PATTERNED else []
    low, high = CONTRAST_KEPT
    return {
        "donors_colour": [float(other < own)],
        "fine_contrast": ratios,
        "contrast_kept": [float(low <= ratio <= high) for ratio in ratios],
        "old_remaining": [remaining(pred, wearer.image, wearer.parts() == Part.TOP)],
    }


def _error(image: Image.Image, answer: Photo, inside: NDArray[np.bool_]) -> float:
    pred, real = measuring.as_batch(image), measuring.as_batch(answer.image)
    return image_metrics.l1(pred, real, torch.from_numpy(inside)[None, None])[0]


def _against_answers(model: Dresser, split: Split, cases: NDArray[np.int_]) -> Rows:
    """A donor's top in a new pose, tucked in and left out, against the exact pictures."""
    trackers = {name: MetricTracker() for name in ("model", "pasted unwarped")}
    with progress.task("Trying on", len(cases)) as advance:
        for case in cases:
            wearer, donor, *answers = (measuring.photo_of(split, number) for number in case)
            pose = Poses(
                [keypoints.Pose(answers[0].points, answers[0].image.size)], answers[0].origin
            )
            results = [
                _unless_refused(model, plan_outfit(wearer, [Layer(Part.TOP, donor)], order), pose)
                for order in ((Part.TOP, Part.BOTTOM), (Part.BOTTOM, Part.TOP))
            ]
            waist = answers[0].parts() != answers[1].parts()
            for result, answer, other in zip(results, answers, answers[::-1], strict=True):
                if not result:
                    continue
                top = answer.parts() == Part.TOP
                outputs = ((result.picture.image, result.parts == Part.TOP), _pasted(wearer, donor))
                for tracker, (image, mask) in zip(trackers.values(), outputs, strict=True):
                    tracker.update(
                        garment_l1=[_error(image, answer, top)],
                        mask_iou=[image_metrics.iou(mask, top)],
                        right_tuck=[
                            float(_error(image, answer, waist) < _error(image, other, waist))
                        ],
                    )
            advance(1)
    return measuring.rows("try-on in a new pose", trackers)


def torso_length(photo: Photo) -> float:
    return float(np.linalg.norm(np.diff(keypoints.torso(photo.points), axis=0)))


def remaining(pred: Image.Image, photo: Image.Image, old: Mask) -> float:
    """The share of the old garment's pixels that still have their value."""
    change = np.abs(np.asarray(pred.convert("RGB"), int) - np.asarray(photo))[old]
    return float((change.max(axis=-1) <= _SAME).mean())
