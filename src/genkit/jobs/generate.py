from pathlib import Path

from genkit.diffusion.backbones import load_backbone
from genkit.diffusion.opening import check_generation
from genkit.diffusion.settings import InitImage
from genkit.jobs.option import Option
from genkit.jobs.options import Choosing, Prompted, Sampled, Writing, checked_prompt
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.jobs.seeds import claim
from genkit.runtime.errors import InputError

EDITING = "From a picture (img2img and inpainting)"


class Generate(Prompted, Choosing, Sampled, Writing):
    """Draw a picture from text (txt2img), redraw one (img2img), or redraw a part (inpainting)."""

    command = "generate"

    image: Path | None = Option(EDITING, recipe="image").doc("The init image for img2img.")
    strength: float | None = Option(EDITING, recipe="strength").doc(
        "Denoising strength, 0.01 to 1. Raise it to change more. Default: 0.75, or 1 with --mask."
    )
    mask: Path | None = Option(EDITING, recipe="mask").doc(
        "The inpainting mask: white is redrawn, and the rest keeps the picture's own pixels."
    )

    def work(self, report: Report) -> Work:
        if not self.image and (extra := self.given.keys() & {"mask", "strength"}):
            raise InputError(f"--{min(extra)} goes with --image. Name the picture to start from.")
        choice, sampling = self.choice, self.sampling
        start = self.settings(InitImage) if self.image else None
        inputs = [path for path in (self.image, self.mask) if path]
        targets = claim(self.destination, checked_prompt(self.prompt), self.seed, inputs)
        opened = check_generation(choice, sampling, start, self.prompt)
        yield targets.values()

        from genkit.diffusion.generate import generate

        backbone = load_backbone(choice, opened)
        self.save_each(
            targets, report, lambda seed: generate(backbone, self.prompt, seed, sampling, start)
        )
