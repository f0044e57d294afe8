from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from PIL import Image, ImageOps

from genkit.cli import options
from genkit.cli.command import Group, Work
from genkit.cli.console import printable
from genkit.cli.options import option
from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.settings import Size
from genkit.dualopt.drawing import draw_boxes
from genkit.dualopt.layout import Box, locate, read_layout, to_json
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


@dataclass(frozen=True)
class _Given:
    """The boxes that the user gave, if any."""

    texts: list[str]
    file: Path | None

    @property
    def inputs(self) -> list[Path]:
        return [self.file] if self.file else []

    def planned(
        self, prompt: str, planner: Planner, aspect: float, device: str | None
    ) -> Callable[[], list[Box]]:
        """The boxes, checked now unless a model has to be asked for them."""
        if sum([bool(self.texts), bool(self.file), planner.name != RULES]) > 1:
            raise InputError("Give only one of --box, --layout and --planner.")

        @cache
        def boxes() -> list[Box]:
            found = read_layout(self.file) if self.file else list(map(Box.parse, self.texts))
            if not (self.file or self.texts):
                found = planner.plan(prompt, aspect, device)
            locate(found, parse_prompt(prompt).text)
            return found

        if planner.name == RULES:
            boxes()
        return boxes


def _given(
    box: Annotated[
        list[str] | None,
        option(
            LAYOUT, "From 0 to 1, origin top left; may be repeated.", metavar="PHRASE=x0,y0,x1,y1"
        ),
    ] = None,
    layout: Annotated[Path | None, option(LAYOUT, "Boxes as `layout --json` prints them.")] = None,
) -> _Given:
    return _Given(box or [], layout)


Given = Annotated[_Given, Group(_given)]


def layout(
    prompt: options.PromptText,
    *,
    given: Given,
    planner: Planning,
    size: Annotated[
        str, option(LAYOUT, "The picture's shape.", metavar="WIDTHxHEIGHT")
    ] = "512x512",
    device: options.Device = None,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Plan phrases and boxes for a prompt. With -o, also draw them."""
    shape = Size.parse(size)
    name = f"{slug(options.checked_prompt(prompt))}-layout.png"
    if (destination.output or "").endswith(".json"):
        raise InputError("-o draws the layout. To save it as JSON, use --json > FILE.")
    target = destination.file(name, given.inputs) if destination.output else None
    plan = given.planned(prompt, planner, shape.width / shape.height, device)
    yield [target] if target else []
    boxes = plan()
    record = to_json(boxes)
    if target:
        blank = ImageOps.contain(Image.new("RGB", shape, "#f2f2f2"), (512, 512))
        recipe = new_recipe("layout", prompt=prompt, layout=record, size=shape)
        path = target.write(Picture(draw_boxes(boxes, blank), recipe).save)
        report.saved(path, **record)
    else:
        lines = [f"{printable(b.phrase)}={','.join(f'{edge:g}' for edge in b.box)}" for b in boxes]
        report.result(lines, record)
