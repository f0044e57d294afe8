"""The frozen network of the perceptual losses and of try-on's encoder: any CNN from timm."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genkit.metrics import timm_models
from genkit.person.runs import NO_FEATURES
from genkit.runtime.errors import GenkitError

TimmWeights = tuple[str, Path]  # an architecture and its weights


def find_timm_weights(name: str) -> TimmWeights | None:
    try:
        return None if name == NO_FEATURES else timm_models.find(name)
    except GenkitError as error:
        raise type(error)(f"{error} `--features none` trains without one.") from error


class FeatureExtractor(nn.Module):
    """Features by stride, down to `deepest`. Without `weights`, the caller fills them in."""

    def __init__(self, architecture: str, weights: Path | None, deepest: int) -> None:
        super().__init__()
        self.network: Any
        if architecture.startswith("vgg"):
            self.network = _FirstActivations(
                timm_models.create(architecture, weights).features, deepest
            )
            self.widths = self.network.widths
        else:
            with torch.device("meta"):
                levels = timm_models.create(architecture, features_only=True).feature_info
            kept = [n for n, stride in enumerate(levels.reduction()) if stride <= deepest] or [0]
            self.network = timm_models.create(
                architecture, weights, features_only=True, out_indices=kept
            )
            self.widths = {levels.reduction(n): levels.channels(n) for n in kept}
        self.eval().requires_grad_(False)

    def forward(self, pictures: Tensor) -> dict[int, Tensor]:
        features = self.network(timm_models.imagenet_normalize((pictures + 1) / 2))
        return dict(zip(self.widths, features, strict=True))


class PixelFeatures(nn.Module):
    """Stands where a frozen network would, with no download: patches of pixels as features."""

    def forward(self, pictures: Tensor) -> dict[int, Tensor]:
        return {s: F.pixel_unshuffle(F.avg_pool2d(pictures, s // 2), 2) for s in (4, 8)}


class _FirstActivations(nn.ModuleList):
    """VGG's relu1_1, relu2_1 and so on. timm's own features are each level's last."""

    def __init__(self, layers: Sequence[nn.Module], deepest: int) -> None:
        starts = [0] + [n + 1 for n, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        starts = starts[: min(deepest.bit_length(), 5)]
        relus = [n for n, layer in enumerate(layers) if isinstance(layer, nn.ReLU)]
        ends = [1 + min(n for n in relus if n > start) for start in starts]
        super().__init__(nn.Sequential(*layers[a:b]) for a, b in itertools.pairwise([0, *ends]))
        self.widths = {2**level: layers[start].out_channels for level, start in enumerate(starts)}

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := level(x) for level in self]
