"""A grid of merges at one seed, with no merged file."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from PIL import Image, ImageDraw

from genkit.checkpoint.model import Checkpoint
from genkit.checkpoint.weight import Weight
from genkit.diffusion.backbones import names_a_pipeline, pipeline_backbone
from genkit.diffusion.opening import require_size, runnable
from genkit.diffusion.pipeline_opening import flow_architecture, open_pipeline
from genkit.diffusion.settings import ModelChoice, Sampling, Size
from genkit.merge.inputs import open_inputs
from genkit.merge.matching import Part
from genkit.merge.plan import merge
from genkit.merge.settings import MergeSettings, parse_numbers
from genkit.runtime import memory, models, progress
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Picture
from genkit.runtime.sheet import font, labelled_grid

if TYPE_CHECKING:
    from genkit.diffusion.backbones.base import Backbone

MOST_VALUES = 16
_AXES = (Part.UNET, Part.CLIP, Part.VAE)


@dataclass(frozen=True)
class Axis:
    part: Part
    ratios: tuple[float, ...]

    @classmethod
    def parse(cls, option: str, text: str) -> "Axis":
        """`unet=0,0.5,1`."""
        name, _, values = text.partition("=")
        if name.strip().lower() not in _AXES or not values:
            raise InputError(f"{option} takes unet, clip or vae and its ratios: unet=0,0.5,1.")
        ratios = parse_numbers(option, values)
        if len(ratios) > MOST_VALUES:
            raise InputError(f"{option} has {len(ratios)} ratios; the limit is {MOST_VALUES}.")
        return cls(Part(name.strip().lower()), ratios)

    @property
    def labels(self) -> list[str]:
        return [f"{self.part} {ratio:g}" for ratio in self.ratios]


class Sweep:
    """Checked from the headers when it is made. Each cell is `merge`, then `generate`.

    `sampling` is only checked here; `draw` takes it too.
    """

    def __init__(
        self,
        names: Sequence[str],
        settings: MergeSettings,
        choice: ModelChoice,
        axes: Sequence[Axis],
        sampling: Sampling | None = None,
    ) -> None:
        parts = [axis.part for axis in axes]
        if len(set(parts)) < len(parts) or any(
            getattr(settings.ratios, p) is not None for p in parts
        ):
            raise InputError(
                "A ratio is set twice. Give each of unet, clip and vae one axis or value."
            )
        self._axes, self._choice, self._settings = axes, choice, settings
        self._cells = {}
        for ratios in itertools.product(*(axis.ratios for axis in axes)):
            named: dict[str, Any] = dict(zip(parts, ratios, strict=True))
            self._cells[ratios] = replace(settings, ratios=replace(settings.ratios, **named))
        some = next(iter(self._cells.values()))
        self._first_name, self._sampling = names[0], sampling or Sampling()
        self.inputs = open_inputs(names, some)
        first = self.inputs.models[0]
        self._is_pipeline = names_a_pipeline(first) or bool(flow_architecture(first))
        if not self._is_pipeline:  # two transformers would not fit in memory beside their merge
            self.inputs = self.inputs.changed(_read_once)
        self._merged(some)

    def _merged(self, settings: MergeSettings) -> tuple[Checkpoint, dict[Part, float]]:
        merged = merge(self.inputs, settings)
        if self._is_pipeline:
            checkpoint = open_pipeline(
                self._first_name, merged.checkpoint, self._choice, self._sampling
            )
        else:
            checkpoint = runnable(merged.checkpoint, self._choice)
            require_size(checkpoint, self._sampling.size)
        return checkpoint, merged.shares.by_part

    def draw(self, prompt: str, seed: int, sampling: Sampling) -> Picture:
        from genkit.diffusion.generate import sampling_recipe

        cells, model = {}, None
        with progress.task("Sweeping", len(self._cells)) as advance:
            for ratios, image, model in self._pictures(prompt, seed, sampling):  # noqa: B007
                cells[ratios] = image
                advance(1)
        assert model
        flagged = [ratios for ratios in self._cells if cells[ratios] is None]
        if flagged:
            progress.notice(
                f"The model's safety checker flagged {len(flagged)} of the {len(cells)} pictures: "
                "their cells are blank."
            )
        blank = _flagged_cell(model.plan(sampling).size)
        across, down = self._axes[0], self._axes[1:]
        rests = [(ratio,) for ratio in down[0].ratios] if down else [()]
        rows = [[cells[(ratio, *rest)] or blank for ratio in across.ratios] for rest in rests]
        title = f"{' to '.join(parent.name for parent in self.inputs.every)}; seed {seed}: {prompt}"
        grid = labelled_grid(rows, across.labels, down[0].labels if down else [""], title)
        recipe = sampling_recipe(
            "sweep",
            model,
            prompt,
            seed,
            model.plan(sampling),
            models=[parent.name for parent in self.inputs.models],
            axes=[asdict(axis) for axis in self._axes],
            merge=_public(self._settings),
            flagged=flagged,
        )
        return Picture(grid, recipe)

    def _pictures(
        self, prompt: str, seed: int, sampling: Sampling
    ) -> "Iterator[tuple[tuple[float, ...], Image.Image | None, Backbone]]":
        """In the order that blends the denoiser least often. A flagged picture is None."""
        from genkit.diffusion.model import Model
        from genkit.diffusion.safety import FlaggedError

        merges = {ratios: self._merged(settings) for ratios, settings in self._cells.items()}
        model: Backbone | None = None
        loaded: dict[Part, float] = {}
        latents = None
        for ratios in sorted(merges, key=lambda cell: [*merges[cell][1].values()]):
            checkpoint, wanted = merges[ratios]
            changed = {part for part in _AXES if not model or loaded.get(part) != wanted.get(part)}
            if self._is_pipeline:
                model = pipeline_backbone(self._choice, checkpoint)
                memory.release(model.hardware)  # the last cell's, before this one loads
            elif isinstance(model, Model):
                model = model.reloaded(checkpoint, changed)
            else:
                model = Model.load(self._choice, checkpoint)
            loaded = wanted
            try:
                if latents is None or changed - {Part.VAE} or not model.exposes_latents:
                    latents = model.sample(prompt, model.plan(sampling), seed)
                image = model.decode_image(latents)
            except FlaggedError:
                image = None
            yield ratios, image, model


def _flagged_cell(size: Size) -> Image.Image:
    cell = Image.new("RGB", size, "#dddddd")
    centre = size.width / 2, size.height / 2
    ImageDraw.Draw(cell).text(centre, "flagged", "black", font(size.width // 10), anchor="mm")
    return cell


def _read_once(checkpoint: Checkpoint) -> Checkpoint:
    """The same model, keeping each weight in memory once it has been read."""
    weights = {
        name: Weight.computed(w.dtype, w.shape, cache(w.read), w.origin)
        for name, w in checkpoint.weights.items()
    }
    return replace(checkpoint, weights=weights)


def _public(settings: MergeSettings) -> dict[str, object]:
    paths = {name: getattr(settings, name) for name in ("base", "clip_from", "vae_from")}
    return asdict(settings) | {
        name: path and models.public_name(path) for name, path in paths.items()
    }
