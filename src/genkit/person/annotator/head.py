"""The trained part: attention over DINOv2's patches, then a decoder that sees the pixels too."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genkit.person.annotator import dinov2
from genkit.person.keypoints import Joint

PATCH_STRIDE = 16  # pixels of the head's picture to one of DINOv2's patches
PARSE_STRIDE, JOINT_STRIDE = 2, 8
# LIP's names. Arms, legs and shoes get their side from the skeleton afterwards.
CLASSES = (
    "background", "hat", "hair", "sunglasses", "upperclothes", "dress", "coat", "socks", "pants",
    "scarf", "skirt", "face", "leftarm", "leftleg", "leftshoe", "bag",
)  # fmt: skip
_WIDTH, _HEADS, _BLOCKS = 192, 4, 3


class _Block(nn.Module):
    """A depthwise convolution gives position, so that a picture of any shape will do."""

    def __init__(self) -> None:
        super().__init__()
        self.position = nn.Conv2d(_WIDTH, _WIDTH, 5, padding=2, groups=_WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)
        self.query, self.key_value = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 3 * _WIDTH),
            nn.GELU(),
            nn.Linear(3 * _WIDTH, _WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.position(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        y = self.norm(x)
        pooled = F.avg_pool2d(y.permute(0, 3, 1, 2), 2, ceil_mode=True).permute(0, 2, 3, 1)
        query, key, value = (
            part.flatten(1, 2).unflatten(-1, (_HEADS, -1)).transpose(1, 2)
            for part in (self.query(y), *self.key_value(pooled).chunk(2, dim=-1))
        )
        # On a CPU, the fused kernel's backward pass is several times slower than this.
        attention = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1)
        x = x + self.out((attention @ value).transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)  # type: ignore[no-any-return]


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    kernel = 2 + stride  # 4 at stride 2, so that the grid stays centred
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="bilinear")


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(len(dinov2.LAYERS) * dinov2.WIDTH, _WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(_BLOCKS)), nn.LayerNorm(_WIDTH))
        self.spread = nn.Linear(_WIDTH, 4 * 64)
        self.down = nn.ModuleList([_conv(3, 16, 2), _conv(16, 32, 2), _conv(32, 32, 2)])
        self.eighth = nn.Sequential(_conv(96, 64), _conv(64, 64))
        self.narrow = nn.Conv2d(64, 32, 1)
        self.quarter = nn.Sequential(_conv(64, 32), nn.Conv2d(32, 16, 1))
        self.half_size = nn.Sequential(_conv(32, 16), nn.Conv2d(16, len(CLASSES), 1))
        self.coarse = nn.Conv2d(64, len(CLASSES), 1)
        self.joints = nn.Sequential(_conv(64, 64), last := nn.Conv2d(64, len(Joint), 1))
        assert last.bias is not None
        nn.init.constant_(last.bias, -5)  # a joint is nearly nowhere

    def forward(self, features: Tensor, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the parse and of the joints' heatmaps."""
        x = self.spread(self.blocks(self.project(features))).permute(0, 3, 1, 2)
        skips = [(4 * pictures - 2).contiguous(memory_format=torch.channels_last)]
        for down in self.down:
            skips.append(down(skips[-1]))
        eighth = self.eighth(torch.cat([F.pixel_shuffle(x, 2), skips[3]], dim=1))
        x = self.quarter(torch.cat([_upsample(self.narrow(eighth)), skips[2]], dim=1))
        x = self.half_size(torch.cat([_upsample(x), skips[1]], dim=1))
        coarse = F.interpolate(self.coarse(eighth), scale_factor=4, mode="bilinear")
        return x + coarse, self.joints(eighth)
