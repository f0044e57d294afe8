"""PIL images to and from (1, channels, height, width) tensors in [0, 1]."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def to_image(pixels: Tensor) -> Image.Image:
    levels = (pixels[0].clamp(0, 1) * 255).round().byte().permute(1, 2, 0)
    return Image.fromarray(levels.cpu().numpy())


def from_image(picture: Image.Image) -> Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)[None] / 255
