"""A merge as a checkpoint whose weights are computed when they are read."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from genkit.checkpoint import families, lora
from genkit.checkpoint.model import (
    EXTRA,
    UNET,
    Checkpoint,
    SideFile,
    component_of,
    json_file,
    key_of,
)
from genkit.checkpoint.weight import Weight, dtype_name, joined, narrowed
from genkit.merge import methods
from genkit.merge.inputs import Inputs
from genkit.merge.matching import FIRST_CONVOLUTION, Part, part_of
from genkit.merge.settings import MergeSettings, Method
from genkit.merge.shares import Shares
from genkit.runtime import progress

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Merged:
    checkpoint: Checkpoint
    shares: Shares
    notes: list[str]  # what was dropped, kept or taken from elsewhere


def merge(inputs: Inputs, settings: MergeSettings) -> Merged:
    first = inputs.models[0]
    shares = Shares(inputs, settings)
    names = dict.fromkeys(name for model in inputs.every for name in model.weights)
    changes = bool(len(inputs.every) > 1 or settings.loras)
    weights, left_out = {}, []
    for name in names:
        part = part_of(name, first.is_diffusion)
        # A moving average of the first model's U-Net would be stale, and some tools prefer it.
        is_stale = changes and name.startswith(f"{EXTRA}/model_ema.")
        if part and not (component_of(name) == EXTRA and name not in first.weights):
            weights[name] = _merged(name, part, inputs, settings, shares)
        elif name in first.weights and not is_stale:
            weights[name] = first.weights[name]
        elif not name.endswith("position_ids"):
            left_out.append(key_of(name))
    merged = replace(first, weights=weights, sources=tuple(inputs.sources))
    merged = replace(merged, files=_files(merged, inputs, settings))
    for adapter in settings.loras:
        merged = lora.bake(merged, adapter)
    if settings.dtype:
        merged = replace(merged, weights=_cast(merged, settings))
    return Merged(merged, shares, _notes(inputs, merged, left_out) if changes else [])


def _merged(
    name: str, part: Part, inputs: Inputs, settings: MergeSettings, shares: Shares
) -> Weight:
    models, base = inputs.models, inputs.base
    if part in inputs.donors:
        models, base = [models[0], inputs.donors[part]], None
    present = [index for index, model in enumerate(models) if name in model.weights]
    if not present:  # only the base or a model that a donor displaced has it
        return next(model.weights[name] for model in inputs.every if name in model.weights)
    operands = [models[index].weights[name] for index in present]
    own = operands[0]
    lacks_base = base is not None and name not in base.weights
    misfit = name != FIRST_CONVOLUTION and any(w.shape != own.shape for w in operands)
    if lacks_base or misfit or not own.is_float or not own.count:
        return own
    method = Method.LINEAR if part in inputs.donors else settings.method
    amounts = shares.amounts(name, part, present)
    operands += [base.weights[name]] if base else []
    blend = partial(_blend, name, method, settings, amounts)
    if name != FIRST_CONVOLUTION or all(w.shape == own.shape for w in operands):
        return blend(operands)
    # Blend the channels that all have. The rest, and so the variant, come from the widest.
    common = min(weight.shape[1] for weight in operands)
    widest = max(operands[: len(present)], key=lambda weight: weight.shape[1])
    shared = blend([narrowed(weight, 1, 0, common) for weight in operands])
    rest = narrowed(widest, 1, common, widest.shape[1] - common)
    return replace(joined([shared, rest], axis=1), dtype=shared.dtype) if rest.count else shared


def _blend(
    name: str, method: Method, settings: MergeSettings, amounts: list[float], operands: list[Weight]
) -> Weight:
    own = operands[0]
    # Rounding a blend to 8 bits would undo most of it.
    dtype = "F16" if own.dtype.startswith("F8") else own.dtype
    if not method.adds and 1 in amounts and (amounts[0] == 1 or not method.needs_base):
        whole: Weight | None = operands[amounts.index(1)]
    else:
        whole = None if any(amounts[1:]) else own
    if whole and not settings.take_finite:
        return own if whole is own else replace(whole, dtype=dtype)
    chunks = partial(_finite_chunks if settings.take_finite else _chunks, operands)

    def compute() -> Iterator[Tensor]:
        if whole:
            return (models[operands.index(whole)] for models in chunks())
        match method:
            case Method.LINEAR:
                return methods.linear(chunks, amounts)
            case Method.SLERP:
                return methods.slerp(chunks, amounts[1])
            case Method.ADD_DIFFERENCE:
                return methods.add_difference(chunks, amounts[1:])
            case Method.TRAIN_DIFFERENCE:
                return methods.train_difference(chunks, amounts[1])
            case Method.TIES:
                return methods.ties(chunks, amounts, settings.kept_share, own.count)
            case Method.DARE:
                return methods.dare(chunks, amounts, settings.kept_share, f"{settings.seed} {name}")

    return Weight(dtype, own.shape, compute, f"The merge of {own.origin}")


def _chunks(operands: Sequence[Weight]) -> Iterator[Sequence[Tensor]]:
    return zip(*(weight.floats() for weight in operands), strict=True)


def _finite_chunks(operands: Sequence[Weight]) -> Iterator[Sequence[Tensor]]:
    """Each value that is not finite, replaced by that of the first model where it is."""
    for stored in zip(*(weight.chunks() for weight in operands), strict=True):
        chunks = [chunk.float() for chunk in stored]
        sound = chunks[-1]
        for chunk in reversed(chunks[:-1]):
            sound = chunk.where(chunk.isfinite(), sound)
        yield [chunk.where(chunk.isfinite(), sound) for chunk in chunks]


def _cast(merged: Checkpoint, settings: MergeSettings) -> dict[str, Weight]:
    dtype = settings.dtype and dtype_name(settings.dtype.torch_name)
    return {
        # Noise schedules and markers keep their own dtype.
        name: replace(w, dtype=dtype)
        if dtype and w.is_float and (component_of(name) != EXTRA or "." in name)
        else w
        for name, w in merged.weights.items()
    }


def _files(merged: Checkpoint, inputs: Inputs, settings: MergeSettings) -> dict[str, SideFile]:
    """The first model's configs, and another's for whatever came from it."""
    first = inputs.models[0]
    files = dict(first.files)
    for other in inputs.every[1:] if files else ():
        for component in set(other.components) - set(first.components):
            folders = (f"{component}/", component.replace("text_encoder", "tokenizer") + "/")
            files |= {path: file for path, file in other.files.items() if path.startswith(folders)}
    updates: dict[str, dict[str, object]] = {f"{UNET}/config.json": {}, "model_index.json": {}}
    channels = families.input_channels(merged)
    if channels != families.input_channels(first):
        updates[f"{UNET}/config.json"]["in_channels"] = channels
        updates["model_index.json"]["_class_name"] = families.pipeline_class(merged)
    if families.is_gated(merged) and not families.is_gated(first):
        updates[f"{UNET}/config.json"]["attention_type"] = "gated"
    for path in files if settings.dtype else ():
        if path.endswith("config.json") and settings.dtype:
            stated = {"dtype", "torch_dtype"} & json.loads(files[path]()).keys()
            updates.setdefault(path, {}).update(dict.fromkeys(stated, settings.dtype.torch_name))
    for path, update in updates.items():
        if update and path in files:
            files[path] = json_file(json.loads(files[path]()) | update)
    return files


def _notes(inputs: Inputs, merged: Checkpoint, left_out: list[str]) -> list[str]:
    first = inputs.models[0]
    notes: list[str] = []
    if not first.is_diffusion:
        return notes
    for component in ("vae", "text_encoder", "text_encoder_2"):
        having = [model.name for model in inputs.every if component in model.components]
        lacking = [model.name for model in inputs.models if component not in model.components]
        if having and lacking:
            notes.append(
                f"{', '.join(lacking)} has no {component}: it comes from {', '.join(having)}."
            )
    if len({families.is_gated(model) for model in inputs.models}) > 1:
        notes.append("Not every model has GLIGEN's layers: they come from those that do.")
    if len({families.input_channels(model) for model in inputs.models}) > 1:
        notes.append(
            f"The result is {families.describe(merged)}: its extra input channels are kept."
        )
    stray = [key for key in merged.component(EXTRA) if not part_of(f"{EXTRA}/{key}")]
    for action, keys in (("Dropped", left_out), (f"Kept as they are in {first.name}", stray)):
        groups = Counter(key.partition(".")[0] for key in keys if key not in ("v_pred", "ztsnr"))
        listed = [f"{group}.* ({count})" if count > 1 else group for group, count in groups.items()]
        notes += [f"{action}: {progress.some(listed)}."] if listed else []
    return notes
