"""Finding the files and models that a recipe names, and checking that they are the same ones."""

from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath

from genkit.person import photos, posing
from genkit.runtime import models, progress, provenance
from genkit.runtime.errors import InputError
from genkit.runtime.recipe import Recipe, file_hash


class Finder:
    """A recipe gives only names. They are looked for beside the picture, in the working folder,
    and where this machine last read them. Nothing is fetched on its word but `trusted` models."""

    def __init__(self, picture: Path, recipe: Recipe, trusted: Collection[str]) -> None:
        self._folders, self._trusted = (picture.parent, Path()), trusted
        self._model_files = list(recipe.get("model_files", []))

    def input(self, described: Recipe, how: str) -> str:
        """`how` says how the user can name it instead."""
        return self._find(
            described["name"],
            "input",
            how,
            lambda path: _changed_input(path, described),
            # Of two copies, the one that has not been annotated since.
            lambda path: "keypoint_model" in described and photos.keypoints_beside(path).exists(),
        )

    def model(self, name: str, how: str, fingerprinted: bool = True) -> str:
        files = self._files_of(name)
        if not files and fingerprinted:
            progress.notice(
                f"The recipe has no fingerprint of {name}, so a change would go unseen."
            )
        if name in self._trusted or name in models.built_in_names() or "/" in name:
            root = models.at_hand(name)
            if not root and name not in self._trusted:
                raise InputError(
                    f"The recipe's model {name} is missing from this machine. "
                    f"To fetch and use it, name it {how}."
                )
            # A default model that is not here yet will be fetched whole.
            change = _changed_model(root, files, absent_too=False) if root else None
            return self._same(name, "model", how, change)
        return self._find(name, "model", how, lambda path: _changed_model(path, files))

    def run(self, described: Recipe, miniature: Path) -> str:
        """A model from `pose train` or `tryon train`."""
        name, how = described["name"], "with --model"

        def changed(folder: Path) -> str | None:
            weights = folder / "model.safetensors"
            return (
                None
                if weights.is_file() and file_hash(weights) == described["sha256"]
                else weights.name
            )

        if name == "mini":
            return self._same(name, "model", how, changed(miniature))
        if "/" in name and (root := models.at_hand(name)):
            return self._same(name, "model", how, changed(root))
        return self._find(name, "model", how, changed)

    def _files_of(self, name: str) -> dict[str, str]:
        for entry in self._model_files:
            if entry["name"] == name:
                self._model_files.remove(entry)  # two parents may share a name
                return dict(entry["files"])
        return {}

    def _find(
        self,
        name: str,
        what: str,
        how: str,
        changed: Callable[[Path], str | None],
        worse: Callable[[Path], bool] = lambda path: False,
    ) -> str:
        plain = name not in ("", ".", "..") and Path(name).name == name and "\0" not in name
        candidates = [*(folder / name for folder in self._folders), *provenance.places(name)]
        found = [path for path in candidates if plain and (path.is_file() or path.is_dir())]
        if not found:
            raise InputError(
                f"The recipe's {what} {name} is missing. "
                f"Put it beside the picture, or name it {how}."
            )
        same = next((path for path in sorted(found, key=worse) if not changed(path)), found[0])
        return self._same(str(same.absolute()), what, how, changed(same))

    @staticmethod
    def _same(name: str, what: str, how: str, change: str | None) -> str:
        if change:
            part = "" if change in (".", Path(name).name) else f" (in {change})"
            raise InputError(
                f"The {what} {name} has changed{part} since the picture was made. "
                f"To use it as it is now, name it {how}."
            )
        return name


def _changed_model(root: Path, files: dict[str, str], absent_too: bool = True) -> str | None:
    for file, expected in files.items():
        if PurePosixPath(file).is_absolute() or ".." in file or "\\" in file or ":" in file:
            raise ValueError(f"{file} is outside the model")
        if (
            provenance.fingerprint(root / file) != expected
            if (root / file).is_file()
            else absent_too
        ):
            return file
    return None


def _changed_input(path: Path, described: Recipe) -> str | None:
    if "files" in described:
        files = posing.pose_files(path) if path.is_dir() else []
        if len(files) != len(described["files"]):
            return "."
        return next(filter(None, map(_changed_input, files, described["files"])), None)
    beside = {"keypoints": photos.keypoints_beside(path), "parse": photos.parse_beside(path)}
    expected = [
        (path, described),
        *((f, described[kind]) for kind, f in beside.items() if kind in described),
    ]
    return next(
        (f.name for f, one in expected if not f.is_file() or file_hash(f) != one["sha256"]), None
    )
