"""One way to sample from every family. Importing this package does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genkit.diffusion.backbones.base import Backbone
    from genkit.diffusion.opening import OpenedModel
    from genkit.diffusion.settings import ModelChoice


def load_backbone(choice: ModelChoice, opened: OpenedModel) -> Backbone:
    """Inside a `cache.scope()`, the next job with the same model gets this one again."""
    from genkit.diffusion.model import Model

    return Model.cached(choice, opened)
