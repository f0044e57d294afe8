import platform
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Any

from genkit import __version__
from genkit.checkpoint.reading import open_checkpoint
from genkit.diffusion.settings import DEFAULT_MODEL
from genkit.dualopt.settings import DEFAULT_GROUNDING
from genkit.jobs.option import Option, argument
from genkit.jobs.outline import outline
from genkit.jobs.report import Report
from genkit.jobs.request import Request, Work
from genkit.person.annotator.weights import BACKBONE
from genkit.person.dior.settings import PRESETS, Preset
from genkit.qr import decoders
from genkit.qr.settings import DEFAULT_CONTROLNET
from genkit.runtime import device, models
from genkit.runtime.errors import GenkitError
from genkit.runtime.output import free_space


class Use(StrEnum):
    GENERATE = "generate"
    DUALOPT = "dualopt"
    QRART = "qrart"
    POSE = "pose"
    TRYON = "tryon"


_DEFAULTS = {
    Use.GENERATE: [DEFAULT_MODEL],
    Use.DUALOPT: [DEFAULT_GROUNDING],
    Use.QRART: [DEFAULT_MODEL, DEFAULT_CONTROLNET],
    Use.POSE: [BACKBONE],
    Use.TRYON: [BACKBONE, PRESETS[Preset.SMALL].features],
}


class Doctor(Request):
    """Say what this machine can run, and which default models it has."""

    command = "doctor"

    uses: list[Use] | None = argument(metavar="[COMMAND]...").doc(
        "Only the default models of these commands."
    )
    fetch: bool = Option().doc("Download the default models, for use offline.")

    def work(self, report: Report) -> Work:
        names = dict.fromkeys(name for use in self.uses or Use for name in _DEFAULTS[use])
        yield []
        for name in names if self.fetch else ():
            try:
                open_checkpoint(name)
            except GenkitError as error:
                report.fail(GenkitError(str(error)))
        hardware, cache = device.choose(), models.cache_folder()
        record: dict[str, Any] = {
            "genkit": __version__,
            "python": platform.python_version(),
            "libraries": {name: version(name) for name in ("torch", "diffusers", "transformers")},
            "devices": device.describe_all(),
            "device": str(hardware.device),
            "dtype": hardware.precision,
            "libzbar": "zbar" in decoders.available(),
            "free_gb": {"here": _free(Path.cwd()), "cache": _free(cache)},
            "cache": str(cache),
            "cached_models": {name: models.at_hand(name) is not None for name in names},
            "built_in_models": models.built_in_names(),
        }
        report.result(
            outline(record) + ([] if record["libzbar"] else [decoders.ZBAR_MISSING]), record
        )


def _free(folder: Path) -> float:
    return round(free_space(folder) / 1e9, 1)
