"""DINOv2-small's forward pass. Importing transformers would take longer than a whole try-on."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from genkit.metrics.timm_models import imagenet_normalize

PATCH, WIDTH = 14, 384
LAYERS = (4, 8, 12)  # whose outputs the head reads
_HEADS = 6


class Dinov2:
    def __init__(self, file: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._weights = {name: w.to(device, dtype) for name, w in load_file(file).items()}
        self._dtype = dtype

    @torch.no_grad()
    def __call__(self, pictures: Tensor, grid: tuple[int, int]) -> Tensor:
        """(n, rows, columns, 3 × 384), from pictures in [0, 1] that are resized to the `grid`."""
        x, outputs = self._embed(pictures, grid), []
        for layer in range(max(LAYERS)):
            x = self._block(x, f"encoder.layer.{layer}")
            if layer + 1 in LAYERS:
                outputs.append(F.layer_norm(x[:, 1:], (WIDTH,)))
        return torch.cat(outputs, dim=-1).reshape(len(pictures), *grid, -1)

    def _embed(self, pictures: Tensor, grid: tuple[int, int]) -> Tensor:
        size = grid[0] * PATCH, grid[1] * PATCH
        pixels = F.interpolate(pictures, size, mode="bilinear", antialias=True)
        projection = self._pair("embeddings.patch_embeddings.projection")
        patches = F.conv2d(imagenet_normalize(pixels).to(self._dtype), *projection, stride=PATCH)
        positions = self._weights["embeddings.position_embeddings"]
        side = math.isqrt(positions.shape[1])
        square = positions[:, 1:].mT.unflatten(2, (side, side))
        patches += F.interpolate(square.float(), grid, mode="bicubic").to(self._dtype)
        first = self._weights["embeddings.cls_token"] + positions[:, :1]
        return torch.cat([first.expand(len(patches), -1, -1), patches.flatten(2).mT], dim=1)

    def _block(self, x: Tensor, name: str) -> Tensor:
        y = F.layer_norm(x, (WIDTH,), *self._pair(f"{name}.norm1"), eps=1e-6)
        query, key, value = (
            F.linear(y, *self._pair(f"{name}.attention.attention.{role}"))
            .unflatten(-1, (_HEADS, -1))
            .transpose(1, 2)
            for role in ("query", "key", "value")
        )
        y = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        y = F.linear(y, *self._pair(f"{name}.attention.output.dense"))
        x = x + y * self._weights[f"{name}.layer_scale1.lambda1"]
        y = F.layer_norm(x, (WIDTH,), *self._pair(f"{name}.norm2"), eps=1e-6)
        y = F.gelu(F.linear(y, *self._pair(f"{name}.mlp.fc1")))
        y = F.linear(y, *self._pair(f"{name}.mlp.fc2"))
        return x + y * self._weights[f"{name}.layer_scale2.lambda1"]

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
