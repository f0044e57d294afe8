"""SSIM, L1 and IoU against the real pictures. Pictures are (n, 3, height, width), uint8."""

import statistics
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

if TYPE_CHECKING:  # importing torchmetrics takes seconds
    from genkit.metrics.neural_metrics import NeuralMetrics


def ssim(pred: Tensor, real: Tensor) -> list[float]:
    """Wang et al.'s: a Gaussian window of σ 1.5, a range of 255, and no padding."""
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return [
        float(structural_similarity(a, b, data_range=255, channel_axis=0, **window))
        for a, b in zip(pred.float().cpu().numpy(), real.float().cpu().numpy(), strict=True)
    ]


def l1(pred: Tensor, real: Tensor, masks: Tensor | None = None) -> list[float]:
    """The mean absolute error, from 0 to 1, over all of each picture or inside its mask."""
    errors = (pred.float() - real).abs().mean(dim=1, keepdim=True) / 255
    masks = torch.ones_like(errors) if masks is None else masks
    return ((errors * masks).sum((1, 2, 3)) / masks.sum((1, 2, 3)).clamp_min(1)).tolist()


def edge_strength(pictures: Tensor) -> list[float]:
    """The mean step between neighbouring pixels, in levels. Blur lowers it."""
    steps = [pictures.float().diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3)]
    return torch.stack(steps).mean(0).tolist()


def iou(pred: np.ndarray, real: np.ndarray) -> float:
    """The intersection of two masks over their union."""
    return float((pred & real).sum() / max((pred | real).sum(), 1))


class MetricTracker:
    """The measures of one row of a table, gathered batch by batch."""

    def __init__(self, neural_metrics: "NeuralMetrics | None" = None) -> None:
        self._perception = neural_metrics
        self._values: dict[str, list[float]] = defaultdict(list)
        self._features: dict[str, list[Tensor]] = defaultdict(list)

    def update(self, **values: list[float]) -> None:
        for name, some in values.items():
            self._values[name] += some

    def compare(self, pred: Tensor, real: Tensor, sampled: Tensor) -> None:
        """`sampled` picks the pictures that the networks look at too."""
        self.update(ssim=ssim(pred, real), l1=l1(pred, real))
        if self._perception and sampled.any():
            self.update(lpips=self._perception.lpips(pred[sampled], real[sampled]))

    def collect(self, kind: str, pictures: Tensor) -> None:
        """Keep Inception's view of pictures, for `is`, `mask_is`, or `fid` and its `real` ones."""
        if self._perception and len(pictures):
            self._features[kind] += self._perception.features(pictures, logits=kind.endswith("is"))

    def result(self) -> dict[str, float | None]:
        scores: dict[str, float | None] = {"n": max(map(len, self._values.values()), default=0)}
        scores |= {name: statistics.fmean(v) if v else None for name, v in self._values.items()}
        if self._perception:
            scores |= self._perception.scores(self._features)
        return scores
