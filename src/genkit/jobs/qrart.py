import math
import re
from functools import partial
from pathlib import Path

from genkit.diffusion.backbones import load_backbone
from genkit.diffusion.opening import check_generation
from genkit.jobs.option import ModelName, Option
from genkit.jobs.options import (
    MODEL,
    SAMPLING,
    Choosing,
    Sampled,
    Writing,
    checked_prompt,
    size_option,
)
from genkit.jobs.original import Original
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.jobs.seeds import claim
from genkit.qr.from_picture import PictureJob
from genkit.qr.lengths import parse_margin, parse_width
from genkit.qr.masks import read_mask
from genkit.qr.opening import NO_CONTROLNET, open_controlnet, require_controlnet_free
from genkit.qr.repair import check_repair
from genkit.qr.repair import repair as mend
from genkit.qr.search import versions_for
from genkit.qr.settings import (
    KERNEL_SUM,
    METHOD_SETTINGS,
    SUFFIXES,
    CodeSettings,
    FinderShape,
    Fit,
    Format,
    Guidance,
    Method,
    Placement,
    Printing,
    Shape,
    require_used,
)
from genkit.qr.structure import Level
from genkit.runtime.errors import InputError
from genkit.runtime.output import slug
from genkit.runtime.pictures import open_picture

SOURCE, CODE, PLACE, GUIDE = "What to make it from", "Code", "With --image", "With --prompt"
LOOK, PRINT = "Look", "Print (-o may end in .png, .pdf, .svg, .jpg or .tif)"
_SOURCES_BY_PANEL: dict[str | None, tuple[str, ...]] = {
    PLACE: ("--image",),
    **dict.fromkeys((GUIDE, MODEL, SAMPLING), ("--prompt",)),
}
_SOURCES_BY_OPTION = dict.fromkeys(
    ("size", "version", "level", "rotation", "ink", "shape", "finder_shape"),
    ("--prompt", "--image"),
)


def _sources(option: Option) -> tuple[str, ...]:
    """Those with which the option has an effect."""
    every = "--prompt", "--image", "--repair"
    return _SOURCES_BY_OPTION.get(option.name) or _SOURCES_BY_PANEL.get(option.panel, every)


def _length(units: dict[str, str], original: Original) -> str | None:
    printing = original.recipe.get("printing", {})
    given = (name for name in units if printing.get(name) is not None)
    return next((f"{printing[name]:.15g}{units[name]}" for name in given), None)


def _size(original: Original) -> object:
    recipe = original.recipe
    if "image" not in recipe:
        return recipe["sampling"]["size"]
    was_reduced = "printing" not in recipe and recipe["placement"]["fit"] != "whole"  # up to 0.2.0
    return recipe["size"] or (original.size if was_reduced else None)


def _centre(original: Original) -> object:
    recipe = original.recipe
    if "printing" not in recipe:  # up to 0.2.0, --at was accepted where it moved nothing
        x0, y0, x1, y1 = recipe["code_box"]
        if math.dist((x0 + x1, y0 + y1), original.size) < 0.1:
            return None
    return recipe["placement"]["centre"]


def _scanning_weight(original: Original) -> object:
    guidance = original.recipe["guidance"]
    weight = guidance["scanning_weight"]
    # Up to 0.2.0, the scanning loss's kernel summed to 1.
    return weight if "kernel_sum" in guidance else weight / KERNEL_SUM


def _controlnet(original: Original) -> str:
    name = original.recipe["controlnet"]
    return NO_CONTROLNET if name == NO_CONTROLNET else original.model(name)


