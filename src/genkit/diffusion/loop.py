"""The one denoising loop. A method is a noise predictor that is handed to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import diffusers
import torch
from torch import Tensor

from genkit.checkpoint.model import Prediction
from genkit.diffusion.model import Model, Plan
from genkit.diffusion.settings import Sampler
from genkit.runtime import progress, seeds

_SCHEDULERS = {
    Sampler.DDIM: "DDIMScheduler",
    Sampler.UNIPC: "UniPCMultistepScheduler",
    Sampler.DPMPP: "DPMSolverMultistepScheduler",
    Sampler.EULER: "EulerDiscreteScheduler",
}
# How the model was trained. The rest of its config is about the sampler that its maker liked.
_NOISE_SCHEDULE = (
    "num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "trained_betas",
    "prediction_type", "rescale_betas_zero_snr", "timestep_spacing", "steps_offset",
    "set_alpha_to_one",
)  # fmt: skip


@dataclass(frozen=True)
class Step:
    """One step of sampling, where the latents are z = √ᾱ·x + √(1−ᾱ)·ε.

    A prediction is in the model's own terms, ε or v; these methods hide which.
    """

    index: int
    count: int
    timestep: Tensor
    alpha: float
    next_alpha: float
    predicts_v: bool

    def pred_x0(self, latents: Tensor, prediction: Tensor) -> Tensor:
        """The x that the prediction implies."""
        signal, noise = math.sqrt(self.alpha), math.sqrt(1 - self.alpha)
        if self.predicts_v:
            return signal * latents - noise * prediction
        return (latents - noise * prediction) / signal

    def ddim(self, latents: Tensor, prediction: Tensor) -> Tensor:
        """Where a DDIM step would lead."""
        clean = self.pred_x0(latents, prediction)
        noise = (latents - math.sqrt(self.alpha) * clean) / math.sqrt(1 - self.alpha)
        return math.sqrt(self.next_alpha) * clean + math.sqrt(1 - self.next_alpha) * noise

    def prediction_for(self, latents: Tensor, clean: Tensor) -> Tensor:
        """The prediction that implies `clean`."""
        signal, noise = math.sqrt(self.alpha), math.sqrt(1 - self.alpha)
        return (signal * latents - clean if self.predicts_v else latents - signal * clean) / noise


Predictor = Callable[[Tensor, Step], Tensor]


@dataclass(frozen=True)
class Start:
    """Clean latents to begin from, noised for the last `strength` of the steps."""

    latents: Tensor
    strength: float


@torch.no_grad()
def denoise(
    model: Model, predictor: Predictor, plan: Plan, seed: int, start: Start | None = None
) -> Tensor:
    scheduler = _scheduler(model, plan)
    steps = _steps(scheduler)
    shape = (
        1,
        model.unet.config.in_channels,
        *(side // model.vae_scale_factor for side in plan.size[::-1]),
    )
    noise = torch.randn(shape, generator=seeds.generator(seed)).to(model.hardware.device)
    latents: Tensor = noise * scheduler.init_noise_sigma
    if start:
        steps = steps[-max(1, round(start.strength * len(steps))) :]
        latents = scheduler.add_noise(start.latents, noise, steps[0].timestep[None])
    with progress.task(f"Seed {seed}{', again' if start else ''}", len(steps)) as advance:
        for step in steps:
            prediction = predictor(scheduler.scale_model_input(latents, step.timestep), step)
            latents = scheduler.step(prediction, step.timestep, latents).prev_sample
            advance(1)
    return latents


def _scheduler(model: Model, plan: Plan) -> Any:
    config = {k: v for k, v in model.scheduler_config.items() if k in _NOISE_SCHEDULE}
    if not plan.stored_spacing:
        # Leading starts short of pure noise. So does linspace for DDIM, and for Euler at one step.
        trained = config.get("timestep_spacing") == "trailing" or config.get(
            "rescale_betas_zero_snr"
        )
        trailing = trained or plan.sampler is Sampler.DDIM or plan.steps == 1
        config["timestep_spacing"] = "trailing" if trailing else "linspace"
    unclipped = {"clip_sample": False} if plan.sampler is Sampler.DDIM else {}
    kind = getattr(diffusers, _SCHEDULERS[plan.sampler])
    scheduler, _ = kind.from_config(config | unclipped, return_unused_kwargs=True)
    scheduler.set_timesteps(plan.steps, device=model.hardware.device)
    return scheduler


def _steps(scheduler: Any) -> list[Step]:
    # For some counts, rounding in diffusers' trailing spacing adds a timestep of -1.
    timesteps = [timestep for timestep in scheduler.timesteps if timestep >= 0]
    if hasattr(scheduler, "sigmas"):
        alphas = (1 / (1 + scheduler.sigmas**2)).tolist()
    else:
        alphas = [float(scheduler.alphas_cumprod[int(timestep)]) for timestep in timesteps]
        alphas.append(float(scheduler.final_alpha_cumprod))
    predicts_v = scheduler.config.prediction_type == Prediction.V
    return [
        Step(index, len(timesteps), timestep, alphas[index], alphas[index + 1], predicts_v)
        for index, timestep in enumerate(timesteps)
    ]
