"""Cross-attention maps, and the losses on them. Maps and masks are (phrases, height, width)."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor


class _StopForward(Exception):
    pass


class AttentionProbe:
    """The coarsest cross-attention layers of the down and up blocks: five at 16×16 in SD 1."""

    def __init__(self, unet: Any) -> None:
        down = [i for i, block in enumerate(unet.down_blocks) if hasattr(block, "attentions")]
        up = next(block for block in unet.up_blocks if hasattr(block, "attentions"))
        self._level = down[-1]
        self.layers = [
            transformer.attn2
            for block in (unet.down_blocks[self._level], up)
            for attention in block.attentions
            for transformer in attention.transformer_blocks
        ]

    def grid(self, latents: Tensor) -> tuple[int, int]:
        height, width = (-(-side // 2**self._level) for side in latents.shape[-2:])
        return height, width

    def read(self, run: Callable[[], object]) -> Tensor:
        """(positions, tokens) for `run`'s one sample, averaged over heads and layers."""
        maps: list[Tensor] = []

        def record(layer: Any, arguments: tuple[Tensor, ...], options: dict[str, Any]) -> None:
            query = layer.head_to_batch_dim(layer.to_q(arguments[0])).float()
            key = layer.head_to_batch_dim(layer.to_k(options["encoder_hidden_states"])).float()
            maps.append((query @ key.mT * layer.scale).softmax(-1).mean(0))
            if layer is self.layers[-1]:
                raise _StopForward

        with ExitStack() as hooks, suppress(_StopForward):
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
            run()
        return torch.stack(maps).mean(0)


def box_masks(edges: Tensor, height: int, width: int) -> Tensor:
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
