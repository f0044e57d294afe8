"""The command that a recipe stands for.

Only the options that are named here can come from a recipe: never an output, a planner, a device,
`--force`, `--compile` or `--no-safety-checker`.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from genkit.batch.calls import Call, Option
from genkit.diffusion.settings import DEFAULT_MODEL
from genkit.dualopt.settings import DEFAULT_GROUNDING
from genkit.person import estimators, runs
from genkit.qr.settings import DEFAULT_CONTROLNET, KERNEL_SUM, METHOD_SETTINGS, Method
from genkit.replay.finding import Finder
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Recipe

_TRUSTED = (
    DEFAULT_MODEL, DEFAULT_GROUNDING, DEFAULT_CONTROLNET,
    estimators.DETR, estimators.VITPOSE, estimators.SEGFORMER,
)  # fmt: skip
# Giving the first of a pair sets aside what the recipe says of the second.
_DISPLACES = {
    "--layout": ["--box"],
    "--planner": ["--box"],
    "--model": ["--prediction"],
    "--method": ["--scanning-weight", "--perceptual-weight", "--strength", "--density"],
    "--unet": ["--blocks"],
    "--blocks": ["--unet"],
}
_AS_ARGUMENTS = "after the picture"


def command_for(picture: Path, recipe: Recipe, asked: Call, size: tuple[int, int]) -> Call:
    """The recipe's command, with the options and arguments of `asked` in place of its own."""
    try:
        draft = _Draft(recipe, asked, Finder(picture, recipe, _TRUSTED), size)
        _WRITERS[recipe["command"]](draft)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        cause = (
            f"it lacks {error}" if isinstance(error, KeyError) else "a setting is of another kind"
        )
        raise InputError(f"The recipe in {picture} is damaged: {cause}.") from None
    return Call(asked.command, (*draft.options, *asked.options), asked.arguments or draft.arguments)


def command_name(picture: Path, recipe: Recipe | None) -> list[str]:
    if not recipe:
        raise InputError(
            f"{picture} holds no genkit recipe. Editors and websites often strip it; "
            "use the original."
        )
    if str(recipe.get("command")) not in _WRITERS:
        raise InputError(f"The recipe in {picture} is not from a command that makes pictures.")
    return list(recipe["command"].split())


class _Draft:
    def __init__(self, recipe: Recipe, asked: Call, finder: Finder, size: tuple[int, int]) -> None:
        self.recipe, self.asked, self.finder, self.size = recipe, asked, finder, size
        self.options: list[Option] = []
        self.arguments: tuple[str, ...] = ()
        self._taken = asked.names | {
            name for given in asked.names for name in _DISPLACES.get(given, [])
        }

    def add(self, option: str, value: object) -> None:
        if option not in self._taken and value is not None and value is not False:
            self.options.append((option, None if value is True else _text(value)))

    def copy(self, settings: Mapping[str, Any], names: str) -> None:
        for name in names.split():
            self.add(
                "--" + name.replace("_", "-"),
                None if settings.get(name) == [] else settings.get(name),
            )

    def model(
        self, option: str, name: str | None, suffix: str = "", fingerprinted: bool = True
    ) -> None:
        if name and option not in self._taken:
            self.add(option, self.finder.model(name, f"with {option}", fingerprinted) + suffix)

    def input(self, option: str, described: Recipe | None) -> None:
        if described and option not in self._taken:
            self.add(option, self.finder.input(described, f"with {option}"))

    def take(self, arguments: Iterable[str]) -> None:
        """Lazily: what the user has replaced need not be there."""
        if not self.asked.arguments:
            self.arguments = tuple(map(_text, arguments))


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if not isinstance(value, str | int | float):
        raise TypeError(f"{value!r:.40} is not a setting")
    return str(value)


def _size(sides: list[int] | tuple[int, int] | None) -> str | None:
    return "{}x{}".format(*sides) if sides else None


def _sampled(draft: _Draft) -> None:
    recipe, model = draft.recipe, draft.recipe["model"]
    if recipe["command"] != "sweep":
        draft.model("--model", model["name"])
    for lora in model["loras"]:
        draft.model("--lora", lora["name"], f":{float(lora['strength']):.17f}")
    draft.copy(model, "dtype low_memory prediction")
    draft.copy(recipe["sampling"], "negative steps guidance sampler")
    draft.add("--stored-spacing", recipe["sampling"].get("stored_spacing", True))  # as 0.2.0 did
    draft.add("--size", _size(recipe["sampling"]["size"]))
    draft.add("--seed", int(recipe["seed"]))


def _generate(draft: _Draft) -> None:
    draft.take([draft.recipe["prompt"]])
    _sampled(draft)


def _boxes(draft: _Draft) -> None:
    boxes, prompt = draft.recipe["layout"]["boxes"], " ".join(draft.asked.arguments).lower()
    if not prompt or all(box["phrase"].lower() in prompt for box in boxes):  # or else plan anew
        for box in boxes:
            draft.add("--box", f"{box['phrase']}={_text(box['box'])}")


def _dualopt(draft: _Draft) -> None:
    _generate(draft)
    _boxes(draft)
    draft.copy(draft.recipe["mixing"], "mode balance fast")
    draft.model("--grounding", draft.recipe["grounding"])
    draft.add("--explain", "explains" in draft.recipe)


def _layout(draft: _Draft) -> None:
    draft.take([draft.recipe["prompt"]])
    _boxes(draft)
    draft.add("--size", _size(draft.recipe.get("size", draft.size)))


