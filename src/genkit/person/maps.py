"""Keypoints as pictures. `points` is (n, 18, 2) in pixels, NaN where a joint is not seen."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.person.keypoints import LIMBS, SKELETON

_FAR = 1e4
_OUTLINE = [(2, 8), (5, 11), (8, 11), (2, 11), (5, 8), (16, 17), (2, 16), (5, 17), (1, 16), (1, 17)]

Shape = Sequence[int]  # height and width


def pixel_grid(shape: Shape, like: Tensor) -> Tensor:
    """(height, width, 2): the x and y of every pixel."""
    y, x = (torch.arange(side, device=like.device, dtype=torch.float32) for side in shape)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


def _squared_offsets(points: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Down and across, shaped so that whatever joins them comes out channels-last."""
    x, y = points.nan_to_num(_FAR)[:, None, None].unbind(-1)
    rows, columns = (torch.arange(side, device=points.device) for side in shape)
    return (rows[:, None, None] - y).square(), (columns[:, None] - x).square()


def discs(points: Tensor, shape: Shape, radius: float) -> Tensor:
    down, across = _squared_offsets(points, shape)
    return (down <= radius**2 - across).permute(0, 3, 1, 2).float()


def gaussians(points: Tensor, shape: Shape, sigma: float) -> Tensor:
    down, across = (
        torch.exp(-offset / (2 * sigma**2)) for offset in _squared_offsets(points, shape)
    )
    # Tails this small would multiply to denormal numbers, which a CPU is slow with.
    return (F.threshold(down, 1e-4, 0) * F.threshold(across, 1e-4, 0)).permute(0, 3, 1, 2)


def squared_distances(starts: Tensor, ends: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """From each (x, y) to each segment: (n, segments, height, width). NaN for an unseen one."""
    start_x, start_y = starts[..., None, None].unbind(-3)
    run, rise = (ends - starts)[..., None, None].unbind(-3)
    length = (run**2 + rise**2).clamp_min(1e-6)
    x, y = x - start_x, y - start_y
    along = (x * (run / length) + y * (rise / length)).clamp_(0, 1)
    return (x - along * run).square_().add_((y - along * rise).square_())


def pose_mask(points: Tensor, shape: Shape, radius: float = 4) -> Tensor:
    """PG²'s M, (n, 1, height, width): strokes along the body, closed with a 5×5 element."""
    first, second = zip(*{*SKELETON, *LIMBS, *_OUTLINE}, strict=True)
    y, x = (torch.arange(side, device=points.device) for side in shape)
    distances = squared_distances(points[:, first], points[:, second], x, y[:, None])
    strokes = (distances.nan_to_num_(_FAR).amin(dim=1, keepdim=True) <= radius**2).float()
    return 1 - dilate(1 - dilate(strokes, 2), 2)


def dilate(mask: Tensor, reach: int) -> Tensor:
    side = 2 * reach + 1
    return F.max_pool2d(F.max_pool2d(mask, (1, side), 1, (0, reach)), (side, 1), 1, (reach, 0))
