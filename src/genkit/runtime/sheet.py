"""Pictures side by side, with labels."""

import textwrap
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

_MIN_TILE = 160  # smaller pictures are enlarged by a whole factor, pixel for pixel
_LABEL_LETTERS = 14  # on one line beside a row


def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(max(size, 11))


def labelled_grid(
    rows: Sequence[Sequence[Image.Image]],
    column_labels: Sequence[str],
    row_labels: Sequence[str],
    title: str = "",
) -> Image.Image:
    scale = -(-_MIN_TILE // max(rows[0][0].size))
    width, height = (side * scale for side in rows[0][0].size)
    font_size = max(15, width // 20)
    gap = font_size // 3
    wrapped = [textwrap.fill(label, _LABEL_LETTERS) for label in row_labels]
    label_font = font(font_size)
    widest = max((label_font.getlength(s) for text in wrapped for s in text.split("\n")), default=0)
    left = round(widest) + 2 * font_size if widest else gap
    top = 2 * font_size if any(column_labels) else gap
    size = (left + len(rows[0]) * (width + gap), top + len(rows) * (height + gap))
    footer = textwrap.wrap(title, 2 * size[0] // font_size - 4, max_lines=3)
    size = size[0], size[1] + len(footer) * (font_size + gap) + gap * bool(footer)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for column, label in enumerate(column_labels):
        centre = left + column * (width + gap) + width / 2
        draw.text((centre, top / 2), label, "black", label_font, anchor="mm")
    for index, (row, label) in enumerate(zip(rows, wrapped, strict=True)):
        y = top + index * (height + gap)
        draw.text((left / 2, y + height / 2), label, "black", label_font, "mm", align="center")
        for column, picture in enumerate(row):
            tile = picture.resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(tile, (left + column * (width + gap), y))
    for line, text in enumerate(reversed(footer), 1):
        draw.text((gap, size[1] - line * (font_size + gap)), text, "#555555", label_font)
    return sheet
