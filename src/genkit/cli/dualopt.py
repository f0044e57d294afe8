from pathlib import Path
from typing import Annotated

from genkit.cli import options, pictures
from genkit.cli.command import Group, Work
from genkit.cli.layout import Given, Planning
from genkit.cli.options import option
from genkit.diffusion.opening import require_size
from genkit.dualopt.grounding import open_grounded
from genkit.dualopt.settings import Mixing, Mode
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
    given: Given,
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
) -> Work:
    """Draw several subjects, each in its place."""
    targets = pictures.claim(destination, options.checked_prompt(prompt), seeds, given.inputs)
    for target in targets.values() if explain else ():
        _beside(target.path, target, destination)
    width, height = sampling.size or (1, 1)
    plan = given.planned(prompt, planner, width / height, choice.device)
    checkpoint = open_grounded(choice, grounding)
    require_size(checkpoint, sampling.size)
    yield targets.values()
    boxes = plan()

    from genkit.diffusion.model import Model
    from genkit.dualopt.explain import explain as draw_explanation
    from genkit.dualopt.generate import dualopt

    model = Model.cached(choice, checkpoint)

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
