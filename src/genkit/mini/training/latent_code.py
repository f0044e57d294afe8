"""The fixed code that anchors the miniature's latents: 12 cosine terms of each 4x4 patch.

The VAE learns to write and read this code, so the U-Net can train before the VAE exists.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.mini.training.scenes import CELL

_LUMA = (0.299, 0.587, 0.114)
_BLUE = (-0.169, -0.331, 0.5)
_RED = (0.5, -0.419, -0.081)
_DETAILS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (0, 3), (3, 0))
CHANNELS = 3 + len(_DETAILS)


def _term(colour: tuple[float, float, float], u: int, v: int, gain: float) -> Tensor:
    angle = (torch.arange(CELL) + 0.5) * math.pi / CELL
    wave = torch.outer(torch.cos(u * angle), torch.cos(v * angle))
    return torch.tensor(colour)[:, None, None] * wave * (gain / float(wave.norm()) / CELL)


_BASIS = torch.stack(
    [_term(_LUMA, 0, 0, 2.5), _term(_BLUE, 0, 0, 3.5), _term(_RED, 0, 0, 3.5)]
    + [_term(_LUMA, u, v, 7.0) for u, v in _DETAILS]
)
_DAYLIGHT = 0.3  # the scenes' mean grey; removing it centres the code


def encode(pictures: Tensor) -> Tensor:
    return F.conv2d(pictures - _DAYLIGHT, _BASIS, stride=CELL)
