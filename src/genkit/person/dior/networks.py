"""The generator, which draws a body and dresses it garment by garment, and its discriminators."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from genkit.person import maps
from genkit.person.data.samples import PersonBatch
from genkit.person.dior.flow import FlowEstimator, InstanceNorm, conv_block, pose_maps
from genkit.person.dior.segments import STRIDE, Segment, SegmentEncoder, mask_head
from genkit.person.dior.settings import TryOnSettings
from genkit.person.dior.warping import BONE_CHANNELS, bone_maps, downscale_points, push_pull_fill
from genkit.person.parses import Part


class PoseEncoder(nn.Module):
    def __init__(self, n: int) -> None:
        super().__init__()
        self.joints = nn.Sequential(
            conv_block(18, n, size=7 if n > 16 else 3),
            conv_block(n, 2 * n, 2),
            conv_block(2 * n, 4 * n, 2),
        )
        self.bones = nn.Sequential(
            nn.Conv2d(BONE_CHANNELS, 4 * n, 1), nn.LeakyReLU(0.2), nn.Conv2d(4 * n, 4 * n, 1)
        )
        self.gain = nn.Parameter(torch.full((4 * n, 1, 1), 0.2))

    def forward(self, points: Tensor, shape: maps.Shape) -> Tensor:
        joints: Tensor = self.joints(pose_maps(points, shape))
        bones: Tensor = self.bones(bone_maps(downscale_points(points, STRIDE), joints.shape[-2:]))
        return bones + (self.gain * joints).to(bones.dtype)


class StyleBlock(nn.Module):
    """Two instance-normalised convolutions, scaled and shifted at each place by (T, M)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_texture = nn.Conv2d(channels, 4 * channels, 1)
        self.from_mask = nn.Parameter(torch.zeros(channels, 1, 1))
        self.norm = InstanceNorm()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.second.weight)

    def forward(self, z: Tensor, texture: Tensor, mask: Tensor) -> Tensor:
        styles = self.from_texture(texture + mask * self.from_mask.to(mask.dtype)).chunk(4, dim=1)
        for layer, scale, shift in zip(
            (self.first, self.second), styles[:2], styles[2:], strict=True
        ):
            z = layer(F.leaky_relu(torch.addcmul(shift, self.norm(z).to(scale.dtype), scale), 0.2))
        return z


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.LeakyReLU(0.2), second)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


def _upsample_block(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.Upsample(scale_factor=2),
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.LeakyReLU(0.2),
    ]


class Body(NamedTuple):
    z: Tensor
    logits: Tensor  # of the bare figure


class Generator(nn.Module):
    def __init__(self, settings: TryOnSettings) -> None:
        super().__init__()
        n = settings.width
        self.pose = PoseEncoder(n)
        self.segments = SegmentEncoder(settings)
        self.skin = nn.Linear(3, 4 * n)
        self.figure = mask_head(4 * n, 2 * n)
        self.body_blocks = nn.ModuleList(StyleBlock(4 * n) for _ in range(2))
        self.garment_block = StyleBlock(4 * n)
        self.decoder = nn.Sequential(
            *(Residual(4 * n) for _ in range(settings.decoder_blocks)),
            *_upsample_block(4 * n, 2 * n),
            *_upsample_block(2 * n, n),
            nn.Conv2d(n, 3, 3, padding=1),
        )

    def encode(
        self, people: PersonBatch, parts: Sequence[Part], offsets: Tensor, pose: Tensor
    ) -> list[Segment]:
        """A segment for each of `parts`, all in one pass."""
        kinds = torch.tensor(parts, device=pose.device).repeat_interleave(len(pose))
        pictures, labels, offsets, pose = (
            torch.cat([each] * len(parts))
            for each in (people.pictures, people.parts, offsets, pose)
        )
        masks = (labels == kinds[:, None, None])[:, None].float()
        encoded = self.segments(pictures, masks, kinds, offsets, pose)
        return [
            Segment(*pair) for pair in zip(*(t.chunk(len(parts)) for t in encoded), strict=True)
        ]

    def body(
        self, pose: Tensor, wearer: PersonBatch, scene: PersonBatch, kept: Sequence[Segment]
    ) -> Body:
        """The background outside the figure, the mean skin inside it, and the head and shoes."""
        # A parse's edge is never exact, so the rim of the person does not count as background.
        clear = 1 - maps.dilate((scene.parts != Part.BACKGROUND)[:, None].float(), 1)
        texture = self.segments.texture(
            push_pull_fill(scene.pictures, clear), torch.ones_like(clear)
        )
        bare = ((wearer.parts == Part.SKIN) + 0.2 * (wearer.parts == Part.HEAD))[:, None]
        colour = (wearer.pictures * bare).sum((-2, -1)) / bare.sum((-2, -1)).clamp_min(1e-3)
        figure = Segment(self.skin(colour)[..., None, None], self.figure(pose).float())
        for segment in (figure, *kept):
            texture = texture + segment.mask * (segment.texture - texture)
        z = pose + texture
        for block in self.body_blocks:
            z = z + block(z, texture, figure.mask)
        return Body(z, figure.logits)

    def dress(self, z: Tensor, pose: Tensor, garments: Sequence[Segment]) -> Tensor:
        """Z ← M·block(Z) + (1 − M)·Z for each garment in order, then the decoder."""
        for garment in garments:
            mask = garment.mask
            covered = pose + garment.texture + self.garment_block(z, garment.texture, mask)
            z = z + mask * (covered - z)
        return torch.tanh(self.decoder(z).float())


class DiOr(nn.Module):
    def __init__(self, settings: TryOnSettings) -> None:
        super().__init__()
        self.flow, self.generator = FlowEstimator(settings.flow_width), Generator(settings)

    def offsets(self, people: PersonBatch, points: Tensor) -> Tensor:
        offsets: Tensor = self.flow(people.pictures, people.points, points)[STRIDE][0]
        return offsets


def patch_discriminator(conditions: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for c_in, c_out in ((3 + conditions, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [spectral_norm(nn.Conv2d(c_in, c_out, 4, 2, 1)), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, spectral_norm(nn.Conv2d(4 * width, 1, 3, padding=1)))
