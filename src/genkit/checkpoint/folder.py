"""Which files of a diffusers or transformers folder make up the model."""

import itertools
import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path, PurePosixPath

from genkit.checkpoint.model import EXTRA, ROOT

EXTRAS_FILE = "single_file_extras.safetensors"

_WEIGHTS = re.compile(
    r"(?:diffusion_pytorch_model|pytorch_model|model)(?:\.(?P<before>fp16|bf16))?"
    r"(?:-\d+-of-\d+)?(?:\.(?P<after>fp16|bf16))?\.(?P<format>safetensors|bin)"
)
_SIDE_FILE = re.compile(r"(\w[\w.-]*/)?(\w[\w.-]*\.(json|txt|model|spm|jinja)|LICENSE[\w.-]*)")
_USUAL_FILE = re.compile(
    r"(model_index|genkit|tokenizer|vocab|added_tokens|special_tokens_map|(\w+_)?config|.*\.index.*)"
    r"\.json|(vocab|merges)\.txt|\.DS_Store"
)
_EXPORTS = ("onnx", "openvino", "coreml")


def is_side_file(path: str) -> bool:
    """Configs, tokenizers and licences. Never code, and never a path that leaves the folder."""
    indexes_shards = ".index." in path
    return bool(_SIDE_FILE.fullmatch(path)) and not indexes_shards and not path.startswith(_EXPORTS)


def weight_files(paths: list[str]) -> dict[str, list[str]]:
    """Each component's files: safetensors before pickles, then full precision before half."""
    is_pipeline = "model_index.json" in paths
    choices: dict[str, dict[tuple[bool, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in map(PurePosixPath, sorted(paths)):
        found = _WEIGHTS.fullmatch(path.name)
        component = path.parent.name or ROOT
        # Elsewhere a subfolder is another model, unless sentence-transformers numbered it.
        belongs = component != ROOT if is_pipeline else re.match(rf"{ROOT}$|\d+_", component)
        if found and belongs and len(path.parts) <= 2:
            rank = (found["format"] == "bin", found["before"] or found["after"] or "")
            choices[component][rank].append(str(path))
    chosen = {component: ranked[min(ranked)] for component, ranked in choices.items()}
    return chosen | ({EXTRA: [EXTRAS_FILE]} if EXTRAS_FILE in paths else {})


def strangers(root: Path, rewritten: Container[str]) -> list[str]:
    """The files in a folder that are neither part of a model nor about to be written again."""
    found = (path for path in root.rglob("*") if not path.is_dir())
    files = {path.relative_to(root).as_posix(): path.name for path in itertools.islice(found, 1000)}
    weights = [path for path, name in files.items() if _WEIGHTS.fullmatch(name)]
    own = {*weights, EXTRAS_FILE, *(p for p, name in files.items() if _USUAL_FILE.fullmatch(name))}
    return sorted(path for path in files if not weights or not (path in own or path in rewritten))


def missing_shards(files: list[str]) -> int:
    total = re.search(r"-of-(\d+)", files[0])
    return int(total[1]) - len(files) if total else 0
