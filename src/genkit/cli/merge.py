from dataclasses import replace
from typing import Annotated

from genkit.checkpoint.lora import Lora
from genkit.checkpoint.model import Prediction
from genkit.cli import options
from genkit.cli.command import Group, Work
from genkit.cli.console import Report
from genkit.cli.options import argument, option
from genkit.cli.outline import outline
from genkit.merge.saving import Job, prepare_conversion, prepare_merge
from genkit.merge.settings import MergeSettings, Method, Ratios, parse_numbers
from genkit.runtime.device import Precision

RATIOS, METHOD = "Ratios: the share of B", "Method"

Models = Annotated[list[str], argument("A B [C…]: files, folders, hub ids or built-in names.")]
StoredAs = Annotated[
    Precision | None, option(options.OUTPUT, "Default: as the first model has it.")
]
DryRun = Annotated[bool, option(options.OUTPUT, "Show the plan; write nothing.", "--dry-run")]


def _ratios(
    unet: Annotated[float | None, option(RATIOS, "Composition and most of the look.")] = None,
    clip: Annotated[float | None, option(RATIOS, "Every text encoder.")] = None,
    vae: Annotated[float | None, option(RATIOS, "Tone and fine detail.")] = None,
    ratio: Annotated[float | None, option(RATIOS, "Whatever the others leave out.")] = None,
    blocks: Annotated[
        str | None, option(RATIOS, "One for each U-Net block: BASE, IN00 … M00 … OUT11.")
    ] = None,
) -> Ratios:
    return Ratios(unet, clip, vae, ratio, parse_numbers("--blocks", blocks))


def _blending(
    ratios: Annotated[Ratios, Group(_ratios)],
    method: Annotated[Method, option(METHOD, "How the weights are combined.")] = Method.LINEAR,
    base: Annotated[
        str | None, option(METHOD, "The model that differences are taken from.")
    ] = None,
    weights: Annotated[str | None, option(METHOD, "One for each model, such as 2,1,1.")] = None,
    density: Annotated[
        float | None, option(METHOD, "The share of each delta to keep. ties: 0.2, dare: 0.5.")
    ] = None,
    clip_from: Annotated[
        str | None, option(METHOD, "Take the text encoder from this; --clip blends towards it.")
    ] = None,
    vae_from: Annotated[
        str | None, option(METHOD, "Take the VAE from this; --vae blends towards it.")
    ] = None,
    take_finite: Annotated[
        bool, option(METHOD, "Replace NaN and infinity from another model.", "--take-finite")
    ] = False,
) -> MergeSettings:
    shares = parse_numbers("--weights", weights)
    return MergeSettings(
        ratios,
        method,
        base,
        shares,
        density,
        clip_from=clip_from,
        vae_from=vae_from,
        take_finite=take_finite,
    )


Blending = Annotated[MergeSettings, Group(_blending)]


def merge(
    models: Models,
    *,
    settings: Blending,
    seed: Annotated[int, option(METHOD, "For dare's draws.", "-s", "--seed")] = 0,
    loras: options.Loras = None,
    prediction: Annotated[
        Prediction | None, option(options.MODEL, "What the result predicts, if the models differ.")
    ] = None,
    dtype: StoredAs = None,
    dry_run: DryRun = False,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Merge models. With no ratio: U-Net and CLIP at 0.5, and A's VAE."""
    adapters = tuple(map(Lora.parse, loras or ()))
    settings = replace(settings, seed=seed, loras=adapters, dtype=dtype, prediction=prediction)
    yield from _finish(prepare_merge(models, settings, destination), dry_run, report)


def convert(
    model: Annotated[str, argument("A file, a folder, a hub id or a built-in name.")],
    *,
    prediction: options.Predicts = None,
    dtype: StoredAs = None,
    dry_run: DryRun = False,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Save a model in another layout: -o NAME.safetensors is a single file, and else a folder."""
    settings = MergeSettings(dtype=dtype, prediction=prediction)
    yield from _finish(prepare_conversion(model, settings, destination), dry_run, report)


def _finish(job: Job, dry_run: bool, report: Report) -> Work:
    yield [] if dry_run else [job.target]
    details = {
        "architecture": job.architecture,
        "layout": "folder" if job.target.is_folder else "file",
        "tensors": sum(map(len, job.arrangement.tensors.values())),
        "bytes": job.arrangement.size,
        **job.recipe,
    }
    if dry_run:
        plan = {"would_write": str(job.target.path), **details}
        report.result(outline(plan), plan)
    else:
        report.saved(job.run(), **details)
