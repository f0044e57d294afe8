"""The segment encoder: one part of one photo, as a texture and a soft mask in the wanted pose."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genkit.person.dior.settings import Safe, TryOnSettings
from genkit.person.dior.warping import push_pull_fill, warp
from genkit.person.feature_extractor import FeatureExtractor
from genkit.person.parses import Part

STRIDE = 4
ABSENT = -20.0  # the logit of a part that the photo does not show


class SafeAttention(nn.Module):
    """x·a_h·a_w, from the mean energy of each row and each column."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 16)
        self.mix = nn.Sequential(
            nn.Conv1d(channels, hidden, 1), nn.GroupNorm(1, hidden), nn.Hardswish()
        )
        self.rows, self.columns = nn.Conv1d(hidden, channels, 1), nn.Conv1d(hidden, channels, 1)
        for gate in (self.rows, self.columns):  # at a half each, they would start by quartering x
            assert gate.bias is not None
            nn.init.constant_(gate.bias, 3)

    def forward(self, x: Tensor) -> Tensor:
        energies = self.mix(torch.cat([x.mean(dim=-1), x.mean(dim=-2)], dim=-1))
        of_rows, of_columns = energies.split(list(x.shape[-2:]), dim=-1)
        a_h, a_w = torch.sigmoid(self.rows(of_rows)), torch.sigmoid(self.columns(of_columns))
        return x * a_h[..., :, None] * a_w[..., None, :]


class Segment(NamedTuple):
    texture: Tensor  # (n, C, height/4, width/4)
    logits: Tensor  # (n, 1, height, width)

    @property
    def mask(self) -> Tensor:
        return F.avg_pool2d(self.logits.sigmoid(), STRIDE).to(self.texture.dtype)


def mask_head(inputs: int, width: int) -> nn.Sequential:
    """Three 3×3 convolutions, dilated to see past a hem. Each position gives its 4×4 pixels."""
    return nn.Sequential(
        nn.Conv2d(inputs, width, 3, padding=1),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, width, 3, padding=3, dilation=3),
        nn.LeakyReLU(0.2),
        nn.Conv2d(width, STRIDE**2, 3, padding=1),
        nn.PixelShuffle(STRIDE),
    )


class SegmentEncoder(nn.Module):
    def __init__(self, settings: TryOnSettings) -> None:
        super().__init__()
        n, self.position = settings.width, settings.safe
        self.frozen = (
            FeatureExtractor(settings.joined, None, deepest=2) if settings.joined else None
        )
        joined = self.frozen.widths if self.frozen else {}
        self.layers = nn.ModuleList(
            [
                nn.Conv2d(4, n, 3, padding=1),
                nn.Conv2d(n + joined.get(1, 0), 2 * n, 3, 2, 1),
                nn.Conv2d(2 * n + joined.get(2, 0), 4 * n, 3, 2, 1),
            ]
        )
        self.kind = nn.Embedding(len(Part), 4 * n)
        self.mask = mask_head(4 * n, 2 * n)
        # Forked, so that the other weights start the same wherever SAFE sits.
        with torch.random.fork_rng([]):
            self.safe = nn.Identity() if self.position is Safe.NONE else SafeAttention(4 * n)

    def texture(self, pictures: Tensor, masks: Tensor) -> Tensor:
        """The part's colours are spread past its edge, so a flow that misses still finds them."""
        spread = push_pull_fill(pictures, masks)
        frozen = self.frozen(spread) if self.frozen else {}
        x = torch.cat([spread, masks], dim=1).contiguous(memory_format=torch.channels_last)
        for stride, layer in zip((1, 2), self.layers, strict=False):
            x = F.leaky_relu(layer(x), 0.2)
            x = torch.cat([x, frozen[stride]], dim=1) if stride in frozen else x
        encoded: Tensor = self.layers[-1](x)
        return encoded

    def forward(
        self, pictures: Tensor, masks: Tensor, kinds: Tensor, offsets: Tensor, pose: Tensor
    ) -> Segment:
        encoded = self.texture(pictures, masks)
        if self.position is Safe.BEFORE_WARP:
            encoded = self.safe(encoded)
        moved = warp(encoded, offsets).to(encoded.dtype, memory_format=torch.channels_last)
        attended = moved if self.position is Safe.BEFORE_WARP else self.safe(moved)
        texture = attended if self.position in (Safe.BOTH, Safe.TEXTURE) else moved
        shape = attended if self.position in (Safe.BOTH, Safe.MASK) else moved
        kind = self.kind(kinds)[..., None, None].to(shape.dtype)
        logits = self.mask(shape + pose * kind).float()
        return Segment(texture, logits.masked_fill(masks.amax((-2, -1), keepdim=True) == 0, ABSENT))
