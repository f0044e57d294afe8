"""Reads cross-attention from a U-Net, and stops the pass as soon as it has what it needs."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor


class _Enough(Exception):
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
                raise _Enough

        with ExitStack() as hooks, suppress(_Enough):
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(record, with_kwargs=True))
            run()
        return torch.stack(maps).mean(0)
