from pathlib import Path
from typing import Annotated

from genkit.cli import options, pictures
from genkit.cli.command import Group
from genkit.cli.layout import LAYOUT, Planning
from genkit.cli.options import option
from genkit.diffusion.prompt import parse_prompt
from genkit.dualopt.grounding import open_grounded
from genkit.dualopt.layout import Box, locate, read_layout
from genkit.dualopt.planners.choosing import RULES
from genkit.dualopt.settings import Mixing, Mode
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination, Target
from genkit.runtime.recipe import Picture

METHOD = "Method"

Balance = Annotated[
    float, option(METHOD, "λ: the share of the learned mix against the phased one.")
]
Fast = Annotated[bool, option(METHOD, "About half the cost.", "--fast")]
Grounding = Annotated[
    str | None, option(options.MODEL, "The GLIGEN model whose gated layers to graft on.")
]


def _mixing(
    mode: Annotated[Mode, option(METHOD, "The whole method, or an ablation.")] = Mixing.mode,
    balance: Balance = Mixing.balance,
    fast: Fast = False,
) -> Mixing:
    return Mixing(mode, balance, fast)


def dualopt(
    prompt: options.PromptText,
    *,
    box: Annotated[
        list[str] | None,
        option(
            LAYOUT, "From 0 to 1, origin top left; may be repeated.", metavar="PHRASE=x0,y0,x1,y1"
        ),
    ] = None,
    layout: Annotated[Path | None, option(LAYOUT, "Boxes as `layout --json` prints them.")] = None,
    planner: Planning,
    mixing: Annotated[Mixing, Group(_mixing)],
    explain: Annotated[
        bool, option(METHOD, "Also save boxes, attention and weights over time.", "--explain")
    ] = False,
    grounding: Grounding = None,
    choice: options.Choosing,
    seeds: options.Seeds,
    sampling: options.SamplingOptions,
    destination: options.Output,
    report: options.Reporting,
) -> None:
    """Draw several subjects, each in its place."""
    if sum([bool(box), bool(layout), planner.name != RULES]) > 1:
        raise InputError("Give only one of --box, --layout and --planner.")
    targets = pictures.claim(
        destination, options.checked_prompt(prompt), seeds, [layout] if layout else []
    )
    for target in targets.values() if explain else ():
        _beside(target.path, target, destination)
    if box or layout:
        boxes = read_layout(layout) if layout else [Box.parse(text) for text in box or ()]
    else:
        width, height = sampling.size or (1, 1)
        boxes = planner.plan(prompt, width / height, choice.device)
    locate(boxes, parse_prompt(prompt).text)
    checkpoint = open_grounded(choice, grounding)

    from genkit.diffusion.model import Model
    from genkit.dualopt.explain import explain as draw_explanation
    from genkit.dualopt.generate import dualopt

    model = Model.load(choice, checkpoint)

    def make(seed: int, target: Target) -> None:
        made = dualopt(model, prompt, boxes, seed, sampling, mixing, grounding)
        path = pictures.save(made, target, report)
        if explain:
            sheet = Picture(draw_explanation(model, made), made.recipe | {"explains": path.name})
            pictures.save(sheet, _beside(path, target, destination), report)

    pictures.for_each_seed(targets, make)


def _beside(picture: Path, target: Target, destination: Destination) -> Target:
    path = picture.with_stem(f"{picture.stem}-explained")
    place = f"{path.parent}/" if target.renumber else str(path)
    return Destination(place, destination.force).file(path.name)
