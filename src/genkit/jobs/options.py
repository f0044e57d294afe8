"""The options that several commands share. A request inherits the groups that it takes."""

from dataclasses import replace

from genkit.checkpoint.lora import Lora
from genkit.checkpoint.model import Prediction
from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.settings import ModelChoice, Sampler, Sampling, Size
from genkit.jobs.option import Exempt, LoraName, ModelName, argument, option
from genkit.jobs.original import Original
from genkit.jobs.request import OUTPUT, Request
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination

MODEL, SAMPLING = "Model", "Sampling"
SIZE = {"metavar": "WIDTHxHEIGHT", "joined": "x"}
OUTPUT_PATH = {"short": "-o", "metavar": "PATH", "recipe": Exempt.UNSAFE}


def checked_prompt(prompt: str) -> str:
    if not parse_prompt(prompt).text.strip():
        raise InputError("The prompt is empty. Say what to draw.")
    return prompt


class Writing(Request):
    output: str | None = option(
        OUTPUT,
        "A file, or a folder to put a new name in. Default: the working folder.",
        **OUTPUT_PATH,
    )
    force: bool = option(OUTPUT, "Overwrite the output if it exists.", recipe=Exempt.UNSAFE)

    @property
    def destination(self) -> Destination:
        return Destination(self.output, self.force)


class Prompted(Request):
    prompt: str = argument(
        "What to draw. Prompt weights: (a cat:1.3), (a cat)1.3, cat++.", recipe="prompt"
    )


class OnDevice(Request):
    device: str | None = option(
        MODEL,
        "The GPU or CPU to run on: cuda, cuda:N, mps or cpu. Default: the first there is.",
        recipe=Exempt.UNSAFE,
    )


class InPrecision(OnDevice):
    dtype: Precision | None = option(
        MODEL,
        "Precision. fp16 and bf16 halve the memory. Default: the fastest that is safe.",
        recipe="model.dtype",
    )


def _loras(original: Original) -> list[str]:
    used = original.recipe["model"]["loras"]
    return [f"{original.model(one['name'])}:{float(one['strength']):.17f}" for one in used]


class WithLoras(Request):
    lora: list[LoraName] | None = option(
        MODEL,
        "Add a LoRA at this scale (default 1; lower it for a weaker effect). May be repeated.",
        metavar="PATH:SCALE",
        recipe=_loras,
    )

    @property
    def loras(self) -> tuple[Lora, ...]:
        return tuple(map(Lora.parse, self.lora or ()))


class Predicting(Request):
    prediction: Prediction | None = option(
        MODEL,
        "The prediction type, epsilon (noise) or v-prediction, if the model's file does not say.",
        recipe="model.prediction",
        yields_to=("model",),
    )


class Running(WithLoras, InPrecision, Predicting):
    """How a diffusion model runs, whichever it is."""

    low_memory: bool = option(
        MODEL,
        "Use less memory (VRAM), more slowly: CFG passes in turn, and a tiled VAE.",
        recipe="model.low_memory",
    )
    no_safety_checker: bool = option(
        MODEL, "Skip the model's NSFW safety checker.", recipe=Exempt.UNSAFE
    )
    compile: bool = option(
        MODEL,
        "Run torch.compile first: a slow start that pays off in long batches.",
        recipe=Exempt.UNSAFE,
    )

    @property
    def choice(self) -> ModelChoice:
        return ModelChoice(
            loras=self.loras,
            device=self.device,
            dtype=self.dtype,
            low_memory=self.low_memory,
            safety_checker=not self.no_safety_checker,
            prediction=self.prediction,
            compiled=self.compile,
        )


class Choosing(Running):
    model: ModelName | None = option(
        MODEL,
        "The checkpoint: a hub id, a diffusers folder, a single file, or the built-in mini or "
        "mini-night.",
        short="-m",
        envvar="GENKIT_MODEL",
        recipe=lambda original: original.model(original.recipe["model"]["name"]),
    )

    @property
    def choice(self) -> ModelChoice:
        if self.model is not None and not self.model.strip():
            raise InputError("--model is empty. Name a model, such as mini.")
        return replace(super().choice, name=self.model)


class Sampled(Request):
    seed: str | None = option(
        SAMPLING,
        "The starting noise: 7, or 1,2,5-10 for a picture each. Default: random.",
        short="-s",
        joined=",",
        recipe=lambda original: int(original.recipe["seed"]),
    )
    negative: str = option(
        SAMPLING,
        "The negative prompt: what to keep out.",
        "",
        short="-n",
        recipe="sampling.negative",
    )
    steps: int | None = option(
        SAMPLING,
        "Denoising steps, 1 to 500. More are slower and finer. "
        "Default: the model's or method's own.",
        recipe="sampling.steps",
    )
    guidance: float | None = option(
        SAMPLING,
        "CFG scale (classifier-free guidance), 0 to 100. Raise it to follow the prompt more "
        "closely; 1 turns it off. Default: the model's own, such as 7.5.",
        recipe="sampling.guidance",
    )
    size: str | None = option(
        SAMPLING,
        "The resolution in pixels, such as 512x768. Default: the model's own.",
        recipe="sampling.size",
        **SIZE,
    )
    sampler: Sampler | None = option(
        SAMPLING,
        "The sampler (scheduler). Default: the model's or method's own.",
        recipe="sampling.sampler",
    )
    stored_spacing: bool = option(
        SAMPLING,
        "Use the timestep spacing in the model's scheduler config, as diffusers does.",
        recipe=lambda original: original.recipe["sampling"].get(
            "stored_spacing", True
        ),  # as 0.2.0 did
    )

    @property
    def sampling(self) -> Sampling:
        size = None if self.size is None else Size.parse(self.size)
        return Sampling(
            self.negative, self.steps, self.guidance, size, self.sampler, self.stored_spacing
        )
