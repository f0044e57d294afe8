"""Sprites for the training scenes, from Noto Color Emoji (Google, SIL Open Font License)."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from genkit.mini.words import COLOURS, SUBJECTS

FONT = "NotoColorEmoji.ttf"
_BITMAP_SIZE = 109  # the only size that the font holds
_EMOJI = dict(zip(SUBJECTS, "🐱🐶🐦🐻🦁🐴🐘🐵🐸🐢🐰🐭🎒👓👑🧳🪑🎈🎀🚗🥣 ⏰🍎", strict=True))


@cache
def sprite(subject: str, colour: str | None, side: int) -> Image.Image:
    """A square RGBA picture of the subject, repainted if a colour is given."""
    drawing = _drawing(subject)
    if colour:
        drawing = _repaint(drawing, colour)
    return ImageOps.pad(drawing, (side, side), Image.Resampling.LANCZOS)


@cache
def _drawing(subject: str) -> Image.Image:
    canvas = Image.new("RGBA", (140, 140))
    draw = ImageDraw.Draw(canvas)
    if subject == "bench":  # Unicode has none
        for x in (16, 104):
            draw.rectangle((x, 20, x + 12, 112), fill=(85, 60, 45))
        for y in (22, 46):
            draw.rounded_rectangle((6, y, 126, y + 15), 4, fill=(190, 125, 65))
        draw.rounded_rectangle((0, 72, 132, 88), 4, fill=(215, 150, 85))
    else:
        font = ImageFont.truetype(FONT, _BITMAP_SIZE)
        draw.text((0, 0), _EMOJI[subject], font=font, embedded_color=True)
    return canvas.crop(canvas.getbbox())


def _repaint(drawing: Image.Image, colour: str) -> Image.Image:
    grey, alpha = np.moveaxis(np.asarray(drawing.convert("LA"), dtype=np.float32), -1, 0)
    shading = grey - np.median(grey[alpha > 128])
    rgb = np.array(COLOURS[colour]) + 0.7 * shading[..., None]
    return Image.fromarray(np.dstack([rgb, alpha]).clip(0, 255).astype(np.uint8))
