from pathlib import Path

from genkit.diffusion.opening import require_size
from genkit.dualopt.grounding import open_grounded
from genkit.dualopt.settings import Mixing, Mode
from genkit.jobs.layout import LaidOut
from genkit.jobs.option import ModelName, Option
from genkit.jobs.options import MODEL, Choosing, Sampled, Writing, checked_prompt
from genkit.jobs.report import Report
from genkit.jobs.request import Request, Work
from genkit.jobs.seeds import claim, for_each_seed
from genkit.runtime.output import Destination, Target
from genkit.runtime.recipe import Picture

METHOD = "Method"


class Grounded(Request):
    balance: float = Option(METHOD, Mixing.balance, recipe="mixing.balance").doc(
        "The learned mix's share against the phased schedule (λ), 0 to 1. Lower it for a more "
        "fixed schedule."
    )
    fast: bool = Option(METHOD, recipe="mixing.fast").doc(
        "Take about half the time, by optimising only in the first fifth of the steps."
    )
    grounding: ModelName | None = Option(MODEL, recipe="grounding").doc(
        "The GLIGEN model whose gated self-attention layers to add to --model."
    )


class DualOpt(LaidOut, Grounded, Choosing, Sampled, Writing):
    """Draw several subjects, each in its bounding box (layout-guided text-to-image)."""

    command = "dualopt"

    mode: Mode = Option(METHOD, Mixing.mode, recipe="mixing.mode").doc(
        "The whole method (dualopt), or one of the paper's ablations."
    )
    explain: bool = Option(METHOD, recipe=lambda old: "explains" in old.recipe).doc(
        "Also save the boxes, attention maps and mixing weights over time."
    )

    def work(self, report: Report) -> Work:
        choice, sampling = self.choice, self.sampling
        mixing = self.settings(Mixing)
        targets = claim(self.destination, checked_prompt(self.prompt), self.seed, self.inputs)
        for target in targets.values() if self.explain else ():
            self._beside(target.path, target)
        width, height = sampling.size or (1, 1)
        plan = self.planned(width / height)
        checkpoint = open_grounded(choice, self.grounding)
        require_size(checkpoint, sampling.size)
        yield targets.values()
        boxes = plan()

        from genkit.diffusion.model import Model
        from genkit.dualopt.explain import explain
        from genkit.dualopt.generate import dualopt

        model = Model.cached(choice, checkpoint)

        def make(seed: int, target: Target) -> None:
            made = dualopt(model, self.prompt, boxes, seed, sampling, mixing, self.grounding)
            path = self.save(made, target, report)
            if self.explain:
                sheet = Picture(explain(model, made), made.recipe | {"explains": path.name})
                self.save(sheet, self._beside(path, target), report)

        for_each_seed(targets, report, make)

    def _beside(self, picture: Path, target: Target) -> Target:
        path = picture.with_stem(f"{picture.stem}-explained")
        place = f"{path.parent}/" if target.renumber else str(path)
        return Destination(place, self.force).file(path.name)
