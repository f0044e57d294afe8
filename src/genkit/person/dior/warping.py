"""Flows. Offsets are (n, 2, height, width): where each pixel looks, in pixels of its own map."""

import torch
import torch.nn.functional as F
from torch import Tensor

from genkit.person import maps
from genkit.person.keypoints import LIMBS, Joint

_HIPS = 18  # a nineteenth point, midway between them
_BONES = [(Joint.NECK, _HIPS), (Joint.NECK, Joint.NOSE), *LIMBS]
_THICKNESS = [0.3, 0.25, 0.12, 0.1, 0.12, 0.1, 0.18, 0.14, 0.18, 0.14]  # in torso lengths
_USUAL_TORSO = 0.28  # of the height, for a pose that shows none
BONE_CHANNELS = 2 * len(_BONES)


def warp(x: Tensor, offsets: Tensor, mode: str = "bilinear") -> Tensor:
    height, width = offsets.shape[-2:]
    places = maps.pixel_grid((height, width), offsets) + offsets.permute(0, 2, 3, 1)
    grid = 2 * places / places.new_tensor([width - 1, height - 1]) - 1
    return F.grid_sample(x.float(), grid.clamp(-1, 1), mode, align_corners=True)


def resize_flow(offsets: Tensor, shape: maps.Shape) -> Tensor:
    return F.interpolate(offsets, tuple(shape), mode="bilinear") * (shape[1] / offsets.shape[-1])


def downscale_points(points: Tensor, stride: int) -> Tensor:
    return (points + 0.5) / stride - 0.5


def _bones(points: Tensor, shape: maps.Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Each bone's start and direction (complex; n, bones, 1, 1), and the torso's length."""
    hips = points[:, [Joint.R_HIP, Joint.L_HIP]].nanmean(dim=1, keepdim=True)
    joints = torch.view_as_complex(torch.cat([points, hips], dim=1).contiguous())[..., None, None]
    starts, ends = (joints[:, list(side)] for side in zip(*_BONES, strict=True))
    length = (ends - starts)[:, :1].abs().nan_to_num(_USUAL_TORSO * shape[0]).clamp_min(1)
    return starts, ends - starts + 1e-3j, length


def _on_bones(points: Tensor, shape: maps.Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's place along each bone (0 to 1) and across it (in torso lengths), and its
    squared distance from the bone in thicknesses. NaN for a bone that is not seen."""
    start, direction, length = _bones(points, shape)
    place = (torch.view_as_complex(maps.pixel_grid(shape, points)) - start) / direction
    along, scale = place.real, direction.abs() / length
    across, beyond = place.imag * scale, (along - along.clamp(0, 1)) * scale
    thickness = points.new_tensor(_THICKNESS)[:, None, None]
    return along, across, (across**2 + beyond**2) / thickness**2


def bone_maps(points: Tensor, shape: maps.Shape) -> Tensor:
    """How near each bone is, and how far along it."""
    along, _, distance = _on_bones(points, shape)
    near = 1 / (1 + distance)
    return torch.cat([near, near * (2 * along.clamp(-1, 2) - 1)], dim=1).nan_to_num(0)


def on_trunk(points: Tensor, shape: maps.Shape) -> Tensor:
    """(n, 1, height, width): the pixels that are nearer the torso than any limb."""
    distance = _on_bones(points, shape)[2].nan_to_num(torch.inf)
    return distance[:, :1] < distance[:, 2:].amin(dim=1, keepdim=True)


def below_waist(points: Tensor, shape: maps.Shape) -> Tensor:
    """(n, 1, height, width): the hips and all beneath them, apart from the arms."""
    along, _, distance = _on_bones(points, shape)
    by_an_arm = distance[:, 2:6].nan_to_num(torch.inf).amin(dim=1, keepdim=True) < 1.2
    return (along[:, :1] > 0.9) & ~by_an_arm


def skeleton_flow(source: Tensor, target: Tensor, shape: maps.Shape) -> Tensor:
    """Every bone carries what lies near it, as in skinning. With no bone seen, nothing moves."""
    along, across, distance = _on_bones(target, shape)
    start, direction, length = _bones(source, shape)
    places = start + direction * torch.complex(along, across * length / direction.abs())
    moves = torch.view_as_real(places) - maps.pixel_grid(shape, source)
    weights = ((distance + 0.1) ** -3).masked_fill(moves[..., 0].isnan(), 0)[..., None]
    blended = (weights * moves.nan_to_num(0)).sum(1) / weights.sum(1).clamp_min(1e-20)
    return blended.permute(0, 3, 1, 2)


def push_pull_fill(pictures: Tensor, masks: Tensor) -> Tensor:
    """The pictures where `masks` is 1, and a smooth continuation of that elsewhere."""
    sums, weights = [F.avg_pool2d(pictures * masks, 4)], [F.avg_pool2d(masks, 4)]
    while max(sums[-1].shape[-2:]) > 1:
        sums.append(F.avg_pool2d(sums[-1], 2, ceil_mode=True))
        weights.append(F.avg_pool2d(weights[-1], 2, ceil_mode=True))
    colours = torch.zeros_like(sums[-1])
    for total, weight in zip(reversed(sums), reversed(weights), strict=True):
        trust = (4 * weight).clamp_max(1) if total is not sums[-1] else weight.sign()
        coarser = F.interpolate(colours, total.shape[-2:], mode="bilinear")
        colours = coarser.lerp(total / weight.clamp_min(1e-8), trust)
    return F.interpolate(colours, pictures.shape[-2:], mode="bilinear").lerp(pictures, masks)
