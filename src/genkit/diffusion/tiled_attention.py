"""Long self-attention on a CPU as plain products, a cache-sized block of rows at a time."""

from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.attention_processor import AttnProcessor2_0
from torch import Tensor

_LONG = 1024  # positions
_TILE = 2**20  # scores for each thread
_LANES = 16  # a product whose width is no multiple of this takes twice as long


def tiled_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """softmax(scale·QKᵀ)·V for (heads, positions, width)."""
    width = value.shape[-1]
    padded = F.pad(value, (0, -width % _LANES))
    output: Tensor = _Attention.apply(query * scale, key, padded)
    return output[..., :width]


class TiledSelfAttention(AttnProcessor2_0):  # type: ignore[misc]
    def __call__(self, layer: Any, x: Tensor, **more: Any) -> Any:
        if x.shape[1] < _LONG:
            return super().__call__(layer, x, **more)
        projections = (
            layer.head_to_batch_dim(to(x)) for to in (layer.to_q, layer.to_k, layer.to_v)
        )
        query, key, value = projections
        return layer.to_out[0](
            layer.batch_to_head_dim(tiled_attention(query, key, value, layer.scale))
        )


def _rows(key: Tensor) -> int:
    return max(_TILE * torch.get_num_threads() // key.shape[1], 1)


def _weights(queries: Tensor, keys: Tensor) -> Tensor:
    """In oneDNN's layout, as `keys` is. Its softmax takes half the time of torch's own."""
    return F.linear(queries.to_mkldnn(), keys).softmax(-1)


class _Attention(torch.autograd.Function):
    """The backward pass works each tile out again, where autograd would keep them all."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        tiles = []
        for q, k, v in zip(query, key, value, strict=True):
            keys, values = k.to_mkldnn(), v.T.to_mkldnn()
            tiles += [F.linear(_weights(s, keys), values).to_dense() for s in q.split(_rows(key))]
        output: Tensor = torch.cat(tiles).unflatten(0, query.shape[:2])
        context.save_for_backward(query, key, value, output)
        return output

    @staticmethod
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value, output = context.saved_tensors
        # Each row's mean of its weights' gradients, which softmax's own gradient takes off.
        means = (d_output.float() * output).sum(-1, keepdim=True).to(query.dtype)
        d_query = torch.empty_like(query)
        # Transposed, so that the long side is the products' width; in fp32, as sums of many tiles.
        d_key, d_value = (x.new_zeros(x.mT.shape, dtype=torch.float32) for x in (key, value))
        for head, (k, v) in enumerate(zip(key, value, strict=True)):
            keys, padded = k.to_mkldnn(), F.pad(k, (0, -k.shape[1] % _LANES))
            tiles = (x[head].split(_rows(key)) for x in (query, d_output, means, d_query))
            for q, d_out, mean, d_q in zip(*tiles, strict=True):
                weights = _weights(q, keys).to_dense()
                d_scores = torch.addmm(-mean, d_out, v.T).mul_(weights)
                d_q.copy_((d_scores @ padded)[:, : q.shape[1]])
                d_key[head] += q.T.contiguous() @ d_scores
                d_value[head] += d_out.T.contiguous() @ weights
        return d_query, d_key.mT.to(key.dtype), d_value.mT.to(value.dtype)
