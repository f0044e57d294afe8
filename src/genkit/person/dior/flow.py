"""The flow estimator, which corrects the skeleton's flow, and its two losses (Ren et al., 2020)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genkit.person import maps
from genkit.person.dior.warping import downscale_points, resize_flow, skeleton_flow, warp

_SIGMA = 6 / 256  # of the height


def pose_maps(points: Tensor, shape: maps.Shape) -> Tensor:
    return maps.gaussians(points, shape, _SIGMA * shape[0])


class InstanceNorm(nn.Module):
    """torch's own layers for this are ten times slower on channels-last pictures on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean((-2, -1), keepdim=True)
        return centred * ((centred * centred).mean((-2, -1), keepdim=True) + 1e-4).rsqrt()


def conv_block(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2)
    return nn.Sequential(layer, InstanceNorm(), nn.LeakyReLU(0.2))


class FlowEstimator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 2, 4, 8, 8)]
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(c_in, c_out, 3, 2, 1), nn.LeakyReLU(0.2))
            for c_in, c_out in zip([3 + 18 + 18, *widths], widths, strict=False)
        )
        self.up = nn.ModuleList(conv_block(widths[n + 1] + widths[n], widths[n]) for n in (3, 2, 1))
        self.at_eighth, self.at_quarter = (nn.Conv2d(widths[n], 2, 3, padding=1) for n in (2, 1))
        for parameter in (*self.at_eighth.parameters(), *self.at_quarter.parameters()):
            nn.init.zeros_(parameter)

    def forward(
        self, pictures: Tensor, source: Tensor, target: Tensor
    ) -> dict[int, tuple[Tensor, Tensor]]:
        """By stride, 8 and 4: the offsets, and the part of them that was learnt."""
        shape = pictures.shape[-2:]
        rough = skeleton_flow(
            downscale_points(source, 4), downscale_points(target, 4), [side // 4 for side in shape]
        )
        roughly_moved = warp(pictures, resize_flow(rough, shape))
        x = torch.cat([roughly_moved, pose_maps(source, shape), pose_maps(target, shape)], dim=1)
        skips = [x := level(x) for level in self.down]
        features = [
            x := level(torch.cat([F.interpolate(x, skip.shape[-2:]), skip], dim=1))
            for level, skip in zip(self.up, skips[3:0:-1], strict=True)
        ]
        moved = (
            (source != target).logical_and(target == target).flatten(1).any(1)[:, None, None, None]
        )
        coarse = self.at_eighth(features[1]).float() * moved
        fine = resize_flow(coarse, rough.shape[-2:]) + self.at_quarter(features[2]).float() * moved
        return {
            stride: (learnt + warp(resize_flow(rough, learnt.shape[-2:]), learnt), learnt)
            for stride, learnt in ((8, coarse), (4, fine))
        }


def sampling_correctness(source: Tensor, target: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
    """exp(−μ/μ_max) − e⁻¹ under `mask`: each sampled feature's likeness over the best one's."""
    source, target = F.normalize(source.float(), dim=1), F.normalize(target.float(), dim=1)
    best = (target.flatten(2).mT @ source.flatten(2)).amax(-1).view_as(mask).float().clamp_min(0.1)
    likeness = F.cosine_similarity(warp(source, offsets), target, eps=1e-3)[:, None]
    missed = torch.exp(-likeness / best) - torch.e**-1
    return (missed * mask).sum() / mask.sum().clamp_min(1)


def affine_residual(offsets: Tensor, size: int) -> Tensor:
    """The squared error of the best affine fit to each size × size patch of the flow."""
    places = F.pad(maps.pixel_grid((size, size), offsets).view(-1, 2), (0, 1), value=1)
    with torch.autocast(offsets.device.type, enabled=False):
        unexplained = torch.eye(size**2, device=offsets.device) - places @ places.pinverse()
        patches = F.unfold(offsets.flatten(0, 1)[:, None], size)
        return (unexplained @ patches).square().sum(1).mean()