def _qrart(draft: _Draft) -> None:
    recipe = draft.recipe
    draft.add("--url", recipe["payload"])
    draft.copy(recipe["code"], "robustness standard_padding")
    if "--repair" not in draft.asked.names:
        draft.copy(recipe["code"], "version level rotation ink shape finder_shape")
    _printing(draft)
    source = next((name for name in ("repair", "image") if name in recipe), "prompt")
    if draft.asked.names & {"--repair", "--image", "--prompt"} - {f"--{source}"}:
        return  # the rest is about a source that the user has replaced
    draft.input("--keep", recipe.get("keep"))
    if "repair" in recipe:
        draft.input("--repair", recipe["repair"])
    elif "image" in recipe:
        draft.input("--image", recipe["image"])
        draft.copy(recipe["placement"], "fit scale")
        size, centre = recipe["size"], recipe["placement"]["centre"]
        if "printing" not in recipe:
            # Up to 0.2.0, a crop was reduced, and --at was accepted where it moved nothing.
            size = size or (None if recipe["placement"]["fit"] == "whole" else draft.size)
            x0, y0, x1, y1 = recipe["code_box"]
            centre = None if math.dist((x0 + x1, y0 + y1), draft.size) < 0.1 else centre
        draft.add("--at", centre)
        draft.add("--size", _size(size))
    else:
        _sampled(draft)
        draft.add("--prompt", recipe["prompt"])
        draft.model("--controlnet", recipe["controlnet"])
        guidance = dict(recipe["guidance"])
        if "kernel_sum" not in guidance:  # up to 0.2.0, the scanning loss's kernel summed to 1
            guidance["scanning_weight"] /= KERNEL_SUM
        own = METHOD_SETTINGS[Method(guidance["method"])]
        draft.copy(guidance, " ".join(["method", "control_scale", *own]))


def _printing(draft: _Draft) -> None:
    printing = draft.recipe.get("printing", {})
    draft.copy(printing, "dpi")
    for option, name, unit in (
        ("--width", "width_mm", "mm"),
        ("--margin", "margin_mm", "mm"),
        ("--margin", "margin_modules", ""),
    ):
        if printing.get(name) is not None:
            draft.add(option, f"{printing[name]:.15g}{unit}")


def _scan(draft: _Draft) -> None:
    draft.take(draft.finder.input(image, _AS_ARGUMENTS) for image in [draft.recipe["image"]])
    draft.copy(draft.recipe, "expect")


def _models(draft: _Draft) -> None:
    draft.take(draft.finder.model(name, _AS_ARGUMENTS) for name in draft.recipe["models"])


def _diff(draft: _Draft) -> None:
    _models(draft)
    draft.add("--prompt", draft.recipe["prompt"] or None)
    draft.copy(draft.recipe, "words")


def _sweep(draft: _Draft) -> None:
    merge = draft.recipe["merge"]
    _models(draft)
    _sampled(draft)
    draft.add("--prompt", draft.recipe["prompt"])
    for option, axis in zip(("--x", "--y"), draft.recipe["axes"], strict=False):
        draft.add(option, f"{axis['part']}={_text(axis['ratios'])}")
    draft.copy(merge["ratios"], "unet clip vae ratio blocks")
    draft.copy(merge, "method weights density take_finite")
    for name in ("base", "clip_from", "vae_from"):
        draft.model("--" + name.replace("_", "-"), merge[name])


def _photo(draft: _Draft, others: Iterable[Recipe | None] = ()) -> None:
    photo = draft.recipe["photo"]
    draft.take(draft.finder.input(one, _AS_ARGUMENTS) for one in [photo])
    described = [one for some in (photo, *others) if some for one in some.get("files", [some])]
    for name in ("keypoint_model", "detector", "parser"):
        option = "--" + name.replace("_", "-")
        used = next((one[name] for one in described if name in one), None)
        if used == estimators.BUILT_IN:
            draft.add(option, used)
        else:
            draft.model(option, used, fingerprinted=False)
    draft.copy(photo, "labels")


def _person(draft: _Draft, donors: Iterable[Recipe | None] = ()) -> None:
    recipe = draft.recipe
    _photo(draft, [recipe["pose"], *donors])
    if "--model" not in draft.asked.names and "sha256" not in recipe["model"]:  # the warp
        draft.add("--no-check", not recipe["model"]["checked"])
    elif "--model" not in draft.asked.names:
        draft.add(
            "--model", draft.finder.run(recipe["model"], runs.MINIATURES / draft.asked.command[0])
        )
    draft.copy(recipe["model"], "dtype")
    draft.input("--pose", recipe["pose"])


def _pose(draft: _Draft) -> None:
    _person(draft)
    draft.copy(draft.recipe, "fps")
    draft.add("--frames", "frame" in draft.recipe)


def _tryon(draft: _Draft) -> None:
    layers = draft.recipe["layers"]
    _person(draft, [layer["from"] for layer in layers])
    for part in ("top", "bottom", "jacket", "hair"):
        for layer in layers:
            draft.input(f"--{part}", layer["from"] if layer["part"] == part else None)
    own, borrowed = (
        {layer["part"] for layer in layers if bool(layer["from"]) is new} for new in (False, True)
    )
    draft.add("--order", list(dict.fromkeys(layer["part"] for layer in layers)))
    draft.add("--over", bool(own & borrowed))
    draft.add("--explain", "explains" in draft.recipe)


_WRITERS: dict[str, Callable[[_Draft], None]] = {
    "generate": _generate,
    "dualopt": _dualopt,
    "layout": _layout,
    "qrart": _qrart,
    "scan": _scan,
    "diff": _diff,
    "sweep": _sweep,
    "pose run": _pose,
    "tryon run": _tryon,
}
