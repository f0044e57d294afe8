"""How well the network redraws whole test pictures, with nothing pasted back."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from genkit.metrics import image_metrics
from genkit.metrics.image_metrics import MetricTracker
from genkit.person import parses
from genkit.person.data import samples
from genkit.person.data.samples import to_uint8
from genkit.person.data.sets import DataSet
from genkit.person.dior import outfits
from genkit.person.dior.dressing import TryOnModel
from genkit.person.evaluation import measuring
from genkit.person.evaluation.measuring import Rows

if TYPE_CHECKING:
    from genkit.metrics.neural_metrics import NeuralMetrics


def mask_iou(pred: NDArray[np.uint8], real: NDArray[np.uint8]) -> list[float]:
    """The mean over the garments and hair that the person shows; nothing if they show none."""
    each = [image_metrics.iou(pred == part, real == part) for part in parses.worn(real)]
    return [float(np.mean(each))] if each else []


@torch.no_grad()
def redrawn(
    model: TryOnModel,
    data: DataSet,
    neural_metrics: "NeuralMetrics | None",
    sample: int,
    limit: int,
) -> Rows:
    """The whole picture as the network draws it: each pair's target, or else each photo itself."""
    split, preprocessor = data.split("test"), model.preprocessor
    paired, mean = bool(len(split.pairs)), measuring.mean_person(data, preprocessor)
    cases = split.pairs if paired else np.arange(len(split.names))[:, None].repeat(2, axis=1)
    cases = cases[measuring.evenly_spaced(len(cases), limit)]
    names = ["model", "mean picture", *(["copy of the source"] if paired else [])]
    trackers = {name: MetricTracker(neural_metrics) for name in names}
    for numbers, sampled in measuring.in_batches("Redrawing", len(cases), sample):
        source, target = (
            samples.read_batch(split, side, preprocessor.size, preprocessor.hardware.device)
            for side in cases[numbers].T
        )
        with preprocessor.hardware.autocast():
            drawn = outfits.render(
                model.network, source, source, target.points, outfits.wearing_orders(source)
            )
        outputs = (
            (drawn.pictures, drawn.parts()),
            (mean.pictures, mean.parts),
            (source.pictures, source.parts),
        )
        real, truths = to_uint8(target.pictures), target.parts.byte().cpu().numpy()
        for tracker, (pictures, parts) in zip(trackers.values(), outputs, strict=False):
            pred = to_uint8(pictures.expand_as(real))
            tracker.compare(pred, real, sampled)
            tracker.collect("fid", pred[sampled])
            tracker.collect("real", real[sampled])
            for pair in zip(
                parts.expand_as(target.parts).byte().cpu().numpy(), truths, strict=True
            ):
                tracker.update(mask_iou=mask_iou(*pair))
    return measuring.rows("pose transfer" if paired else "reconstruction", trackers)
