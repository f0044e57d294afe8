from typing import Annotated

from PIL import Image, ImageOps

from genkit.cli import options
from genkit.cli.command import Group
from genkit.cli.console import printable
from genkit.cli.options import option
from genkit.diffusion.settings import Size
from genkit.dualopt.drawing import draw_boxes
from genkit.dualopt.layout import to_json
from genkit.dualopt.planners.choosing import RULES, Planner
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug
from genkit.runtime.recipe import Picture, new_recipe

LAYOUT = "Layout"


def _planner(
    planner: Annotated[
        str, option(LAYOUT, "rules, an instruction model, or an OpenAI-compatible URL.")
    ] = RULES,
    planner_model: Annotated[
        str | None, option(LAYOUT, "The model to ask for at that URL.")
    ] = None,
    planner_timeout: Annotated[float, option(LAYOUT, "Seconds for a reply.")] = Planner.timeout,
) -> Planner:
    return Planner(planner, planner_model, planner_timeout)


Planning = Annotated[Planner, Group(_planner)]


def layout(
    prompt: options.PromptText,
    *,
    planner: Planning,
    size: Annotated[
        str, option(LAYOUT, "The picture's shape.", metavar="WIDTHxHEIGHT")
    ] = "512x512",
    device: options.Device = None,
    destination: options.Output,
    report: options.Reporting,
) -> None:
    """Plan phrases and boxes for a prompt. With -o, also draw them."""
    shape = Size.parse(size)
    name = f"{slug(options.checked_prompt(prompt))}-layout.png"
    if (destination.output or "").endswith(".json"):
        raise InputError("-o draws the layout. To save it as JSON, use --json > FILE.")
    target = destination.file(name) if destination.output else None
    boxes = planner.plan(prompt, shape.width / shape.height, device)
    record = to_json(boxes)
    if target:
        blank = ImageOps.contain(Image.new("RGB", shape, "#f2f2f2"), (512, 512))
        recipe = new_recipe("layout", prompt=prompt, layout=record)
        path = target.write(Picture(draw_boxes(boxes, blank), recipe).save)
        report.saved(path, **record)
    else:
        lines = [f"{printable(b.phrase)}={','.join(f'{edge:g}' for edge in b.box)}" for b in boxes]
        report.result(lines, record)
