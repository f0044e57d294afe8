"""Try-on on the test split: redrawing, swapped tops, and exact answers if there are any."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from genkit.metrics import likeness
from genkit.metrics.likeness import Tally
from genkit.metrics.perception import Perception
from genkit.person import keypoints, measuring, parses
from genkit.person.data import people
from genkit.person.data.people import as_levels
from genkit.person.data.sets import ANSWER_COLUMNS, DataSet, Split
from genkit.person.dior import outfits
from genkit.person.dior.dressing import Fitting, TryOnModel
from genkit.person.dior.wardrobe import Layer, Outfit, plan_outfit
from genkit.person.measuring import Evaluation
from genkit.person.parses import Part
from genkit.person.photos import Photo
from genkit.person.posing import Poses
from genkit.runtime import progress
from genkit.runtime.pictures import read_picture
from genkit.runtime.sheet import labelled_grid

Rows = list[dict[str, Any]]

_DONORS_EACH = 3
_COLOURS_DIFFER = 50  # the distance between two mean colours, in levels of red, green and blue
_LARGEST_SIDE = 512


def evaluate(
    model: TryOnModel,
    data: DataSet,
    perception: Perception | None,
    sample: int,
    most: int | None = None,
) -> Evaluation:
    """Networks look at `sample` cases of a task, and the other measures at `most`, or all."""
    split = data.split("test")
    most = most or max(len(split.pairs), len(split.names) * _DONORS_EACH)
    swaps, sheet = _swapped_tops(model, split, most)
    rows = redrawn(model, data, perception, sample, most) + swaps
    if table := data.files.table("answer", "test"):
        answers = split.rows(table, ANSWER_COLUMNS)
        rows += _against_answers(model, split, answers[measuring.spread(len(answers), most)])
    return Evaluation(rows, sheet)


def _rows(task: str, tallies: dict[str, Tally]) -> Rows:
    return [{"task": task, "row": row, **tally.result()} for row, tally in tallies.items()]


def mask_iou(made: NDArray[np.uint8], real: NDArray[np.uint8]) -> list[float]:
    """The mean over the garments and hair that the person shows; nothing if they show none."""
    each = [likeness.overlap(made == part, real == part) for part in parses.worn(real)]
    return [float(np.mean(each))] if each else []


@torch.no_grad()
def redrawn(
    model: TryOnModel, data: DataSet, perception: Perception | None, sample: int, most: int
) -> Rows:
    """The whole picture as the network draws it: each pair's target, or else each photo itself."""
    split, studio = data.split("test"), model.studio
    paired, mean = bool(len(split.pairs)), measuring.average_person(data, studio)
    cases = split.pairs if paired else np.arange(len(split.names))[:, None].repeat(2, axis=1)
    cases = cases[measuring.spread(len(cases), most)]
    names = ["model", "mean picture", *(["copy of the source"] if paired else [])]
    tallies = {name: Tally(perception) for name in names}
    for numbers, sampled in measuring.in_batches("Redrawing", len(cases), sample):
        source, target = (
            people.read_people(split, side, studio.size, studio.hardware.device)
            for side in cases[numbers].T
        )
        with studio.hardware.autocast():
            drawn = outfits.draw(
                model.network, source, source, target.points, outfits.orders(source)
            )
        outputs = (
            (drawn.pictures, drawn.parts()),
            (mean.pictures, mean.parts),
            (source.pictures, source.parts),
        )
        real, truths = as_levels(target.pictures), target.parts.byte().cpu().numpy()
        for tally, (pictures, parts) in zip(tallies.values(), outputs, strict=False):
            made = as_levels(pictures.expand_as(real))
            tally.compare(made, real, sampled)
            tally.collect("fid", made[sampled])
            tally.collect("real", real[sampled])
            for pair in zip(
                parts.expand_as(target.parts).byte().cpu().numpy(), truths, strict=True
            ):
                tally.note(mask_iou=mask_iou(*pair))
    return _rows("pose transfer" if paired else "reconstruction", tallies)


def _photo(split: Split, number: int) -> Photo:
    image = read_picture(split.pictures[number], _LARGEST_SIDE)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    parse = parses.as_lip(parses.read_indices(split.parses[number]), split.labels)
    points = keypoints.to_pixels(split.shares[number], image.size)
    return Photo(image, points, parses.resized(parse, image.size), {"name": split.names[number]})


