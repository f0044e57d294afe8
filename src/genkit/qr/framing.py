"""What part of a picture is used, and at what size."""

import math
from dataclasses import dataclass

from genkit.diffusion.settings import LARGEST_SIDE, Size
from genkit.qr.master import Box, Master
from genkit.qr.settings import Fit, Placement
from genkit.runtime.pictures import MOST_PIXELS


@dataclass(frozen=True)
class Framing:
    box: Box  # on the picture; a padded one reaches past it
    size: tuple[int, int]

    @classmethod
    def of(
        cls,
        picture: tuple[int, int],
        placement: Placement,
        size: Size | None,
        least: int,
        pixels: int | None,
    ) -> "Framing":
        """Without `size` the picture is not reduced, and its shorter side grows to `least`.

        `pixels` asks for a width alone.
        """
        shape = picture if placement.fit is Fit.WHOLE else size or (1, 1)
        scales = picture[0] / shape[0], picture[1] / shape[1]
        scale = max(scales) if placement.fit is Fit.PAD else min(scales)
        width, height = (max(round(scale * length), 1) for length in shape)
        # A code that fills a crop moves over the picture by taking the crop along.
        follows = placement.fit in (Fit.AUTO, Fit.CROP) and placement.scale == 1
        x, y = (
            math.floor(start_at(share, extent, length) if follows else (length - extent) / 2)
            for share, extent, length in zip(
                placement.centre, (width, height), picture, strict=True
            )
        )
        if size and placement.fit is not Fit.WHOLE:
            return cls((x, y, x + width, y + height), size)
        if size:
            zoom = min(size.width / width, size.height / height)
        elif pixels:
            zoom = pixels / width
        else:
            zoom = max(min(least / min(width, height), LARGEST_SIDE / max(width, height)), 1)
            zoom = min(zoom, math.sqrt(MOST_PIXELS / (width + 1) / (height + 1)))
        return cls(
            (x, y, x + width, y + height),
            (max(round(zoom * width), 1), max(round(zoom * height), 1)),
        )

    @property
    def zoom(self) -> float:
        return self.size[0] / (self.box[2] - self.box[0])

    def applied(self, master: Master) -> Master:
        x0, y0, *_ = self.box
        if self.zoom >= 1 or min(x0, y0) >= 0:
            return master.framed(self.box).resized(self.size)
        # Reduced before it is padded, as a panorama's square would not fit in memory.
        width, height = (max(round(self.zoom * length), 1) for length in master.image.size)
        x, y = round(self.zoom * x0), round(self.zoom * y0)
        return master.resized((width, height)).framed((x, y, x + self.size[0], y + self.size[1]))


def start_at(share: float, extent: float, length: int) -> float:
    """Where something begins that is as near to `share` of the way as it can be and stay whole."""
    return min(max(share * length - extent / 2, 0), length - extent)
