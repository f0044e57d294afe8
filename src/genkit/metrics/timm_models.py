"""ImageNet networks from timm, which is slow to import and so is imported only for one."""

from pathlib import Path
from typing import Any

from torch import Tensor

from genkit.checkpoint.reading import open_checkpoint
from genkit.runtime.errors import InputError
from genkit.runtime.models import without_a_miniature

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def find(name: str) -> tuple[str, Path]:
    """The architecture and the weights of a hub id or folder, such as timm/vgg16.tv_in1k."""
    import timm

    with without_a_miniature():
        checkpoint = open_checkpoint(name)
    architecture = checkpoint.config("config.json").get("architecture")
    weights = checkpoint.sources[0] / "model.safetensors"
    if architecture not in timm.list_models() or not weights.is_file():
        raise InputError(f"{name} is not a timm model with safetensors, like timm/vgg16.tv_in1k.")
    return str(architecture), weights


def create(architecture: str, weights: Path | None = None, **options: Any) -> Any:
    import timm

    stored = {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
    try:
        return timm.create_model(architecture, **(stored if weights else {}), **options).eval()
    except RuntimeError as error:
        raise InputError(f"Cannot use {architecture}: {str(error).splitlines()[0]}") from error


def imagenet_normalize(pictures: Tensor) -> Tensor:
    """From 0 to 1, to ImageNet's zero mean and unit variance."""
    mean, std = (pictures.new_tensor(values)[:, None, None] for values in (_MEAN, _STD))
    return (pictures - mean) / std
