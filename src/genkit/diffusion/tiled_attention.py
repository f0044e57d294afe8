"""Attention as plain matrix products, for processors on which they beat torch's fused kernel."""

import torch
import torch.nn.functional as F
from torch import Tensor

_TILE = 2**20  # scores
_LANES = 16  # a product whose width is no multiple of this takes twice as long


def tiled_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """softmax(scale·QKᵀ)·V for (heads, positions, width), a cache-sized block of rows at a time."""
    rows = max(_TILE // key.shape[1], 1)
    width = value.shape[-1]
    heads = zip(query * scale, key.mT.contiguous(), F.pad(value, (0, -width % _LANES)), strict=True)
    tiles = [(some @ k).softmax(-1) @ v for q, k, v in heads for some in q.split(rows)]
    return torch.cat(tiles)[:, :width].view_as(query)
