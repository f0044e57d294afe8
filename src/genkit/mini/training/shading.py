"""Brightness maps laid over scenes: what the ControlNet obeys and the VAE must carry."""

from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.mini.training.scenes import SIDE

_PULL = 0.42  # how far black or white in the map draws a scene towards itself


def random_map(rng: Random) -> Tensor:
    """(1, SIDE, SIDE) in [0, 1]: QR-like squares or smooth light, on a neutral grey."""
    square = rng.choice((2, 2, 2, 2, 4, 8))
    field = torch.rand(1, 1, SIDE // square, SIDE // square)
    if rng.random() < 0.15:
        return F.interpolate(field[..., :6, :6], SIDE, mode="bicubic")[0].clamp(0, 1)
    # Steered symbols have large even areas, so the odds of a light square vary over the map.
    odds = F.interpolate(torch.rand(1, 1, 4, 4), field.shape[-1], mode="bilinear")
    light = field < 0.5 + (odds - 0.5) * rng.choice((0, 1, 3))
    squares = F.interpolate(light.float(), SIDE)[0]
    top, bottom, left, right = (rng.choice((0, 2, 2, 4, 6)) for _ in range(4))
    inner = squares[:, top : SIDE - bottom, left : SIDE - right]
    return F.pad(inner, (left, right, top, bottom), value=rng.choice((0.5, 0.5, 1.0)))


def shade(picture: Tensor, brightness: Tensor) -> Tensor:
    """Lighten the picture where the map is above mid-grey, and darken it where below."""
    signed = 2 * brightness - 1
    return picture + _PULL * signed.abs() * (signed.sign() - picture)
