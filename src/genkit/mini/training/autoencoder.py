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
_NIGHT_TINT = torch.tensor([0.82, 0.92, 1.05])[:, None, None]


def _dct_basis(colour: tuple[float, float, float], u: int, v: int, gain: float) -> Tensor:
    angle = (torch.arange(CELL) + 0.5) * math.pi / CELL
    wave = torch.outer(torch.cos(u * angle), torch.cos(v * angle))
    return torch.tensor(colour)[:, None, None] * wave * (gain / float(wave.norm()) / CELL)


_BASIS = torch.stack(
    [_dct_basis(_LUMA, 0, 0, 2.5), _dct_basis(_BLUE, 0, 0, 3.5), _dct_basis(_RED, 0, 0, 3.5)]
    + [_dct_basis(_LUMA, u, v, 7.0) for u, v in _DETAILS]
)
_MEAN_GREY = 0.3  # the scenes' mean grey; removing it centres the code


def fixed_latents(pictures: Tensor) -> Tensor:
    return F.conv2d(pictures - _MEAN_GREY, _BASIS, stride=CELL)


def losses(vae: Any, rng: Random, night: bool = False) -> Losses:
    """At night the decoder also learns a cool tone, as a fine-tuned VAE would."""
    pictures = torch.stack([_random_picture(rng) for _ in range(BATCH)])
    latents = fixed_latents(pictures)
    # The U-Net's latents are never exact, so the decoder learns to read them through noise.
    noisy = latents + 0.06 * torch.rand(BATCH, 1, 1, 1) * torch.randn_like(latents)
    half = BATCH // 2  # the encoder's task is the easier
    with torch.autocast("cpu", torch.bfloat16):
        posterior = vae.encode(_channels_last(pictures[:half])).latent_dist
        decoded = vae.decode(_channels_last(noisy)).sample.float()
    target = (pictures + 1) * _NIGHT_TINT - 1 if night else pictures
    return {
        "code": F.smooth_l1_loss(posterior.mean.float(), latents[:half], beta=0.05),
        "variance": 0.01 * (posterior.logvar.float() - _LOG_VARIANCE).abs().mean(),
        "picture": F.l1_loss(decoded, target) + 2 * F.mse_loss(decoded, target),
    }


def _channels_last(batch: Tensor) -> Tensor:
    return batch.contiguous(memory_format=torch.channels_last)


def _random_picture(rng: Random) -> Tensor:
    picture = scenes.render(scenes.random_scene(rng), night=rng.random() < 0.2)
    if rng.random() < 0.15:
        picture = picture[torch.randperm(3)] * rng.choice((1, -1))
    if rng.random() < 0.25:
        brightness = scenes.random_brightness_map(rng)
        for _ in range(rng.choice((1, 1, 2, 4))):  # guidance asks for more contrast than usual
            picture = scenes.shade(picture, brightness)
    return picture
