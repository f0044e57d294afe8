"""One sheet that shows how a picture came about: boxes, attention and mixing over time."""

import torch
from PIL import Image, ImageOps
from torch import Tensor

from genkit.diffusion.model import Model
from genkit.diffusion.pixels import to_image
from genkit.dualopt.drawing import draw_boxes
from genkit.dualopt.generate import Composition
from genkit.runtime.sheet import labelled_grid

_COLUMNS = 6
_TILE = 224


@torch.no_grad()
def explain(model: Model, made: Composition) -> Image.Image:
    size = ImageOps.contain(made.image, (_TILE, _TILE)).size
    last = len(made.moments) - 1
    # Layout is settled early, so the early steps get more of the columns.
    indices = sorted({round(last * (column / (_COLUMNS - 1)) ** 2) for column in range(_COLUMNS)})
    moments = [made.moments[index] for index in indices]
    rows = {
        "prediction": [
            draw_boxes(made.boxes, to_image(model.decode(moment.clean)).resize(size))
            for moment in moments
        ],
        "weight: text red, layout blue": [
            _shades(moment.text_weight[0], size, "#2166ac", "white", "#b2182b")
            for moment in moments
        ],
    }
    for which, name in enumerate(("text", "layout") if moments[0].attention is not None else ()):
        for index, phrase in enumerate(made.phrases):
            rows[f"{index + 1}. {phrase}: {name} model's attention"] = [
                Image.new("RGB", size, "white")
                if moment.attention is None
                else _heat(moment.attention[which, index], size)
                for moment in moments
            ]
    return labelled_grid([*rows.values()], [f"step {m.index + 1}" for m in moments], [*rows])


def _heat(attention: Tensor, size: tuple[int, int]) -> Image.Image:
    return _shades(attention / attention.max(), size, "black", "#c2366b", "#fcf5a0")


def _shades(values: Tensor, size: tuple[int, int], low: str, middle: str, high: str) -> Image.Image:
    grey = Image.fromarray((values * 255).round().byte().cpu().numpy())
    return ImageOps.colorize(grey.resize(size, Image.Resampling.NEAREST), low, high, middle)
