"""How well the network redraws whole test pictures, with nothing pasted back."""

import numpy as np
import torch
from numpy.typing import NDArray

from genkit.metrics import image_metrics
from genkit.metrics.image_metrics import Tally
from genkit.metrics.perception import Perception
from genkit.person import parses
from genkit.person.data import samples
from genkit.person.data.samples import as_levels
from genkit.person.data.sets import DataSet
from genkit.person.dior import outfits
from genkit.person.dior.dressing import TryOnModel
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Rows


def mask_iou(made: NDArray[np.uint8], real: NDArray[np.uint8]) -> list[float]:
    """The mean over the garments and hair that the person shows; nothing if they show none."""
    each = [image_metrics.overlap(made == part, real == part) for part in parses.worn(real)]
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
            samples.read_people(split, side, studio.size, studio.hardware.device)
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
    return measuring.rows("pose transfer" if paired else "reconstruction", tallies)
