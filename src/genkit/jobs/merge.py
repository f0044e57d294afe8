from dataclasses import replace

from genkit.checkpoint.model import Prediction
from genkit.jobs.option import ModelName, argument, option
from genkit.jobs.options import MODEL, OUTPUT_PATH, Predicting, WithLoras, Writing
from genkit.jobs.outline import outline
from genkit.jobs.report import Report
from genkit.jobs.request import OUTPUT, Request, Work
from genkit.merge.saving import Job, prepare_conversion, prepare_merge
from genkit.merge.settings import MergeSettings, Method, Ratios, parse_numbers
from genkit.runtime.device import Precision

RATIOS, METHOD = "Ratios (0 is all A, 1 is all B)", "Method"


class Blending(Request):
    models: list[ModelName] = argument(
        "The checkpoints A B [C…]: files, folders, hub ids or built-in names.", recipe="models"
    )
    unet: float | None = option(
        RATIOS,
        "B's share of the U-Net or transformer, 0 to 1: composition and most of the style.",
        recipe="merge.ratios.unet",
        yields_to=("blocks",),
    )
    clip: float | None = option(
        RATIOS,
        "B's share of every text encoder, 0 to 1: how words are read.",
        recipe="merge.ratios.clip",
    )
    vae: float | None = option(
        RATIOS, "B's share of the VAE, 0 to 1: colour and fine detail.", recipe="merge.ratios.vae"
    )
    ratio: float | None = option(
        RATIOS,
        "B's share, 0 to 1, for each component without a ratio of its own.",
        recipe="merge.ratios.ratio",
    )
    blocks: str | None = option(
        RATIOS,
        "Merge block weights (MBW): B's share of each block, such as BASE,IN00…M00…OUT11.",
        joined=",",
        recipe="merge.ratios.blocks",
        yields_to=("unet",),
    )
    method: Method = option(
        METHOD,
        "How the weights are combined; linear is a weighted sum.",
        Method.LINEAR,
        recipe="merge.method",
    )
    base: ModelName | None = option(
        METHOD,
        "The model that the others were fine-tuned from, for methods that take differences.",
        recipe="merge.base",
    )
    weights: str | None = option(
        METHOD,
        "Each model's relative share, such as 2,1,1, in place of a ratio.",
        joined=",",
        recipe="merge.weights",
    )
    density: float | None = option(
        METHOD,
        "The share of each difference to keep, 0 to 1. Lower it for less interference. "
        "Default: 0.2 for ties, 0.5 for dare.",
        recipe="merge.density",
        yields_to=("method",),
    )
    clip_from: ModelName | None = option(
        METHOD,
        "Take the text encoder from this model; --clip blends towards it.",
        recipe="merge.clip_from",
    )
    vae_from: ModelName | None = option(
        METHOD,
        "Bake in this VAE, or this model's; --vae blends towards it.",
        recipe="merge.vae_from",
    )
    take_finite: bool = option(
        METHOD, "Replace NaN and infinite weights with another model's.", recipe="merge.take_finite"
    )

    @property
    def blend(self) -> MergeSettings:
        blocks = parse_numbers("--blocks", self.blocks)
        return MergeSettings(
            Ratios(self.unet, self.clip, self.vae, self.ratio, blocks),
            self.method,
            self.base,
            parse_numbers("--weights", self.weights),
            self.density,
            clip_from=self.clip_from,
            vae_from=self.vae_from,
            take_finite=self.take_finite,
        )


class SavingAModel(Writing):
    dtype: Precision | None = option(
        OUTPUT, "The precision to store; fp16 halves an fp32 file. Default: the first model's."
    )
    dry_run: bool = option(OUTPUT, "Show the plan, and write nothing.")
    output: str | None = option(
        OUTPUT,
        "NAME.safetensors for a single file, or else a diffusers folder. Default: a new name.",
        **OUTPUT_PATH,
    )

    def _finish(self, job: Job, report: Report) -> Work:
        yield [] if self.dry_run else [job.target]
        details = {
            "architecture": job.architecture,
            "layout": "folder" if job.target.is_folder else "file",
            "tensors": sum(map(len, job.arrangement.tensors.values())),
            "bytes": job.arrangement.size,
            **job.recipe,
        }
        if self.dry_run:
            plan = {"would_write": str(job.target.path), **details}
            report.result(outline(plan), plan)
        else:
            report.saved(job.run(), **details)


class Merge(Blending, WithLoras, SavingAModel):
    """Merge checkpoints, or bake in a LoRA. With no ratio: U-Net and CLIP at 0.5, and A's VAE."""

    command = "merge"

    seed: int = option(METHOD, "Seeds dare's random choice of weights to drop.", 0, short="-s")
    prediction: Prediction | None = option(
        MODEL,
        "The result's prediction type, epsilon (noise) or v-prediction, if the models differ.",
    )

    def work(self, report: Report) -> Work:
        settings = replace(
            self.blend,
            seed=self.seed,
            loras=self.loras,
            dtype=self.dtype,
            prediction=self.prediction,
        )
        yield from self._finish(prepare_merge(self.models, settings, self.destination), report)


class Convert(Predicting, SavingAModel):
    """Convert a model between a single .safetensors file and a diffusers folder."""

    command = "convert"

    model: ModelName = argument("The checkpoint: a file, a folder, a hub id or a built-in name.")

    def work(self, report: Report) -> Work:
        settings = MergeSettings(dtype=self.dtype, prediction=self.prediction)
        yield from self._finish(prepare_conversion(self.model, settings, self.destination), report)
