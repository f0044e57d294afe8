"""G1 draws the person in the new pose, G2 adds detail, and D is the discriminator of pairs."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from genkit.person import maps
from genkit.person.pg2.attention import CoTBlock
from genkit.person.pg2.settings import PoseSettings

DISC_RADIUS = 4
_BOTTLENECK = 64

Layer = Callable[[int], nn.Module]


def _conv3x3(width: int) -> nn.Module:
    return nn.Conv2d(width, width, 3, padding=1)


class Residual(nn.Sequential):
    def __init__(self, width: int, layer: Layer) -> None:
        super().__init__(layer(width), nn.ReLU(), layer(width), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = super().forward(x)  # type: ignore[no-untyped-call]
        return x + change


class UNet(nn.Module):
    """Level n is n times `width` wide. `middle` lies between the two halves and keeps the shape."""

    def __init__(self, inputs: int, width: int, levels: int, layer: Layer, middle: nn.Module):
        super().__init__()
        widths = [width * level for level in range(1, levels + 1)]
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(c_in, c_out, 3, stride=2 if level else 1, padding=1),
                nn.ReLU(),
                Residual(c_out, layer),
            )
            for level, (c_in, c_out) in enumerate(zip([inputs, *widths], widths, strict=False))
        )
        self.middle = middle
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(below + c_out, c_out, 1), nn.ReLU(), Residual(c_out, layer))
            for below, c_out in zip([widths[-1], *widths[::-1]], widths[::-1], strict=False)
        )
        self.out = nn.Conv2d(width, 3, 3, padding=1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in self.down:
            x = level(x)
            skips.append(x)
        x = self.middle(x)
        for level, skip in zip(self.up, reversed(skips), strict=True):
            x = level(torch.cat([F.interpolate(x, skip.shape[-2:]), skip], dim=1))
        picture: Tensor = self.out(x)
        return picture.float()


class Bottleneck(nn.Module):
    """Through 64 numbers and back, so that any pixel can reach any other."""

    def __init__(self, values: int) -> None:
        super().__init__()
        self.squeeze, self.spread = nn.Linear(values, _BOTTLENECK), nn.Linear(_BOTTLENECK, values)

    def forward(self, x: Tensor) -> Tensor:
        last = x.permute(0, 2, 3, 1)
        spread: Tensor = self.spread(self.squeeze(last.flatten(1)))
        return spread.view(last.shape).permute(0, 3, 1, 2)


class PG2(nn.Module):
    def __init__(self, settings: PoseSettings) -> None:
        super().__init__()
        levels, (across, down) = settings.levels, settings.size
        deepest = settings.width * levels * across * down // 4 ** (levels - 1)
        layer = partial(CoTBlock, max_keys=settings.keys) if settings.cot else _conv3x3
        self.g1 = UNet(3 + 18, settings.width, levels, _conv3x3, Bottleneck(deepest))
        self.g2 = UNet(3 + 3, settings.refiner_width, levels - 2, layer, nn.Identity())

    def coarse(self, source: Tensor, points: Tensor) -> Tensor:
        pose = maps.discs(points, source.shape[-2:], DISC_RADIUS)
        picture: Tensor = self.g1(torch.cat([source, pose], dim=1))
        return picture

    def refine(self, source: Tensor, coarse: Tensor) -> Tensor:
        difference: Tensor = self.g2(torch.cat([source, coarse], dim=1))
        return coarse + difference


class Discriminator(nn.Module):
    """Demir and Unal's: shared early layers, then one score for the whole and a map of patches."""

    def __init__(self, settings: PoseSettings) -> None:
        super().__init__()
        width, (across, down) = settings.critic_width, settings.size
        self.shared = nn.Sequential(
            *_downsample_block(6, width), *_downsample_block(width, 2 * width)
        )
        whole = nn.Sequential(
            *_downsample_block(2 * width, 4 * width),
            *_downsample_block(4 * width, 8 * width),
            nn.Flatten(),
            spectral_norm(nn.Linear(8 * width * (across // 16) * (down // 16), 1)),
        )
        self.branches = nn.ModuleList([whole])
        if settings.patch_branch:
            hidden = spectral_norm(nn.Conv2d(2 * width, 4 * width, 3, padding=1))
            score = spectral_norm(nn.Conv2d(4 * width, 1, 3, padding=1))
            self.branches.append(nn.Sequential(hidden, nn.LeakyReLU(0.2), score))

    def forward(self, source: Tensor, candidate: Tensor) -> list[Tensor]:
        features = self.shared(torch.cat([source, candidate], dim=1))
        return [branch(features).float() for branch in self.branches]


def _downsample_block(inputs: int, outputs: int) -> list[nn.Module]:
    return [spectral_norm(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.LeakyReLU(0.2)]
