"""Finding a model by name: built in, on disk, or on the Hugging Face hub."""

import difflib
import glob
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from genkit.runtime import progress, provenance
from genkit.runtime.errors import GenkitError, InputError

BUILT_IN = Path(__file__).parents[1] / "mini" / "weights"
WEIGHT_SUFFIXES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth")
_OFFER = ", or work offline with --model mini"
_HUB_TIMEOUT = 10  # seconds
# No folder here hides these, though `git clone` leaves one with the first one's owner's name.
_DEFAULT_REPOSITORIES = {
    "stable-diffusion-v1-5/stable-diffusion-v1-5",
    "masterful/gligen-1-4-generation-text-box",
    "monster-labs/control_v1p_sd15_qrcode_monster",
    "monster-labs/control_v1p_sdxl_qrcode_monster",
    "facebook/detr-resnet-50",
    "facebook/dinov2-small",
    "google/owlv2-base-patch16-ensemble",
    "mattmdjaga/segformer_b2_clothes",
    "openai/clip-vit-base-patch16",
    "Salesforce/blip-image-captioning-base",
    "usyd-community/vitpose-base-simple",
}

FileChooser = Callable[[list[str]], list[str]]


def built_in_names() -> list[str]:
    return sorted(folder.name for folder in BUILT_IN.glob("*") if folder.is_dir())


def locate(name: str, needed: FileChooser, beside: Collection[str] = ()) -> Path:
    """The file or folder that `name` stands for. Of a hub folder, only `needed` is fetched.

    A hub id is `owner/repo`, and may go on to a folder or a file inside it. A file comes with
    those of the files named `beside` it that there are.
    """
    if name in built_in_names():
        if Path(name, "model_index.json").exists():
            progress.notice(f"Using the built-in {name}. For the folder here, write ./{name}.")
        return BUILT_IN / name
    path = Path(name).expanduser()
    if name and path.exists():
        provenance.remember(path)
        return path
    if not _is_hub_id(name) or _is_mistyped_path(name):
        raise InputError(
            f"There is no model at '{name}'. Give a file, a folder or a hub id such as owner/name."
            + "".join(
                f" Did you mean {n}?" for n in difflib.get_close_matches(name, built_in_names(), 1)
            )
        )
    return _fetch(*_split(name), needed, beside)


@contextmanager
def without_a_miniature() -> Iterator[None]:
    """For a model that `--model mini` is no stand-in for."""
    try:
        yield
    except GenkitError as error:
        raise type(error)(str(error).replace(_OFFER, "")) from error


def at_hand(name: str) -> Path | None:
    """A built-in model, or a hub model whose weights are cached. Nothing is fetched."""
    if name in built_in_names():
        return BUILT_IN / name
    if not _is_hub_id(name):
        return None
    repository, inside = _split(name)
    cached = _cached(repository)
    place = cached and cached / inside
    files = [place, *place.rglob("*")] if place else []
    return place if any(f.suffix in WEIGHT_SUFFIXES and f.is_file() for f in files) else None


def count_parameters(hub_id: str, chosen: FileChooser) -> int:
    """Of some safetensors files on the hub, from their headers alone. 0 if it will not say."""
    import huggingface_hub as hub

    repository, inside = _split(hub_id)
    try:
        files = [inside / file for file in chosen(_below(_listing(repository), inside))]
        headers = [
            hub.parse_safetensors_file_metadata(repository, str(file), timeout=_HUB_TIMEOUT)
            for file in files
        ]
    except Exception:  # fetching them will say what is wrong
        return 0
    return sum(sum(header.parameter_count.values()) for header in headers)


def cache_folder() -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    return Path(HF_HUB_CACHE)


def public_name(name: str) -> str:
    """The name for a recipe: a hub id or built-in name whole, a path without its folders."""
    if name in built_in_names() or not Path(name).expanduser().exists():
        return name
    return Path(os.path.abspath(Path(name).expanduser())).name  # noqa: PTH100 (keeps link names)


def _is_hub_id(name: str) -> bool:
    parts = name.split("/")
    return (
        len(parts) >= 2
        and all(re.fullmatch(r"\w[\w.-]*", part, re.ASCII) for part in parts[:2])
        and ".." not in parts
        and not parts[1].endswith(WEIGHT_SUFFIXES)
    )


def _is_mistyped_path(name: str) -> bool:
    """It starts with a folder that is here, and is no known hub id. The hub is not told of it."""
    owner, repository = name.split("/")[:2]
    is_known = f"{owner}/{repository}" in _DEFAULT_REPOSITORIES
    return Path(owner).is_dir() and not is_known and not _cached(f"{owner}/{repository}")


def _split(hub_id: str) -> tuple[str, PurePosixPath]:
    """The repository, and the path inside it."""
    owner, repository, *inside = hub_id.split("/")
    return f"{owner}/{repository}", PurePosixPath(*inside)


def _listing(repository: str) -> list[PurePosixPath]:
    import huggingface_hub as hub

    siblings = hub.model_info(repository, timeout=_HUB_TIMEOUT).siblings or []
    return [PurePosixPath(file.rfilename) for file in siblings]


def _below(files: list[PurePosixPath], inside: PurePosixPath) -> list[str]:
    return [str(file.relative_to(inside)) for file in files if file.is_relative_to(inside)]


def _fetch(
    repository: str, inside: PurePosixPath, needed: FileChooser, beside: Collection[str]
) -> Path:
    import huggingface_hub as hub

    # The hub's client has no one base class for its failures.
    try:
        files = _listing(repository)
    except Exception as error:
        cached = _cached(repository)
        if cached and (cached / inside).exists():
            return cached / inside
        raise _unfetchable(repository, error) from error
    if inside in files:
        wanted = [inside, *(f for f in files if f.parent == inside.parent and f.name in beside)]
    else:
        wanted = [inside / file for file in needed(_below(files, inside))]
    if not wanted:
        loose = [f"{repository}/{file}" for file in files if file.suffix in WEIGHT_SUFFIXES]
        hint = f" Name one of its files: {progress.some(loose, 2)}." if loose else ""
        raise InputError(f"{PurePosixPath(repository, inside)} is not a model folder.{hint}")
    patterns = [glob.escape(str(file)) for file in wanted]
    try:
        return Path(hub.snapshot_download(repository, allow_patterns=patterns), inside)
    except Exception as error:
        raise _unfetchable(repository, error) from error


def _unfetchable(repository: str, error: Exception) -> GenkitError:
    from huggingface_hub.errors import RepositoryNotFoundError

    kind = InputError if isinstance(error, RepositoryNotFoundError) else GenkitError
    reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    # Someone who named a model wants that one, not a toy.
    offer = _OFFER if repository in _DEFAULT_REPOSITORIES else ""
    return kind(
        f"Cannot fetch {repository}, and it is not cached ({reason}). Check the name, your "
        f"connection and `hf auth login`{offer}."
    )


def _cached(repository: str) -> Path | None:
    import huggingface_hub as hub

    try:
        return Path(hub.snapshot_download(repository, local_files_only=True, ignore_patterns="*"))
    except (OSError, ValueError):
        return None
