"""What a phone might see of a printed picture."""

import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from genkit.qr.colour import printed

_PRINTED = (22 + 214 * printed(np.linspace(0, 1, 256))).round().tolist()  # grey ink, tinted paper
_FRAME = 600  # pixels
_USUAL_SIDE = 41  # modules: version 6, the densest that a short text gets


def zoom_for(side: int) -> float:
    """A denser symbol is printed larger or scanned from nearer, so its modules stay as large."""
    return max(side / _USUAL_SIDE, 1)


@dataclass(frozen=True)
class Shot:
    """Each view has more than one fault, as real ones do."""

    fill: float = 0.55  # the share of the frame that the picture spans
    turn: float = 2  # degrees
    keystone: float = 0  # how much shorter the far edge is
    softness: float = 0.8  # pixels
    paper: int = 236
    exposure: float = 1
    gamma: float = 1
    falloff: float = 0  # the light lost from one corner to the other
    jpeg: int = 80

    def take(self, grey: Image.Image, seed: int, zoom: float = 1) -> Image.Image:
        frame = round(_FRAME * zoom)
        scale = self.fill * frame / max(grey.size)
        size = max(round(grey.width * scale), 1), max(round(grey.height * scale), 1)
        page = grey.resize(size, Image.Resampling.BOX if scale < 1 else Image.Resampling.BILINEAR)
        seen = (
            page.point(_PRINTED)
            .transform(
                (frame, frame),
                Image.Transform.PERSPECTIVE,
                self._frame_to_picture(frame, size),
                Image.Resampling.BILINEAR,
                fillcolor=self.paper,
            )
            .filter(ImageFilter.GaussianBlur(self.softness))
        )
        ramp = np.linspace(0, self.falloff / 2, frame, dtype=np.float32)
        light = self.exposure * (1 - ramp - ramp[:, None])
        tones = (255 * np.linspace(0, 1, 256, dtype=np.float32) ** self.gamma)[np.asarray(seen)]
        grain = 2.2 * np.random.default_rng(seed).standard_normal(light.shape, np.float32)
        stored = io.BytesIO()
        exposed = Image.fromarray((tones * light + grain).clip(0, 255).astype(np.uint8))
        exposed.save(stored, "JPEG", quality=self.jpeg)
        return Image.open(stored).copy()

    def _frame_to_picture(self, frame: int, size: tuple[int, int]) -> list[float]:
        cos, sin = math.cos(math.radians(self.turn)), math.sin(math.radians(self.turn))
        centred = np.array([[1, 0, -frame / 2], [0, 1, -frame / 2], [0, 0, 1]])
        turned = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        leaning = np.array(
            [[1, 0, 0], [0, 1 + self.keystone / 2, 0], [0, self.keystone / max(size), 1]]
        )
        placed = np.array([[1, 0, size[0] / 2], [0, 1, size[1] / 2], [0, 0, 1]])
        matrix = placed @ leaning @ turned @ centred
        return list((matrix / matrix[2, 2]).ravel()[:8])


SHOTS = {
    "close": Shot(fill=0.95, turn=-1.5),
    "at arm's length": Shot(fill=0.45, turn=4, jpeg=60),
    "across the room": Shot(fill=0.34, turn=-12, keystone=0.06),
    "leaning back": Shot(keystone=0.14, turn=-9),
    "leaning forward": Shot(fill=0.4, keystone=-0.1, turn=100),
    "out of focus": Shot(fill=0.7, softness=2.0, turn=-2),
    "dusk": Shot(fill=0.7, exposure=0.55, turn=3),
    "side light": Shot(falloff=0.35, turn=182),
    "on black": Shot(paper=35, turn=-2.5),
    "washed out": Shot(fill=0.52, gamma=0.6, jpeg=35),
}
