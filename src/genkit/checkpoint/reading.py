"""Opening a model by name, in any layout, from its headers."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from genkit.checkpoint import folder, keymap, pickle_file, safetensors_file, single_file
from genkit.checkpoint.model import (
    EXTRA,
    ROOT,
    SCHEDULER_CONFIG,
    TEXT_ENCODERS,
    VAE,
    Checkpoint,
    Layout,
    Prediction,
    SideFile,
)
from genkit.checkpoint.weight import Weight
from genkit.runtime import keeping, models
from genkit.runtime.errors import InputError
from genkit.runtime.provenance import Origin

HEADERS = "headers"
FILES_KEY = "genkit_files"  # a folder's configs, carried in a single file's metadata
_LORA_FILE = "pytorch_lora_weights.safetensors"
_QUANTISED = re.compile(r"scaled_fp8|scale_weight|weight_scale|\.absmax|quant_state|\.qweight$")


def open_checkpoint(name: str, components: Collection[str] | None = None) -> Checkpoint:
    """Of a folder, only `components` are fetched and opened, if they are given."""
    return keeping.kept(HEADERS, (name, components), partial(_open, name, components), room=16)


def _open(name: str, components: Collection[str] | None) -> Checkpoint:
    path = models.locate(name, partial(_needed_files, components))
    public = models.public_name(name)
    opened = _open_folder(public, path, components) if path.is_dir() else _open_file(public, path)
    quantised = [
        key
        for key, weight in opened.weights.items()
        if _QUANTISED.search(key) or (key.endswith(".weight") and not weight.is_float)
    ]
    if quantised:
        raise InputError(
            f"{name} is quantised or scaled ({opened.weights[quantised[0]].origin}). "
            "Use its fp16, bf16 or fp32 version."
        )
    return opened


def read_file(path: Path) -> tuple[dict[str, Weight], dict[str, str]]:
    """A file's weights under their own keys, and its metadata."""
    if not path.is_file():
        raise InputError(f"{path} is not a regular file, or is a link that leads nowhere.")
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if start.startswith(b"GGUF"):
        raise InputError(f"{path} is a quantised GGUF file. Use the model's safetensors version.")
    # By content: downloads are often misnamed, and the hub's cache has no suffixes at all.
    is_pickle = start[8:9] != b"{" and start.startswith((b"PK\x03\x04", b"\x80"))
    weights, metadata = (pickle_file.read(path), {}) if is_pickle else safetensors_file.read(path)
    if not weights:
        raise InputError(f"{path} holds no tensors.")
    return weights, metadata


def _weight_files(components: Collection[str] | None, paths: list[str]) -> dict[str, list[str]]:
    found = folder.weight_files(paths) or ({ROOT: [_LORA_FILE]} if _LORA_FILE in paths else {})
    return {c: files for c, files in found.items() if not components or c in (*components, ROOT)}


def _needed_files(components: Collection[str] | None, paths: list[str]) -> list[str]:
    weights = [file for files in _weight_files(components, paths).values() for file in files]
    return [*weights, *filter(folder.is_side_file, paths)] if weights else []


def _open_folder(name: str, root: Path, components: Collection[str] | None) -> Checkpoint:
    found = [*root.glob("*"), *root.glob("*/*")]
    paths = [path.relative_to(root).as_posix() for path in found if not path.is_dir()]
    weight_files = _weight_files(components, paths)
    if not weight_files:
        raise InputError(f"{root} holds no diffusers or transformers model. Name a file or folder.")
    weights: dict[str, Weight] = {}
    metadata: dict[str, str] = {}
    for component, files in sorted(weight_files.items()):
        if missing := folder.missing_shards(files):
            raise InputError(f"{root / files[0]} lacks {missing} of its shards. Download it again.")
        for file in files:
            stored, found_metadata = read_file(root / file)
            weights |= {f"{component}/{_current_key(component, k)}": w for k, w in stored.items()}
            metadata |= found_metadata
    sides = {path: (root / path).read_bytes for path in paths if folder.is_side_file(path)}
    used = [*sides, *(file for files in weight_files.values() for file in files)]
    sources = (root, *(root / file for file in used))
    # The safety checker can stop a picture, and cannot change one.
    origin = Origin(
        name, root, tuple(sorted(f for f in used if not f.startswith("safety_checker")))
    )
    opened = Checkpoint(
        name, Layout.FOLDER, weights, sides, metadata, sources=sources, origins=(origin,)
    )
    return _with_scheduler_settings(opened)


def _current_key(component: str, key: str) -> str:
    if component == VAE:
        return keymap.current_vae_key(key)
    return keymap.current_clip_key(key) if component in TEXT_ENCODERS else key


def _with_scheduler_settings(opened: Checkpoint) -> Checkpoint:
    scheduler = opened.config(SCHEDULER_CONFIG)
    if not scheduler:
        return opened
    stated = scheduler.get("prediction_type", Prediction.EPSILON)
    return replace(
        opened,
        prediction=Prediction(stated) if stated in set(Prediction) else None,
        zero_snr=bool(scheduler.get("rescale_betas_zero_snr")),
    )


def _open_file(name: str, path: Path) -> Checkpoint:
    stored, metadata = read_file(path)
    files = _carried_files(path, metadata.pop(FILES_KEY, "{}"))
    opened = Checkpoint(
        name, Layout.FILE, {}, files, metadata, sources=(path,), origins=(Origin(name, path),)
    )
    if not single_file.is_stable_diffusion(stored):
        return replace(opened, weights={f"{ROOT}/{key}": w for key, w in stored.items()})
    weights, keys = single_file.unpack(stored)
    opened = _with_scheduler_settings(replace(opened, weights=weights, file_keys=keys))
    return replace(
        opened,
        prediction=_marked_prediction(opened, path) or opened.prediction,
        zero_snr=opened.zero_snr or f"{EXTRA}/ztsnr" in weights,
    )


def _marked_prediction(opened: Checkpoint, path: Path) -> Prediction | None:
    """Tools mark it with an empty tensor, in the metadata, or in a YAML file of the same name."""
    if f"{EXTRA}/v_pred" in opened.weights:
        return Prediction.V
    if stated := opened.metadata.get("modelspec.prediction_type"):
        return Prediction.V if stated.startswith("v") else Prediction.EPSILON
    if (beside := path.with_suffix(".yaml")).is_file():
        is_v = re.search(rb"""^\s*parameterization:\s*["']?v\b""", beside.read_bytes(), re.M)
        return Prediction.V if is_v else Prediction.EPSILON
    return None


def _carried_files(path: Path, text: str) -> dict[str, SideFile]:
    try:
        carried = {
            name: content.encode(errors="surrogateescape")
            for name, content in json.loads(text).items()
        }
    except (ValueError, AttributeError) as error:
        raise InputError(f"The configs inside {path} are damaged ({error}).") from error
    return {
        name: partial(bytes, data) for name, data in carried.items() if folder.is_side_file(name)
    }
