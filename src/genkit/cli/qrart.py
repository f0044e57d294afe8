import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from genkit.cli import options, pictures
from genkit.cli.command import Group, Work
from genkit.cli.options import MODEL, SAMPLING, option
from genkit.diffusion.opening import open_model, require_size
from genkit.qr.from_picture import PictureJob
from genkit.qr.lengths import parse_margin, parse_width
from genkit.qr.masks import read_mask
from genkit.qr.opening import open_controlnet
from genkit.qr.repair import check_repair
from genkit.qr.repair import repair as mend
from genkit.qr.search import versions_for
from genkit.qr.settings import (
    SUFFIXES,
    CodeSettings,
    FinderShape,
    Fit,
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


def _code(
    robustness: Annotated[
        float, option(CODE, "0 to 1: looks against margin. The default is for print.")
    ] = CodeSettings.robustness,
    version: Annotated[int | None, option(CODE, "1 to 40. Default: searched.")] = None,
    level: Annotated[
        Level | None, option(CODE, "Error correction. Default: searched.", case_sensitive=False)
    ] = None,
    standard_padding: Annotated[
        bool, option(CODE, "Keep ISO 18004's pad bytes; do not steer them.", "--standard-padding")
    ] = False,
    rotation: Annotated[
        int | None, option(CODE, "0, 90, 180 or 270 degrees clockwise. Default: searched.")
    ] = None,
    ink: Annotated[
        str | None, option(LOOK, "Crisp modules in this colour: navy, 14213d.", metavar="COLOUR")
    ] = None,
    shape: Annotated[Shape | None, option(LOOK, "Crisp modules of this shape.")] = None,
    finder_shape: Annotated[
        FinderShape | None, option(LOOK, "Of the three corner patterns. Default: to match --shape.")
    ] = None,
) -> CodeSettings:
    if ink and re.fullmatch(r"[0-9a-fA-F]{3}|[0-9a-fA-F]{6}", ink):  # a shell takes # for a comment
        ink = f"#{ink}"
    return CodeSettings(
        robustness, version, level, standard_padding, rotation, ink, shape, finder_shape
    )


def _printing(
    width: Annotated[
        str | None,
        option(
            PRINT, "Of the whole file: 25mm, 4cm, 3.5in. Default: the picture's.", metavar="LENGTH"
        ),
    ] = None,
    dpi: Annotated[
        float | None,
        option(
            PRINT, "Pixels to an inch; with --width it resamples. Default: the picture's, or 300."
        ),
    ] = None,
    margin: Annotated[
        str | None,
        option(PRINT, "A white quiet zone round the symbol: 4 (modules), 3mm.", metavar="LENGTH"),
    ] = None,
) -> Printing:
    modules, millimetres = (None, None) if margin is None else parse_margin(margin)
    return Printing(None if width is None else parse_width(width), dpi, modules, millimetres)


def _placement(
    fit: Annotated[
        Fit, option(PLACE, "Crop to a square, keep the shape, or pad. Auto spares logos and faces.")
    ] = Placement.fit,
    scale: Annotated[
        float, option(PLACE, "The code's share of the shorter side.")
    ] = Placement.scale,
    at: Annotated[
        str,
        option(PLACE, "The code's centre, from 0 to 1. At --scale 1, the crop's.", metavar="X,Y"),
    ] = "0.5,0.5",
) -> Placement:
    try:
        x, y = map(float, at.split(","))
    except ValueError:
        raise InputError(f"--at takes X,Y from 0 to 1, such as 0.8,0.5, not '{at}'.") from None
    return Placement(fit, scale, (x, y))


def _guidance(
    method: Annotated[
        Method, option(GUIDE, "Two stages, one guided stage, or ControlNet alone.")
    ] = Guidance.method,
    control_scale: Annotated[
        float | None, option(GUIDE, "Default: 1.35, or the model's own.")
    ] = None,
    scanning_weight: Annotated[
        float | None,
        option(GUIDE, "Strength of the scanning loss (λ₁). Default: 500, or the ControlNet's own."),
    ] = None,
    perceptual_weight: Annotated[
        float, option(GUIDE, "How closely stage two keeps to stage one (λ₂).")
    ] = Guidance.perceptual_weight,
    strength: Annotated[
        float, option(GUIDE, "The share of steps in stage two.")
    ] = Guidance.strength,
) -> Guidance:
    return Guidance(method, control_scale, scanning_weight, perceptual_weight, strength)


def _refuse_unused(context: typer.Context, source: str, method: Method) -> None:
    """Any option that was typed and would change nothing, even at its default value."""
    for parameter in context.command.params:
        name, panel = parameter.name or "", getattr(parameter, "rich_help_panel", None)
        origin = context.get_parameter_source(name)
        if not origin or origin.name != "COMMANDLINE":  # GENKIT_MODEL is meant for any command
            continue
        flag = max(parameter.opts, key=len)
        sources = _SOURCES_BY_OPTION.get(name) or _SOURCES_BY_PANEL.get(panel, (source,))
        if source not in sources:
            raise InputError(f"{flag} goes with {' or '.join(sources)}, not {source}.")
        require_used(method, name)


def _usual_suffix(source: Path | None) -> str:
    """A PNG cannot hold CMYK."""
    if not source:
        return ".png"
    with open_picture(source) as header:
        return ".tif" if header.mode == "CMYK" else ".png"


def qrart(
    context: typer.Context,
    *,
    url: Annotated[
        str | None, option(SOURCE, "What the code says: any text.", metavar="TEXT")
    ] = None,
    prompt: Annotated[str | None, option(SOURCE, "Have a model draw this.")] = None,
    image: Annotated[Path | None, option(SOURCE, "Use this picture; needs no model.")] = None,
    repair: Annotated[Path | None, option(SOURCE, "Mend this code; needs no model.")] = None,
    code: Annotated[CodeSettings, Group(_code)],
    keep: Annotated[
        Path | None, option(LOOK, "Leave untouched what is white in this picture.", metavar="MASK")
    ] = None,
    printing: Annotated[Printing, Group(_printing)],
    placement: Annotated[Placement, Group(_placement)],
    guidance: Annotated[Guidance, Group(_guidance)],
    controlnet: Annotated[
        str | None, option(GUIDE, "Default: QR Code Monster, or the model's own.")
    ] = None,
    choice: options.Choosing,
    seeds: options.Seeds,
    sampling: options.SamplingOptions,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Make a picture that scans as a QR code. It is decoded before it is saved."""
    if sum(source is not None for source in (prompt, image, repair)) != 1:
        raise InputError("Give exactly one of --prompt, --image and --repair.")
    source = "--repair" if repair else "--image" if image else "--prompt"
    _refuse_unused(context, source, guidance.method)
    inputs = [path for path in (image, repair, keep) if path]
    suffix = destination.suffix(SUFFIXES, _usual_suffix(image or repair))
    printing = replace(printing, format=SUFFIXES[suffix])
    if repair:
        target = destination.file(f"{slug(repair.stem)}-repaired{suffix}", inputs)
        check_repair(repair, url, code)
        yield [target]
        pictures.save(mend(repair, url, code, printing, keep), target, report)
        return
    if url is None:
        raise InputError("Give the text that the code should hold with --url.")
    versions_for(url, code)
    if image:
        target = destination.file(f"{slug(image.stem)}-qr{suffix}", inputs)
        job = PictureJob(image, url, code, placement, sampling.size, printing, keep)
        job.check()
        yield [target]
        pictures.save(job.run(), target, report)
        return
    words = options.checked_prompt(prompt or "")
    targets = pictures.claim(destination, f"{words} qr", seeds, inputs, suffix)
    if keep:
        read_mask(keep, sampling.size or (1, 1))
    checkpoint = open_model(choice)
    companion = open_controlnet(checkpoint, controlnet, (choice.device, choice.dtype))
    require_size(checkpoint, sampling.size)
    yield targets.values()

    from genkit.diffusion.model import Model
    from genkit.qr.from_prompt import Painter

    painter = Painter(Model.cached(choice, checkpoint), companion)
    pictures.for_each_seed(
        targets,
        lambda seed, target: pictures.save(
            painter.qrart(words, url, seed, sampling, code, guidance, printing, keep),
            target,
            report,
        ),
    )
