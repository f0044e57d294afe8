"""A picture with each subject in its box."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from genkit.diffusion.generate import sampling_recipe
from genkit.diffusion.loop import denoise
from genkit.diffusion.model import Model
from genkit.diffusion.settings import Sampler, Sampling
from genkit.dualopt.layout import Box, to_json
from genkit.dualopt.predictor import DualOpt, StepTrace
from genkit.dualopt.settings import STEPS, Mixing
from genkit.runtime import models
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Picture


@dataclass(frozen=True)
class DualOptResult(Picture):
    """The picture, with what `explain` shows of its making."""

    boxes: Sequence[Box]
    phrases: list[str]
    traces: list[StepTrace]


def dualopt(
    model: Model,
    prompt: str,
    boxes: Sequence[Box],
    seed: int,
    sampling: Sampling | None = None,
    mixing: Mixing | None = None,
    grounding: str | None = None,
) -> DualOptResult:
    """`grounding` is for the recipe: the name that `open_grounded` was given."""
    if model.unet.config.attention_type != "gated":
        raise InputError(f"{model.name} has no gated layers. Load it with open_grounded().")
    mixing = mixing or Mixing()
    plan = model.plan(sampling or Sampling(), STEPS, Sampler.DDIM)
    predictor = DualOpt(model, prompt, boxes, plan, mixing)
    image = model.decode_image(denoise(model, predictor, plan, seed))
    recipe = sampling_recipe(
        "dualopt",
        model,
        prompt,
        seed,
        plan,
        layout=to_json(boxes),
        mixing=asdict(mixing),
        grounding=grounding and models.public_name(grounding),
    )
    return DualOptResult(image, recipe, boxes, predictor.phrases, predictor.traces)
