"""A difference between two models as a bar chart."""

from collections.abc import Mapping

from PIL import Image, ImageDraw

from genkit.runtime.sheet import font

_ROW_HEIGHT, _FONT_SIZE, _BAR_LENGTH, _PAD = 22, 14, 420, 16
_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c")


def bar_chart(title: str, sections: Mapping[str, Mapping[str, float]]) -> Image.Image:
    """Each section has its own scale, since its figures are written beside the bars."""
    sections = {heading: bars for heading, bars in sections.items() if bars}
    lettering = font(_FONT_SIZE)
    left = 2 * _PAD + max(lettering.getlength(name) for bars in sections.values() for name in bars)
    width = round(max(left + _BAR_LENGTH + 90, lettering.getlength(title) + 2 * _PAD))
    rows = 1 + sum(len(bars) + 1.5 for bars in sections.values())
    chart = Image.new("RGB", (width, round(rows * _ROW_HEIGHT) + 2 * _PAD), "white")
    draw = ImageDraw.Draw(chart)
    y = _PAD + _ROW_HEIGHT / 2
    draw.text((_PAD, y), title, "black", lettering, anchor="lm")
    for (heading, bars), colour in zip(sections.items(), _COLOURS, strict=False):
        y += 1.5 * _ROW_HEIGHT
        draw.text((left, y), heading, colour, lettering, anchor="lm")
        for name, value in bars.items():
            y += _ROW_HEIGHT
            end = left + _BAR_LENGTH * value / (max(bars.values()) or 1)
            draw.text((left - 8, y), name, "black", lettering, anchor="rm")
            draw.rectangle((left, y - 7, end, y + 7), colour)
            draw.text((end + 6, y), f"{value:.2%}", "#444444", lettering, anchor="lm")
    return chart
