"""Saving a model in either layout."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from genkit.checkpoint import families, folder, safetensors_file, single_file
from genkit.checkpoint.model import (
    EXTRA,
    ROOT,
    TEXT_ENCODERS,
    Checkpoint,
    Layout,
    Prediction,
    SideFile,
    component_of,
    json_file,
)
from genkit.checkpoint.reading import FILES_KEY
from genkit.checkpoint.weight import Weight
from genkit.runtime import progress
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, Weight]

_HEADROOM = 20_000_000  # bytes, for headers and tokenizers
_TRANSFORMERS_COMPONENTS = (*TEXT_ENCODERS, "safety_checker", "image_encoder")


@dataclass(frozen=True)
class Arrangement:
    """Every file that a model will be saved as, by its path. A single file's path is ''."""

    tensors: Mapping[str, Weights]
    side_files: Mapping[str, SideFile]
    metadata: Mapping[str, str]

    @property
    def size(self) -> int:
        return sum(weight.size for file in self.tensors.values() for weight in file.values())


def arrange(checkpoint: Checkpoint, layout: Layout) -> Arrangement:
    checkpoint = replace(checkpoint, weights=_with_position_ids(checkpoint, layout))
    return _as_file(checkpoint) if layout is Layout.FILE else _as_folder(checkpoint)


def save(arrangement: Arrangement, target: Target) -> Path:
    target.require_space(arrangement.size + _HEADROOM)

    def fill(root: Path) -> None:
        for name in (*arrangement.side_files, *arrangement.tensors):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in arrangement.side_files.items():
            (root / name).write_bytes(content())
        with progress.task("Writing", arrangement.size) as advance:
            for name, weights in arrangement.tensors.items():
                safetensors_file.write(root / name, weights, arrangement.metadata, advance)

    return target.write(fill)


def _made(dtype: str, shape: tuple[int, ...], name: str) -> Weight:
    """0, 1, 2, … in the given shape."""

    def count() -> "Tensor":
        import torch

        return torch.arange(shape[-1])

    return Weight.computed(dtype, shape, count, name)


def _with_position_ids(checkpoint: Checkpoint, layout: Layout) -> Weights:
    """CLIP's position ids are 0, 1, 2, …, whatever other mergers have made of them.

    Published single files have them and current folders do not, so a conversion follows suit.
    """
    weights = dict(checkpoint.weights)
    for encoder in TEXT_ENCODERS:
        name = f"{encoder}/{single_file.POSITION_IDS}"
        found = weights.pop(name, None)
        table = weights.get(f"{encoder}/text_model.embeddings.position_embedding.weight")
        if found and layout is checkpoint.layout:
            weights[name] = _made("I64", found.shape, name)
        elif table and (checkpoint.layout, layout) == (Layout.FOLDER, Layout.FILE):
            weights[name] = _made("I64", (1, table.shape[0]), name)
    return weights


def _as_file(checkpoint: Checkpoint) -> Arrangement:
    fits = single_file.has_place_for if checkpoint.is_diffusion else _is_root
    if left_out := sorted({component_of(n) for n in checkpoint.weights if not fits(n)}):
        progress.notice(f"A single file has no place for {', '.join(left_out)}: left out.")
    metadata = dict(checkpoint.metadata)
    if carried := _files_to_carry(checkpoint, left_out):
        metadata[FILES_KEY] = json.dumps(carried)
    if not checkpoint.is_diffusion:
        return Arrangement({"": checkpoint.component(ROOT)}, {}, metadata)
    stored = single_file.pack(checkpoint)
    prediction = families.known_prediction(checkpoint)
    for marker, applies in {
        "v_pred": prediction is Prediction.V,
        "ztsnr": checkpoint.zero_snr,
    }.items():
        found = stored.pop(marker, _made("F32", (0,), marker))
        stored |= {marker: found} if applies else {}
    if prediction:  # also when it is the usual one: a stale YAML file beside it might disagree
        metadata["modelspec.prediction_type"] = "v" if prediction is Prediction.V else "epsilon"
    return Arrangement({"": stored}, {}, metadata)


def _is_root(name: str) -> bool:
    return component_of(name) == ROOT


def _files_to_carry(checkpoint: Checkpoint, left_out: list[str]) -> dict[str, str]:
    """The configs, so that the file runs and converts back; a tokenizer unless it is CLIP's."""
    vocabulary = checkpoint.config("text_encoder/config.json").get("vocab_size")
    is_standard = families.family_of(checkpoint) and vocabulary in (None, families.CLIP_VOCABULARY)
    skipped = (*left_out, *(["tokenizer"] if is_standard else []))
    files = {path: file for path, file in checkpoint.files.items() if not path.startswith(skipped)}
    return {path: file().decode(errors="surrogateescape") for path, file in files.items()}


def _as_folder(checkpoint: Checkpoint) -> Arrangement:
    files = families.folder_files(checkpoint)
    if not files:
        raise InputError(
            f"{checkpoint.name} is not Stable Diffusion and has no config, so it cannot become "
            "a folder. Give -o a name that ends in .safetensors."
        )
    if checkpoint.is_diffusion and "model_index.json" in files:
        files |= _index_without_absent_components(replace(checkpoint, files=files))
    markers = (f"{EXTRA}/v_pred", f"{EXTRA}/ztsnr")  # in a folder, the scheduler's config says it
    weights = {name: w for name, w in checkpoint.weights.items() if name not in markers}
    checkpoint = replace(checkpoint, weights=weights)
    tensors = {_path(checkpoint, c): checkpoint.component(c) for c in checkpoint.components}
    return Arrangement(tensors, files, checkpoint.metadata)


def _index_without_absent_components(checkpoint: Checkpoint) -> dict[str, SideFile]:
    index = checkpoint.config("model_index.json")
    absent = {
        name: [None, None]
        for name in (*_TRANSFORMERS_COMPONENTS, "vae")
        if any(index.get(name) or ()) and name not in checkpoint.components
    }
    return {"model_index.json": json_file(index | absent)} if absent else {}


def _path(checkpoint: Checkpoint, component: str) -> str:
    if component == EXTRA:
        return folder.EXTRAS_FILE
    place = "" if component == ROOT else f"{component}/"
    by_diffusers = "_class_name" in checkpoint.config(f"{place}config.json") or (
        checkpoint.is_diffusion and component not in _TRANSFORMERS_COMPONENTS
    )
    return f"{place}{'diffusion_pytorch_model' if by_diffusers else 'model'}.safetensors"
