"""The VAE's losses, and the fixed latents that it learns: 12 DCT terms of each 4x4 patch.

Since the latents are fixed, the U-Net can train before the VAE exists.
"""

import math
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.mini.training import scenes
from genkit.mini.training.scenes import CELL
from genkit.runtime.training import Losses

_LUMA = (0.299, 0.587, 0.114)
_BLUE = (-0.169, -0.331, 0.5)
_RED = (0.5, -0.419, -0.081)
_DETAILS = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (0, 3), (3, 0))
LATENT_CHANNELS = 3 + len(_DETAILS)
BATCH = 8
_LOG_VARIANCE = -7.0
_MOONLIGHT = torch.tensor([0.82, 0.92, 1.05])[:, None, None]


def _term(colour: tuple[float, float, float], u: int, v: int, gain: float) -> Tensor:
    angle = (torch.arange(CELL) + 0.5) * math.pi / CELL
    wave = torch.outer(torch.cos(u * angle), torch.cos(v * angle))
    return torch.tensor(colour)[:, None, None] * wave * (gain / float(wave.norm()) / CELL)


_BASIS = torch.stack(
    [_term(_LUMA, 0, 0, 2.5), _term(_BLUE, 0, 0, 3.5), _term(_RED, 0, 0, 3.5)]
    + [_term(_LUMA, u, v, 7.0) for u, v in _DETAILS]
)
_DAYLIGHT = 0.3  # the scenes' mean grey; removing it centres the code


def fixed_latents(pictures: Tensor) -> Tensor:
    return F.conv2d(pictures - _DAYLIGHT, _BASIS, stride=CELL)


def losses(vae: Any, rng: Random, night: bool = False) -> Losses:
    """At night the decoder also learns a cool tone, as a fine-tuned VAE would."""
    pictures = torch.stack([_random_picture(rng) for _ in range(BATCH)])
    code = fixed_latents(pictures)
    # The U-Net's latents are never exact, so the decoder learns to read them through noise.
    rough = code + 0.06 * torch.rand(BATCH, 1, 1, 1) * torch.randn_like(code)
    half = BATCH // 2  # the encoder's task is the easier
    with torch.autocast("cpu", torch.bfloat16):
        posterior = vae.encode(_channels_last(pictures[:half])).latent_dist
        drawn = vae.decode(_channels_last(rough)).sample.float()
    wanted = (pictures + 1) * _MOONLIGHT - 1 if night else pictures
    return {
        "code": F.smooth_l1_loss(posterior.mean.float(), code[:half], beta=0.05),
        "variance": 0.01 * (posterior.logvar.float() - _LOG_VARIANCE).abs().mean(),
        "picture": F.l1_loss(drawn, wanted) + 2 * F.mse_loss(drawn, wanted),
    }


def _channels_last(batch: Tensor) -> Tensor:
    return batch.contiguous(memory_format=torch.channels_last)


def _random_picture(rng: Random) -> Tensor:
    picture = scenes.paint(scenes.random_scene(rng), night=rng.random() < 0.2)
    if rng.random() < 0.15:
        picture = picture[torch.randperm(3)] * rng.choice((1, -1))
    if rng.random() < 0.25:
        brightness = scenes.random_map(rng)
        for _ in range(rng.choice((1, 1, 2, 4))):  # guidance asks for more contrast than usual
            picture = scenes.shade(picture, brightness)
    return picture