def _top_colour(image: Image.Image, of: Photo) -> NDArray[np.float64]:
    return np.asarray(np.asarray(image)[of.parts() == Part.TOP].mean(axis=0))


def _pasted(wearer: Photo, donor: Photo) -> tuple[Image.Image, NDArray[np.bool_]]:
    """The donor's top where it lies in the donor's photo, and its mask."""
    top = parses.resized(donor.parts(), wearer.image.size) == Part.TOP
    return Image.composite(
        donor.image.resize(wearer.image.size), wearer.image, Image.fromarray(top)
    ), top


def _differing_tops(split: Split, most: int) -> Iterator[tuple[Outfit, Photo]]:
    count, dice = len(split.names), np.random.default_rng(0)
    with progress.task("Swapping tops", min(count * _DONORS_EACH, most)) as advance:
        for case in measuring.spread(count * _DONORS_EACH, most):
            advance(1)
            wearer, donor = (
                _photo(split, case // _DONORS_EACH),
                _photo(split, int(dice.integers(count))),
            )
            if Part.TOP in parses.worn(donor.parts()):
                outfit = plan_outfit(wearer, [Layer(Part.TOP, donor)])
                if Part.TOP in parses.worn(outfit.wearer.parts()):
                    own, other = (_top_colour(one.image, one) for one in (outfit.wearer, donor))
                    if np.linalg.norm(own - other) > _COLOURS_DIFFER:
                        yield outfit, donor


def _swapped_tops(model: TryOnModel, split: Split, most: int) -> tuple[Rows, Image.Image]:
    """Whether the place of the wearer's top is now nearer the donor's colour than their own."""
    tallies = {name: Tally() for name in ("model", "pasted unwarped", "unchanged")}
    shown: list[list[Image.Image]] = []
    last = None
    for outfit, donor in _differing_tops(split, most):
        wearer = outfit.wearer
        with progress.unheard():
            made = model.dress(outfit).picture.image
        own, other = _top_colour(wearer.image, wearer), _top_colour(donor.image, donor)
        for tally, image in zip(
            tallies.values(), (made, _pasted(wearer, donor)[0], wearer.image), strict=True
        ):
            colour = _top_colour(image, wearer)
            tally.note(
                donors_colour=[float(np.linalg.norm(colour - other) < np.linalg.norm(colour - own))]
            )
        if wearer.name != last and len(shown) < measuring.SHEET_COLUMNS:
            shown.append([wearer.image, donor.image, made])
        last = wearer.name
    if not shown:
        progress.notice(
            "Not measured: swapped tops. No two test photos have tops of differing colours."
        )
        return [], Image.new("RGB", (1, 1))
    sheet = labelled_grid(list(zip(*shown, strict=True)), [], ["wearer", "donor", "result"])
    return _rows("swapped top", tallies), sheet


def _levels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]


def _error(image: Image.Image, answer: Photo, inside: NDArray[np.bool_]) -> float:
    return likeness.l1(_levels(image), _levels(answer.image), torch.from_numpy(inside)[None, None])[
        0
    ]


def _against_answers(model: TryOnModel, split: Split, cases: NDArray[np.int_]) -> Rows:
    """A donor's top in a new pose, tucked in and left out, against the exact pictures."""
    tallies = {name: Tally() for name in ("model", "pasted unwarped")}
    with progress.task("Trying on", len(cases)) as advance:
        for case in cases:
            wearer, donor, *answers = (_photo(split, number) for number in case)
            pose = Poses(
                [keypoints.Pose(answers[0].points, answers[0].image.size)], answers[0].origin
            )
            fittings: list[Fitting] = [
                model.dress(plan_outfit(wearer, [Layer(Part.TOP, donor)], order), pose)
                for order in ((Part.TOP, Part.BOTTOM), (Part.BOTTOM, Part.TOP))
            ]
            waist = answers[0].parts() != answers[1].parts()
            for fitting, answer, other in zip(fittings, answers, answers[::-1], strict=True):
                top = answer.parts() == Part.TOP
                outputs = (
                    (fitting.picture.image, fitting.parts() == Part.TOP),
                    _pasted(wearer, donor),
                )
                for tally, (image, mask) in zip(tallies.values(), outputs, strict=True):
                    tally.note(
                        garment_l1=[_error(image, answer, top)],
                        mask_iou=[likeness.overlap(mask, top)],
                        right_tuck=[
                            float(_error(image, answer, waist) < _error(image, other, waist))
                        ],
                    )
            advance(1)
    return _rows("try-on in a new pose", tallies)
