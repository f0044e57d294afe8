"""The judge's losses. Blobs in a subject's colours are negatives, so that it must know shapes."""

from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from genkit.mini import words
from genkit.mini.judge import GRID, SIDE, Detector
from genkit.mini.training import scenes
from genkit.runtime.training import Losses

BATCH = 24
_IGNORE_INDEX = -100  # cross_entropy skips these
_POSITIVE_RADIUS, _IGNORE_RADIUS = 4.5, 8.5  # pixels from a figure's centre


def losses(detector: Detector, rng: Random) -> Losses:
    pictures, subjects, colours = map(
        torch.stack, zip(*(_example(rng) for _ in range(BATCH)), strict=True)
    )
    with torch.autocast("cpu", torch.bfloat16):
        subject_logits, colour_logits = detector(
            pictures.contiguous(memory_format=torch.channels_last)
        )
    class_weights = torch.tensor([0.2] + [1.0] * len(words.SUBJECTS))
    return {
        "subject": F.cross_entropy(subject_logits, subjects, class_weights),
        "colour": 0.2 * F.cross_entropy(colour_logits, colours),
    }


def _example(rng: Random) -> tuple[Tensor, Tensor, Tensor]:
    scene = scenes.random_scene(rng, off_grid=True)
    picture = scenes.render(scene, night=rng.random() < 0.15)
    subjects = torch.zeros(GRID, GRID, dtype=torch.long)
    colours = torch.full_like(subjects, _IGNORE_INDEX)
    cells = (torch.arange(GRID) + 0.5) * SIDE / GRID
    for figure in scene.figures:
        if rng.random() < 0.15:
            _distort(picture, figure, rng)
            continue
        x, y = ((cells - at - figure.side / 2).abs() for at in (figure.x, figure.y))
        distance = torch.maximum(y[:, None], x)
        subjects[(distance < _IGNORE_RADIUS) & (subjects == 0)] = _IGNORE_INDEX
        subjects[distance < _POSITIVE_RADIUS] = figure.subject_label
        colours[distance < _POSITIVE_RADIUS] = figure.colour_label
    picture = gaussian_blur(picture, [5, 5], [rng.uniform(0.1, 1.0)] * 2)
    tint = 0.04 * torch.randn(3, 1, 1) + rng.uniform(0, 0.05) * torch.randn_like(picture)
    return picture * rng.uniform(0.9, 1.1) + tint, subjects, colours


def _distort(picture: Tensor, figure: scenes.Figure, rng: Random) -> None:
    """Keep the figure's colours and lose its features."""
    square = picture[:, figure.y : figure.y + figure.side, figure.x : figure.x + figure.side]
    if rng.random() < 0.5:
        square[:] = gaussian_blur(square, [15, 15], [figure.side / 7] * 2)
        return
    warp = F.interpolate(torch.rand(1, 2, 4, 4) * 2 - 1, figure.side, mode="bicubic")
    straight = F.affine_grid(torch.eye(2, 3)[None], [1, *square.shape], align_corners=False)
    grid = straight.flip(1) + 0.5 * warp.permute(0, 2, 3, 1)
    square[:] = F.grid_sample(square[None], grid, padding_mode="border", align_corners=False)[0]
