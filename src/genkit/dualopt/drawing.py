"""A layout as a picture."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from genkit.dualopt.layout import Box
from genkit.runtime.sheet import font

_COLOURS = ("#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#ff7f0e", "#17becf", "#8c564b", "#e377c2")


def draw_boxes(boxes: Sequence[Box], background: Image.Image) -> Image.Image:
    picture = background.copy()
    draw = ImageDraw.Draw(picture)
    label_font = font(max(picture.size) // 32)
    phrases = list(dict.fromkeys(box.phrase for box in boxes))
    for box in boxes:
        colour = _COLOURS[phrases.index(box.phrase) % len(_COLOURS)]
        x0, y0, x1, y1 = (edge * side for edge, side in zip(box.box, picture.size * 2, strict=True))
        draw.rectangle((x0, y0, x1, y1), outline=colour, width=max(picture.size) // 200 + 1)
        corner = (x0 + 3, y0 + 1)
        _, _, right, bottom = draw.textbbox(corner, box.phrase, label_font)
        draw.rectangle((x0, y0, right + 3, bottom + 3), colour)
        draw.text(corner, box.phrase, "white", label_font)
    return picture
