"""The two losses of scanning-robust perceptual guidance (Liao et al., arXiv 2403.15878)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.qr.grid import LUMA
from genkit.qr.settings import KERNEL_SUM

_DARK_BELOW, _LIGHT_ABOVE = 0.45, 0.65


def modules_of(pixels: Tensor, x: int, y: int, module: int, side: int) -> Tensor:
    """The grey of a (1, 3, height, width) picture, as (side, side, module, module)."""
    square = pixels[0, :, y : y + side * module, x : x + side * module]
    grey = torch.einsum("chw,c->hw", square, square.new_tensor(LUMA))
    return grey.view(side, module, side, module).transpose(1, 2)


def centres(modules: Tensor) -> Tensor:
    """The mean of each module's central third."""
    edge = modules.shape[-1] // 3
    return modules[..., edge : modules.shape[-1] - edge, edge : modules.shape[-1] - edge].mean(
        (-2, -1)
    )


def pixel_error(grey: Tensor, light: Tensor) -> Tensor:
    """E: how far a grey is on the wrong side of its threshold."""
    return 2 * torch.where(light, _LIGHT_ABOVE - grey, grey - _DARK_BELOW).relu()


def centre_weights(module: int) -> Tensor:
    """W / ΣW: a Gaussian with σ = 1.5 pixels in 20, cut off at a tenth of its peak."""
    along = (torch.arange(module) - (module - 1) / 2) / (0.075 * module)
    exponent = -0.5 * (along[:, None] ** 2 + along**2)
    weights = (exponent - exponent.max()).exp()
    weights = weights * (weights >= 0.1)
    return weights / weights.sum()


def scanning_loss(modules: Tensor, light: Tensor, weight: float = 1) -> Tensor:
    """λ₁·SRL: the mean over modules of φ · Σ W·E, where φ is 0 once a module's centre is right.

    W has the authors' sum whatever the module's size, so λ₁ has their meaning at every size.
    """
    unfinished = pixel_error(centres(modules.detach()), light) > 0
    errors = pixel_error(modules, light[..., None, None])
    by_module = (errors * centre_weights(modules.shape[-1]).to(errors)).sum((-2, -1))
    return weight * KERNEL_SUM * (unfinished * by_module).mean()


def perceptual_loss(features: Sequence[Tensor], reference: Sequence[Tensor]) -> Tensor:
    """LPIPS's form without its learned weights: the distance between unit feature vectors."""
    distances = [
        (F.normalize(a.float(), dim=1) - F.normalize(b.float(), dim=1)).square().sum(1).mean()
        for a, b in zip(features, reference, strict=True)
    ]
    return torch.stack(distances).sum()
