"""How badly attention misses its boxes. Maps and masks are (phrases, height, width)."""

import torch
from torch import Tensor


def coverage(edges: Tensor, height: int, width: int) -> Tensor:
    """The share of each cell that each of (boxes, 4) covers, so that tiny boxes survive."""

    def along(low: Tensor, high: Tensor, cells: int) -> Tensor:
        start = torch.arange(cells, device=edges.device)
        inside = (high[:, None] * cells).minimum(start + 1) - (low[:, None] * cells).maximum(start)
        return inside.clamp(min=0)

    x0, y0, x1, y1 = edges.T
    return along(y0, y1, height)[:, :, None] * along(x0, x1, width)[:, None, :]


def outside_share(attention: Tensor, masks: Tensor) -> Tensor:
    """L_dynamic: the share of each phrase's attention that falls outside its box."""
    inside = (attention * masks).sum((-2, -1))
    return (1 - inside / attention.sum((-2, -1)).clamp(min=1e-12)).sum()


def inside_shortfall(attention: Tensor, masks: Tensor) -> Tensor:
    """L_text or L_layout: the mean of (1 − A)² inside each box."""
    area = masks.sum((-2, -1)).clamp(min=1e-12)
    return (((1 - attention) ** 2 * masks).sum((-2, -1)) / area).sum()