class QrArt(Choosing, Sampled, Writing):
    """Make a picture that scans as a QR code. It is decoded before it is saved."""

    command = "qrart"

    url: str | None = Option(SOURCE, metavar="TEXT", recipe="payload").doc(
        "The payload that the code holds: a URL, or any text."
    )
    prompt: str | None = Option(SOURCE, recipe="prompt").doc(
        "Have a diffusion model draw this as the code."
    )
    image: Path | None = Option(SOURCE, recipe="image").doc(
        "Turn this picture or logo into the code; needs no model."
    )
    repair: Path | None = Option(SOURCE, recipe="repair").doc(
        "Make this QR art scan; needs no model."
    )

    robustness: float = Option(CODE, CodeSettings.robustness, recipe="code.robustness").doc(
        "0 to 1. Raise it to scan more easily, lower it to look better. The default is for print."
    )
    version: int | None = Option(CODE, recipe="code.version").doc(
        "The QR version, 1 to 40: higher has more and smaller modules. Default: searched."
    )
    level: Level | None = Option(CODE, recipe="code.level").doc(
        "The error correction level, from L (7%) to H (30%). Default: searched."
    )
    standard_padding: bool = Option(CODE, recipe="code.standard_padding").doc(
        "Keep ISO 18004's pad bytes. The picture then shows less."
    )
    rotation: int | None = Option(CODE, recipe="code.rotation").doc(
        "Turn the code by 0, 90, 180 or 270 degrees clockwise. Default: searched."
    )

    ink: str | None = Option(LOOK, metavar="COLOUR", recipe="code.ink").doc(
        "Draw crisp modules in this dark colour: navy, 14213d."
    )
    shape: Shape | None = Option(LOOK, recipe="code.shape").doc(
        "Draw crisp modules (dots) of this shape."
    )
    finder_shape: FinderShape | None = Option(LOOK, recipe="code.finder_shape").doc(
        "The shape of the three finder patterns (eyes). Default: to match --shape."
    )
    keep: Path | None = Option(LOOK, metavar="MASK", recipe="keep").doc(
        "A mask: what is white in it stays untouched."
    )

    width: str | None = Option(
        PRINT, metavar="LENGTH", recipe=partial(_length, {"width_mm": "mm"})
    ).doc("The printed width of the whole file: 25mm, 4cm, 3.5in. Default: the picture's.")
    dpi: float | None = Option(PRINT, recipe="printing.dpi").doc(
        "Pixels per inch, 10 to 9600; with --width it resamples. Default: the picture's, or 300."
    )
    margin: str | None = Option(
        PRINT, metavar="LENGTH", recipe=partial(_length, {"margin_mm": "mm", "margin_modules": ""})
    ).doc("A white quiet zone round the symbol, in modules (4) or as a length (3mm).")

    fit: Fit = Option(PLACE, Placement.fit, recipe="placement.fit").doc(
        "Crop the picture to a square, keep it whole, or pad it. auto spares logos and faces."
    )
    scale: float = Option(PLACE, Placement.scale, recipe="placement.scale").doc(
        "The code's share of the shorter side, 0.05 to 1."
    )
    at: str = Option(PLACE, "0.5,0.5", metavar="X,Y", joined=",", recipe=_centre).doc(
        "The code's centre, 0 to 1 from the top left. At --scale 1, the crop's."
    )

    method: Method = Option(GUIDE, Guidance.method, recipe="guidance.method").doc(
        "Two guided stages (srpg), one (srg), or the ControlNet alone."
    )
    control_scale: float | None = Option(GUIDE, recipe="guidance.control_scale").doc(
        "The ControlNet conditioning scale, 0 to 5. Raise it for a plainer code. "
        "Default: 1.35, or the model's own."
    )
    scanning_weight: float | None = Option(
        GUIDE, recipe=_scanning_weight, yields_to=("method",)
    ).doc(
        "Strength of the scanning loss during guidance (λ₁). Raise it for fewer dots. "
        "Default: 500, or the ControlNet's own."
    )
    perceptual_weight: float = Option(
        GUIDE,
        Guidance.perceptual_weight,
        recipe="guidance.perceptual_weight",
        yields_to=("method",),
    ).doc("Strength of the perceptual loss (λ₂). Raise it to keep stage two closer to stage one.")
    strength: float = Option(
        GUIDE, Guidance.strength, recipe="guidance.strength", yields_to=("method",)
    ).doc("Stage two's denoising strength (img2img), 0.01 to 1. Raise it to redraw more.")
    controlnet: ModelName | None = Option(MODEL, recipe=_controlnet).doc(
        "The ControlNet: a hub id, a folder, a single file, or none to steer by guidance alone. "
        "Default: QR Code Monster, or the model's own."
    )
    size: str | None = size_option(SAMPLING, recipe=_size).doc(
        "The resolution in pixels. Default: the model's own; with --image the picture's, and at "
        "least 768."
    )

    @classmethod
    def replays(cls, option: Option, original: Original) -> bool:
        recipe = original.recipe
        own = next((name for name in ("repair", "image") if name in recipe), "prompt")
        source = next((n for n in ("repair", "image", "prompt") if n in original.asked), own)
        if source != own and option.name in (own, "keep", "size"):
            return False  # it is about a source that the user has replaced
        if not {f"--{own}", f"--{source}"} <= set(_sources(option)):
            return False
        users = [method for method, used in METHOD_SETTINGS.items() if option.name in used]
        if users and recipe["guidance"]["method"] not in users:
            return False
        return super().replays(option, original)

    def work(self, report: Report) -> Work:
        url, image, repair, keep = self.url, self.image, self.repair, self.keep
        if sum(source is not None for source in (self.prompt, image, repair)) != 1:
            raise InputError("Give exactly one of --prompt, --image and --repair.")
        self._refuse_unused("--repair" if repair else "--image" if image else "--prompt")
        destination, sampling = self.destination, self.sampling
        inputs = [path for path in (image, repair, keep) if path]
        suffix = destination.suffix(SUFFIXES, _usual_suffix(image or repair))
        code, printing = self._code(), self._printing(SUFFIXES[suffix])
        if repair:
            target = destination.file(f"{slug(repair.stem)}-repaired{suffix}", inputs)
            check_repair(repair, url, code)
            yield [target]
            self.save(mend(repair, url, code, printing, keep), target, report)
            return
        if url is None:
            raise InputError("Give the text that the code should hold with --url.")
        versions_for(url, code)
        if image:
            target = destination.file(f"{slug(image.stem)}-qr{suffix}", inputs)
            job = PictureJob(image, url, code, self._placement(), sampling.size, printing, keep)
            job.check()
            yield [target]
            self.save(job.run(), target, report)
            return
        words = checked_prompt(self.prompt or "")
        targets = claim(destination, f"{words} qr", self.seed, inputs, suffix)
        if keep:
            read_mask(keep, sampling.size or (1, 1))
        choice, guidance = self.choice, self.settings(Guidance)
        checkpoint = check_generation(choice, sampling, prompt=words)
        companion = open_controlnet(checkpoint, self.controlnet, (choice.device, choice.dtype))
        if not companion:
            require_controlnet_free(guidance)
        yield targets.values()

        from genkit.qr.from_prompt import Painter

        painter = Painter(load_backbone(choice, checkpoint), companion)
        chosen = sampling, code, guidance, printing, keep
        self.save_each(targets, report, lambda seed: painter.qrart(words, url, seed, *chosen))

    def _refuse_unused(self, source: str) -> None:
        """Any option that was given and would change nothing, even at its default value."""
        for name in self.given:
            one = self.options[name]
            if source not in _sources(one):
                raise InputError(
                    f"{one.flag} goes with {' or '.join(_sources(one))}, not {source}."
                )
            require_used(self.method, name)

    def _code(self) -> CodeSettings:
        # A shell takes # for a comment, so it may be left out.
        ink = self.ink and re.sub(r"^([0-9a-fA-F]{3}){1,2}$", r"#\g<0>", self.ink)
        return self.settings(CodeSettings, ink=ink)

    def _printing(self, kind: Format) -> Printing:
        width = None if self.width is None else parse_width(self.width)
        modules, millimetres = (None, None) if self.margin is None else parse_margin(self.margin)
        return Printing(width, self.dpi, modules, millimetres, kind)

    def _placement(self) -> Placement:
        try:
            x, y = map(float, self.at.split(","))
        except ValueError:
            raise InputError(
                f"--at takes X,Y from 0 to 1, such as 0.8,0.5, not '{self.at}'."
            ) from None
        return Placement(self.fit, self.scale, (x, y))


def _usual_suffix(source: Path | None) -> str:
    """A PNG cannot hold CMYK."""
    if not source:
        return ".png"
    with open_picture(source) as header:
        return ".tif" if header.mode == "CMYK" else ".png"
