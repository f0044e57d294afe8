"""Which files of a diffusers or transformers folder make up the model. No other file travels."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from genkit.checkpoint.model import EXTRA, MODEL_INDEX, ROOT, TEXT_ENCODERS, UNET, VAE

EXTRAS_FILE = "single_file_extras.safetensors"
ADAPTER_CONFIG = "adapter_config.json"

_MODULES = "modules.json"  # sentence-transformers' list of its subfolders
_WEIGHTS = re.compile(
    r"(?:(?P<diffusers>diffusion_pytorch_model)|pytorch_model|model)(?:\.(?P<before>fp16|bf16))?"
    r"(?:-\d+-of-\d+)?(?:\.(?P<after>fp16|bf16))?\.(?P<format>safetensors|bin)"
)
_SHARD_INDEX = re.compile(_WEIGHTS.pattern + r"\.index(\.fp16|\.bf16)?\.json")
_ADAPTER_FILES = [
    f"{stem}.{suffix}"
    for stem in ("pytorch_lora_weights", "adapter_model", "learned_embeds")
    for suffix in ("safetensors", "bin")
]
# Stable Diffusion's, which are looked for whatever the index says.
USUAL_SUBFOLDERS = {
    UNET, VAE, *TEXT_ENCODERS, "tokenizer", "tokenizer_2", "scheduler", "safety_checker",
    "feature_extractor",
}  # fmt: skip

# The names that diffusers, transformers, sentence-transformers and peft load, by what loads them.
_NETWORK_FILES = {"config.json", "generation_config.json"}
_PROCESSOR_FILES = {
    "tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "added_tokens.json",
    "vocab.json", "vocab.txt", "merges.txt", "chat_template.jinja", "chat_template.json",
    "tokenizer.model", "spiece.model", "sentencepiece.model", "sentencepiece.bpe.model",
    "spm.model", "spm_char.model", "tiktoken.model", "source.spm", "target.spm", "bpe.codes",
    "vocab-src.json", "vocab-tgt.json", "target_vocab.json", "entity_vocab.json", "normalizer.json",
    "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
}  # fmt: skip
_MODEL_FILES = {
    *_NETWORK_FILES, *_PROCESSOR_FILES, _MODULES, "sentence_bert_config.json",
    "config_sentence_transformers.json", "genkit.json",
}  # fmt: skip


def named_components(paths: Collection[str], read: Callable[[str], bytes]) -> set[str]:
    """The subfolders that the model's own index lists."""
    try:
        if MODEL_INDEX in paths:
            index = json.loads(read(MODEL_INDEX))
            return {name for name, kind in index.items() if isinstance(kind, list) and any(kind)}
        return {m["path"] for m in json.loads(read(_MODULES))} if _MODULES in paths else set()
    except (ValueError, TypeError, KeyError, AttributeError):
        return set()  # whoever needs the index says that it is damaged


def side_files(paths: Collection[str], named: Collection[str] = ()) -> list[str]:
    """The configs and tokenizers that the components need."""
    is_pipeline = MODEL_INDEX in paths
    needed = {MODEL_INDEX, "genkit.json"} if is_pipeline else set(_MODEL_FILES)
    for component in _subfolders(is_pipeline, named):
        if not is_pipeline:
            names = _MODEL_FILES
        elif "scheduler" in component:
            names = {"scheduler_config.json"}
        elif re.search("tokenizer|processor|feature_extractor", component):
            names = _PROCESSOR_FILES
        else:
            names = _NETWORK_FILES
        needed |= {f"{component}/{name}" for name in names}
    if not _weight_variants(paths, named) and any(
        path.startswith("adapter_model.") for path in paths
    ):
        needed.add(ADAPTER_CONFIG)
    return [path for path in paths if path in needed]


def weight_files(
    paths: Collection[str], named: Collection[str] = (), half: bool = False
) -> dict[str, list[str]]:
    """Each component's files: safetensors before pickles, then full precision unless `half`."""

    def rank(files: list[str]) -> tuple[bool, bool, bool, str]:
        is_pickle, variant = _variant(files[0])
        return bool(missing_shards(files)), is_pickle, half and variant != "fp16", variant

    chosen = {
        name: min(copies, key=rank) for name, copies in _weight_variants(paths, named).items()
    }
    adapter = next(({ROOT: [file]} for file in _ADAPTER_FILES if file in paths), {})
    return (chosen or adapter) | ({EXTRA: [EXTRAS_FILE]} if EXTRAS_FILE in paths else {})


def every_weight_file(paths: Collection[str], named: Collection[str]) -> set[str]:
    """In each format and precision, with the indexes of their shards."""
    files = {
        file
        for copies in _weight_variants(paths, named).values()
        for copy in copies
        for file in copy
    }
    chosen = {file for files in weight_files(paths, named).values() for file in files}
    places = {PurePosixPath(file).parent for file in files}
    indexes = {
        str(path)
        for path in map(PurePosixPath, paths)
        if path.parent in places and _SHARD_INDEX.fullmatch(path.name)
    }
    return files | chosen | indexes


def foreign_files(root: Path) -> list[str]:
    """Some of the files in a folder, at any depth, that are not part of the one model it is."""
    paths = listing(root)
    named = named_components(paths, lambda path: (root / path).read_bytes())
    own: set[str] = set()
    if _weight_variants(paths, named) and {MODEL_INDEX, "config.json"} & set(paths):
        own = {*every_weight_file(paths, named), *side_files(paths, named)}
        own |= {path.partition("/")[0] for path in own}  # a component may be a link
    found = (path for path in root.rglob("*") if path.is_symlink() or not path.is_dir())
    files = (path.relative_to(root).as_posix() for path in found if path.name != ".DS_Store")
    return sorted(itertools.islice((path for path in files if path not in own), 1000))


def listing(root: Path) -> list[str]:
    """The files as deep as a model has any."""
    found = [*root.glob("*"), *root.glob("[!.]*/*")]
    return sorted(path.relative_to(root).as_posix() for path in found if not path.is_dir())


def missing_shards(files: list[str]) -> int:
    total = re.search(r"-of-(\d+)", PurePosixPath(files[0]).name)
    return int(total[1]) - len(files) if total else 0


def _subfolders(is_pipeline: bool, named: Collection[str]) -> set[str]:
    """Never a path that leaves the folder."""
    plain = {name for name in named if re.fullmatch(r"\w[\w.-]*", str(name))}
    return plain | USUAL_SUBFOLDERS if is_pipeline else plain


def _variant(path: str) -> tuple[bool, str]:
    """Whether a weights file is a pickle, and the precision in its name."""
    found = _WEIGHTS.fullmatch(PurePosixPath(path).name)
    assert found
    return found["format"] == "bin", found["before"] or found["after"] or ""


def _weight_variants(paths: Collection[str], named: Collection[str]) -> dict[str, list[list[str]]]:
    """Each component's weights in every format and precision that the folder has them in."""
    is_pipeline = MODEL_INDEX in paths
    places = _subfolders(is_pipeline, named) | (set() if is_pipeline else {""})
    by_diffusers: dict[str, bool] = {}
    copies: dict[str, dict[tuple[bool, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(paths):
        place, _, name = path.rpartition("/")
        found = place in places and _WEIGHTS.fullmatch(name)
        # A model.safetensors beside diffusers' own file, which sorts first, is another model.
        if found and by_diffusers.setdefault(place, ours := bool(found["diffusers"])) == ours:
            copies[place or ROOT][_variant(path)].append(path)
    return {component: list(variants.values()) for component, variants in copies.items()}
