"""What makes a network's pass faster without changing what it computes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from diffusers.models.attention import FeedForward
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn

from genkit.diffusion.tiled_attention import TiledSelfAttention
from genkit.runtime.device import Hardware

_LARGE, _ROWS = 2**20, 512  # a feed-forward layer's inputs, and a tile of them for each thread
_WIDE = 256  # channels
_MOST_SHAPES = 256  # one function serves every block, at each of its widths and sizes


@contextmanager
def rows_shared(network: Any, rows: int) -> Iterator[None]:
    """For a U-Net whose rows hold one latent under different prompts.

    They are alike until the first cross-attention, so the blocks before it run on one row. That
    spares one of the five self-attentions at full size, which are the costliest layers.
    """

    def first_row(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(tensor[:1] for tensor in inputs)

    def every_row(layer: Any, inputs: Any, output: Tensor) -> Tensor:
        return torch.cat([output] * rows)

    block = network.down_blocks[0]
    # SDXL adds a summary of the prompt to the timestep, so its rows differ from the start.
    alike = rows > 1 and hasattr(block, "attentions") and not network.config.addition_embed_type
    with ExitStack() as hooks:
        if alike and not network.config.only_cross_attention:
            for layer in (block.resnets[0], block.attentions[0].transformer_blocks[0].attn1):
                hooks.enter_context(layer.register_forward_pre_hook(first_row))
                hooks.enter_context(layer.register_forward_hook(every_row))
        yield


def _feed_forward(layer: Any, x: Tensor) -> Any:
    """Its hidden layer is eight times as wide as `x`, and a tile of it stays in the cache."""
    if x.numel() <= _LARGE:
        return FeedForward.forward(layer, x)
    tiles = x.flatten(0, 1).split(_ROWS * torch.get_num_threads())
    return torch.cat([FeedForward.forward(layer, tile) for tile in tiles]).view_as(x)


def upsampled_convolution(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """The 3×3 `conv` of `x` with each pixel doubled. Taps that meet the same pixel are added
    first, which leaves four products of every nine."""
    kernel = F.pad(conv.weight.permute(1, 2, 3, 0).flip(1, 2), (0, 0, 1, 1, 1, 1))
    kernel = kernel[:, 1:] + kernel[:, :-1]
    kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
    return F.conv_transpose2d(x, kernel.permute(0, 3, 1, 2), conv.bias, stride=2, padding=1)


def _upsample(layer: Any, x: Tensor, output_size: Any = None) -> Any:
    # On a small map, adding up the taps costs more than it saves.
    if output_size is not None or x[:, 0].numel() < layer.channels:
        return Upsample2D.forward(layer, x, output_size)
    return upsampled_convolution(x, layer.conv)


def tuned(network: Any, hardware: Hardware, compiled: bool = False) -> Any:
    """A U-Net, ControlNet or VAE, set up for this hardware."""
    on_cpu = hardware.device.type == "cpu"
    for name, module in network.named_modules():
        if on_cpu and isinstance(module, Upsample2D) and module.channels >= _WIDE:
            module.forward = partial(_upsample, module)
        if on_cpu and isinstance(module, FeedForward) and not compiled:
            module.forward = partial(_feed_forward, module)
        tiles = name.endswith(("attn1", "fuser.attn")) and hardware.tiles_attention
        if tiles and not (module.is_cross_attention or network.config.upcast_attention):
            module.set_processor(TiledSelfAttention())
    if compiled:
        _compile_blocks(network)
    return network


def _compile_blocks(network: Any) -> None:
    """Fuse the norms and activations of the repeated blocks. Attention stays open to hooks."""
    for module in network.modules():
        if isinstance(module, ResnetBlock2D | FeedForward):
            module.forward = torch.compile(module.forward, dynamic=False)
    torch._dynamo.config.recompile_limit = _MOST_SHAPES
