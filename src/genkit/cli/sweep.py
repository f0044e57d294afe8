from dataclasses import replace
from typing import Annotated

from genkit.cli import options, pictures
from genkit.cli.command import Work
from genkit.cli.merge import Blending, Models
from genkit.cli.options import option
from genkit.merge.sweep import Axis, Sweep

GRID = "Grid"


def sweep(
    models: Models,
    *,
    prompt: Annotated[str, option(GRID, "What to draw in every cell.", show_default=False)],
    x: Annotated[str, option(GRID, "Across: unet, clip or vae, such as unet=0,0.5,1.", "--x")],
    y: Annotated[str | None, option(GRID, "Down, such as clip=0,0.5,1.", "--y")] = None,
    settings: Blending,
    choice: options.Running,
    seeds: options.Seeds,
    sampling: options.SamplingOptions,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Draw a labelled grid of merges at one seed, without writing any of them."""
    axes = [Axis.parse("--x", x), *([Axis.parse("--y", y)] if y else [])]
    targets = pictures.claim(destination, f"sweep {options.checked_prompt(prompt)}", seeds)
    grid = Sweep(models, replace(settings, prediction=choice.prediction), choice, axes)
    yield targets.values()
    pictures.for_each_seed(
        targets,
        lambda seed, target: pictures.save(grid.draw(prompt, seed, sampling), target, report),
    )
