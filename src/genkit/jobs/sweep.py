from functools import partial

from genkit.jobs.merge import Blending
from genkit.jobs.option import Option
from genkit.jobs.options import Running, Sampled, Writing, checked_prompt
from genkit.jobs.original import Original
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.jobs.seeds import claim
from genkit.merge import sweep

GRID = "Grid"


def _axis(index: int, original: Original) -> str | None:
    axes = original.recipe["axes"][index:]
    return f"{axes[0]['part']}={','.join(map(str, axes[0]['ratios']))}" if axes else None


class Sweep(Blending, Running, Sampled, Writing):
    """Draw a labelled grid of merges (an X/Y plot) at one seed, without writing any of them."""

    command = "sweep"

    prompt: str = Option(GRID, recipe="prompt").doc("What to draw in every cell.")
    x: str = Option(GRID, recipe=partial(_axis, 0)).doc(
        "The ratios across the grid, of unet, clip or vae: unet=0,0.5,1."
    )
    y: str | None = Option(GRID, recipe=partial(_axis, 1)).doc(
        "The ratios down the grid: clip=0,0.5,1."
    )

    def work(self, report: Report) -> Work:
        # Its --seed and --dtype are for drawing, not for merging.
        settings, sampling = self.blend(seed=0, dtype=None), self.sampling
        axes = [
            sweep.Axis.parse("--x", self.x),
            *([sweep.Axis.parse("--y", self.y)] if self.y else []),
        ]
        targets = claim(self.destination, f"sweep {checked_prompt(self.prompt)}", self.seed)
        grid = sweep.Sweep(self.models, settings, self.choice, axes, sampling)
        yield targets.values()
        self.save_each(targets, report, lambda seed: grid.draw(self.prompt, seed, sampling))
