"""The CoT block, with the whitened and saliency terms of Yin et al.'s disentangled attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_GROUP_WIDTH = 16  # narrower groups are slower than none
_FEW_KEYS = 64  # up to here, plain products are faster than the fused kernel


def disentangled_attention(q: Tensor, k: Tensor, v: Tensor, m: Tensor) -> Tensor:
    """Σ_j (softmax_j((q_i − μ_q)ᵀ(k_j − μ_k)/√d) + softmax_j(m_j))·v_j.

    Each is (n, positions, channels), and `m` has one channel. μ_k cancels in the softmax.
    """
    mean = q.mean(dim=1, keepdim=True)
    values = v + m.softmax(dim=1).mT @ v  # the pairwise weights sum to 1, so they carry this too
    if k.shape[1] > _FEW_KEYS:
        return F.scaled_dot_product_attention((q - mean)[:, None], k[:, None], values[:, None])[
            :, 0
        ]
    keys = k.mT / math.sqrt(k.shape[-1])
    return torch.baddbmm(-mean @ keys, q, keys).softmax(dim=-1) @ values


class CoTBlock(nn.Module):
    """K + W_o·attention, where K is the contextual key. Stands in for a 3×3 convolution."""

    def __init__(self, width: int, max_keys: int) -> None:
        super().__init__()
        groups = math.gcd(max(width // _GROUP_WIDTH, 1), 4, width)
        self.context = nn.Conv2d(width, width, 3, padding=1, groups=groups)
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.saliency = nn.Linear(width, 1, bias=False)
        self.max_keys = max_keys

    def forward(self, x: Tensor) -> Tensor:
        context: Tensor = self.context(x)
        pooled, pooled_context = (_positions(self._pooled(t)) for t in (x, context))
        # W_q and W_o are linear, so they can act on the few keys and not on every position.
        keys, values = self.key(pooled_context) @ self.query.weight, self.out(self.value(pooled))
        added = disentangled_attention(_positions(x), keys, values, self.saliency(pooled))
        return context + added.view(len(x), *x.shape[-2:], -1).permute(0, 3, 1, 2)

    def _pooled(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        stride = 1
        while math.ceil(height / stride) * math.ceil(width / stride) > self.max_keys:
            stride *= 2
        return F.avg_pool2d(x, stride, ceil_mode=True)


def _positions(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)
