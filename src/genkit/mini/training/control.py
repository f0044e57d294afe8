"""The ControlNet's loss: the frozen U-Net must draw its scenes under a brightness map."""

from random import Random
from typing import Any

import torch
import torch.nn.functional as F

from genkit.mini.training import autoencoder, scenes
from genkit.mini.training.denoiser import Denoiser, add_noise
from genkit.runtime.training import Losses

BATCH = 16


def losses(controlnet: Any, frozen: Denoiser, rng: Random) -> Losses:
    batch = [scenes.random_scene(rng) for _ in range(BATCH)]
    maps = torch.stack([scenes.random_brightness_map(rng) for _ in batch])
    pictures = scenes.shade(torch.stack([scenes.render(scene) for scene in batch]), maps)
    noisy, timesteps, velocity = add_noise(
        autoencoder.fixed_latents(pictures), frozen.scheduler, True
    )
    captions = [scenes.caption(scene, rng) if rng.random() > 0.1 else "" for scene in batch]
    with torch.autocast("cpu", torch.bfloat16):
        text = frozen.embed(captions).last_hidden_state
        down, middle = controlnet(
            noisy, timesteps, text, maps.expand(-1, 3, -1, -1), return_dict=False
        )
        predicted = frozen.unet(
            noisy,
            timesteps,
            text,
            down_block_additional_residuals=down,
            mid_block_additional_residual=middle,
        ).sample
    return {"denoising": F.mse_loss(predicted.float(), velocity)}
