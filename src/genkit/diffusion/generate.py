"""Plain text-to-image, and classifier-free guidance for the methods that build on it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from genkit.diffusion.loop import Predictor, Step, denoise
from genkit.diffusion.model import Model, Plan
from genkit.diffusion.settings import Sampling
from genkit.diffusion.text import Conditioning
from genkit.runtime.recipe import Picture, Recipe, new_recipe

NEGATIVE, POSITIVE, BOTH = slice(0, 1), slice(1, 2), slice(0, 2)


def classifier_free_guidance(
    model: Model, predict: Callable[[slice], Tensor], guidance: float
) -> Tensor:
    """Classifier-free guidance. `predict` runs the given rows of a negative and positive pair."""
    if guidance == 1:
        return predict(POSITIVE)
    apart = model.choice.low_memory
    negative, positive = (predict(NEGATIVE), predict(POSITIVE)) if apart else predict(BOTH).chunk(2)
    return torch.lerp(negative, positive, guidance)


def plain_predictor(model: Model, text: Conditioning, guidance: float) -> Predictor:
    def predict(latents: Tensor, step: Step) -> Tensor:
        return classifier_free_guidance(
            model, lambda rows: model.predict(latents, step.timestep, text[rows]), guidance
        )

    return predict


def generate(model: Model, prompt: str, seed: int, sampling: Sampling | None = None) -> Picture:
    plan = model.plan(sampling or Sampling())
    predictor = plain_predictor(model, model.embed(prompt, plan.negative), plan.guidance)
    image = model.decode_image(denoise(model, predictor, plan, seed))
    return Picture(image, sampling_recipe("generate", model, prompt, seed, plan))


def sampling_recipe(
    command: str, model: Model, prompt: str, seed: int, plan: Plan, **more: Any
) -> Recipe:
    shared = {"model": model.describe(), "model_files": model.files, "sampling": asdict(plan)}
    return new_recipe(command, prompt=prompt, seed=seed, **shared | more)
