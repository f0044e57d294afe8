"""The options that commands share, each declared once."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from genkit.checkpoint.lora import Lora
from genkit.checkpoint.model import Prediction
from genkit.cli.command import Group
from genkit.cli.console import Report
from genkit.diffusion.prompt import parse_prompt
from genkit.diffusion.settings import ModelChoice, Sampler, Sampling, Size
from genkit.runtime.device import Precision
from genkit.runtime.errors import InputError
from genkit.runtime.output import Destination
from genkit.runtime.seeds import parse_seeds


def option(panel: str | None, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


def argument(text: str, **more: Any) -> Any:
    return typer.Argument(help=text, show_default=False, **more)


OUTPUT, MODEL, SAMPLING = "Output", "Model", "Sampling"

PromptText = Annotated[str, argument("What to draw. Weights: (a cat:1.3), (a cat)1.3, cat++.")]
Device = Annotated[
    str | None, option(MODEL, "cuda, cuda:N, mps or cpu. Default: the first there is.")
]
Dtype = Annotated[Precision | None, option(MODEL, "Default: the fastest that is safe.")]
Force = Annotated[bool, option(OUTPUT, "Replace the output if it exists.", "--force")]
Loras = Annotated[
    list[str] | None, option(MODEL, "Add a LoRA; may be repeated.", "--lora", metavar="PATH:SCALE")
]
Predicts = Annotated[
    Prediction | None,
    option(
        MODEL,
        "What the model predicts, if its file does not say.",
    ),
]
SizeText = Annotated[
    str | None,
    option(
        SAMPLING,
        "In pixels. Default: the model's own; for qrart --image the picture's, and at least 768.",
        metavar="WIDTHxHEIGHT",
    ),
]


def checked_prompt(prompt: str) -> str:
    if not parse_prompt(prompt).text.strip():
        raise InputError("The prompt is empty. Say what to draw.")
    return prompt


def _report(
    as_json: Annotated[bool, option(OUTPUT, "Print one JSON object a result.", "--json")] = False,
    quiet: Annotated[bool, option(OUTPUT, "No progress or notices.", "-q", "--quiet")] = False,
    debug: Annotated[bool, option(OUTPUT, "Show tracebacks.", "--debug")] = False,
) -> Report:
    return Report(as_json, quiet, debug)


def _destination(
    output: Annotated[
        str | None,
        option(
            OUTPUT, "A file, or a folder to put a new name in.", "-o", "--output", metavar="PATH"
        ),
    ] = None,
    force: Force = False,
) -> Destination:
    return Destination(output, force)


def _running(
    loras: Loras = None,
    device: Device = None,
    dtype: Dtype = None,
    low_memory: Annotated[bool, option(MODEL, "Trade speed for memory.", "--low-memory")] = False,
    unchecked: Annotated[
        bool, option(MODEL, "Skip the model's checker.", "--no-safety-checker")
    ] = False,
    prediction: Predicts = None,
    compiled: Annotated[
        bool, option(MODEL, "Compile the U-Net first: for long batches.", "--compile")
    ] = False,
) -> ModelChoice:
    adapters = tuple(map(Lora.parse, loras or ()))
    return ModelChoice(
        None, adapters, device, dtype, low_memory, not unchecked, prediction, compiled
    )


Running = Annotated[ModelChoice, Group(_running)]


def _choice(
    *,
    model: Annotated[
        str | None,
        option(
            MODEL,
            "A hub id, a diffusers folder, a single file, or built in: mini, mini-night.",
            "-m",
            "--model",
            envvar="GENKIT_MODEL",
        ),
    ] = None,
    running: Running,
) -> ModelChoice:
    if model is not None and not model.strip():
        raise InputError("--model is empty. Name a model, such as mini.")
    return replace(running, name=model)


def _sampling(
    negative: Annotated[str, option(SAMPLING, "What to keep out.", "-n", "--negative")] = "",
    steps: Annotated[int | None, option(SAMPLING, "Default: the model's or method's own.")] = None,
    guidance: Annotated[float | None, option(SAMPLING, "Default: 7.5, or the model's own.")] = None,
    size: SizeText = None,
    sampler: Annotated[Sampler | None, option(SAMPLING, "Default: the method's own.")] = None,
    stored_spacing: Annotated[
        bool,
        option(
            SAMPLING,
            "Space the timesteps as the model's scheduler says, as diffusers does.",
            "--stored-spacing",
        ),
    ] = False,
) -> Sampling:
    sides = None if size is None else Size.parse(size)
    return Sampling(negative, steps, guidance, sides, sampler, stored_spacing)


def _seeds(
    seed: Annotated[
        str | None,
        option(SAMPLING, "7, or 1,2,5-10 for a picture each. Default: random.", "-s", "--seed"),
    ] = None,
) -> list[int]:
    return parse_seeds(seed)


Reporting = Annotated[Report, Group(_report)]
Output = Annotated[Destination, Group(_destination)]
Choosing = Annotated[ModelChoice, Group(_choice)]
SamplingOptions = Annotated[Sampling, Group(_sampling)]
Seeds = Annotated[list[int], Group(_seeds)]
