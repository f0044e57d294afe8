from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image, ImageOps

from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.settings import Size
from genkit.dualopt.drawing import draw_boxes
from genkit.dualopt.layout import Box, locate, read_layout, to_json
from genkit.dualopt.planners.choosing import RULES, Planner
from genkit.jobs.option import Exempt, ModelName, Option
from genkit.jobs.options import OnDevice, Prompted, Writing, checked_prompt, size_option
from genkit.jobs.original import Original
from genkit.jobs.outline import printable
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug
from genkit.runtime.recipe import Picture, new_recipe

LAYOUT = "Layout"


def _boxes(original: Original) -> list[str] | None:
    """None for a new prompt that lacks their phrases: it is planned anew."""
    boxes, prompt = original.recipe["layout"]["boxes"], original.asked.get("prompt", "").lower()
    if prompt and not all(box["phrase"].lower() in prompt for box in boxes):
        return None
    return [f"{box['phrase']}={','.join(map(str, box['box']))}" for box in boxes]


class LaidOut(Prompted, OnDevice):
    box: list[str] | None = Option(
        LAYOUT,
        metavar="PHRASE=x0,y0,x1,y1",
        joined=",",
        recipe=_boxes,
        yields_to=("layout", "planner"),
    ).doc("A phrase of the prompt and its bounding box, 0 to 1 from the top left. May be repeated.")
    layout: Path | None = Option(LAYOUT, recipe=Exempt.RESOLVED).doc(
        "A JSON file of bounding boxes, as `layout --json` prints them."
    )
    planner: ModelName = Option(LAYOUT, RULES, recipe=Exempt.UNSAFE).doc(
        "What plans the boxes: rules, an instruction-tuned LLM, or an OpenAI-compatible URL."
    )
    planner_model: str | None = Option(LAYOUT, recipe=Exempt.UNSAFE).doc(
        "The LLM to ask for at that URL."
    )
    planner_timeout: float = Option(LAYOUT, Planner.timeout, recipe=Exempt.NO_EFFECT).doc(
        "Seconds to wait for the planner's reply, up to 3600."
    )

    @property
    def inputs(self) -> list[Path]:
        return [self.layout] if self.layout else []

    def planned(self, aspect: float) -> Callable[[], list[Box]]:
        """The boxes, checked now unless a model has to be asked for them."""
        planner = Planner(self.planner, self.planner_model, self.planner_timeout)
        if sum([bool(self.box), bool(self.layout), planner.name != RULES]) > 1:
            raise InputError("Give only one of --box, --layout and --planner.")

        @cache
        def boxes() -> list[Box]:
            if self.layout:
                found = read_layout(self.layout)
            elif self.box:
                found = list(map(Box.parse, self.box))
            else:
                found = planner.plan(self.prompt, aspect, self.device)
            locate(found, parse_prompt(self.prompt).text)
            return found

        if planner.name == RULES:
            boxes()
        return boxes


class Layout(LaidOut, Writing):
    """Plan phrases and bounding boxes for a prompt. With -o, also draw them."""

    command = "layout"

    size: str = size_option(
        LAYOUT, "512x512", recipe=lambda old: old.recipe.get("size", old.size)
    ).doc("The picture's size in pixels. Only its aspect ratio matters.")

    def work(self, report: Report) -> Work:
        shape, destination = Size.parse(self.size), self.destination
        name = f"{slug(checked_prompt(self.prompt))}-layout.png"
        if (self.output or "").endswith(".json"):
            raise InputError("-o draws the layout. To save it as JSON, use --json > FILE.")
        target = destination.file(name, self.inputs) if self.output else None
        plan = self.planned(shape.width / shape.height)
        yield [target] if target else []
        boxes = plan()
        record = to_json(boxes)
        if target:
            blank = ImageOps.contain(Image.new("RGB", shape, "#f2f2f2"), (512, 512))
            recipe = new_recipe("layout", prompt=self.prompt, layout=record, size=shape)
            drawn = self.recorded(Picture(draw_boxes(boxes, blank), recipe))
            report.saved(report.write(drawn, target), **record)
        else:
            lines = [
                f"{printable(b.phrase)}={','.join(f'{edge:g}' for edge in b.box)}" for b in boxes
            ]
            report.result(lines, record)
