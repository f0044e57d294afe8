"""What the VAE learns: to write the anchored code, and to draw a sharp picture from it."""

from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.mini.training import latent_code, scenes, shading
from genkit.runtime.training import Losses

BATCH = 8
_LOG_VARIANCE = -7.0
_MOONLIGHT = torch.tensor([0.82, 0.92, 1.05])[:, None, None]


def losses(vae: Any, rng: Random, night: bool = False) -> Losses:
    """At night the decoder also learns a cool tone, as a fine-tuned VAE would."""
    pictures = torch.stack([_random_picture(rng) for _ in range(BATCH)])
    code = latent_code.encode(pictures)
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
        brightness = shading.random_map(rng)
        for _ in range(rng.choice((1, 1, 2, 4))):  # guidance asks for more contrast than usual
            picture = shading.shade(picture, brightness)
    return picture
