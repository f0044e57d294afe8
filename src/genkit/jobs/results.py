"""Running a request for a Python caller: objects in and out, where the command has files."""

import io
import os
import shutil
import tempfile
import weakref
from contextlib import chdir, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from genkit.checkpoint.reading import HEADERS
from genkit.jobs.batch.inputs import Inputs
from genkit.jobs.option import ModelName, Option, PhotoPath
from genkit.jobs.report import Report, known_cause
from genkit.jobs.request import Request
from genkit.jobs.scan import UnreadError
from genkit.qr.print_file import PrintedCode
from genkit.qr.settings import SUFFIXES
from genkit.runtime import cache
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target
from genkit.runtime.pictures import flatten, open_picture
from genkit.runtime.recipe import Picture, Recipe

PathName = str | os.PathLike[str]
_PNG_MODES, _ODD_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"), ("HSV", "YCbCr", "RGBX")
loaded: cache.Entries = {}  # from one call to the next


def keywords(kind: type[Request]) -> dict[str, Option]:
    """Its options, but for those about printing."""
    return {name: one for name, one in kind.options.items() if name not in vars(Request)}


class Scratch:
    """A folder for inputs that are no files yet. It lasts as long as a result needs it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="genkit-"))
        self._merges: list[MergeResult] = []  # whose own folders must last as long
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def place(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self.path), name)

    def filed(self, value: object, name: str) -> object:
        """With paths in place of the pictures and results in it."""
        if isinstance(value, list | tuple):
            return [self.filed(one, name) for one in value]
        if isinstance(value, ImageResult):
            # Under its saved name it has the same hash, so `replay` finds that file.
            saved = value.path and value.path.suffix == ".png" and value.path.name
            return value.write(self.place(saved or f"{name}.png"))
        if isinstance(value, MergeResult):
            self._merges.append(value)
            return value.filed()
        if not isinstance(value, Image.Image):
            return value
        if source := _unchanged_file(value):  # its annotations lie beside that
            return source
        path = self.place(f"{name}.png" if value.mode in _PNG_MODES else f"{name}.tif")
        kept = {
            key: value.info[key] for key in ("dpi", "icc_profile", "exif") if value.info.get(key)
        }
        (value.convert("RGB") if value.mode in _ODD_MODES else value).save(path, **kept)
        return path


def _unchanged_file(image: Image.Image) -> Path | None:
    def content(one: Image.Image) -> object:
        return one.mode, one.size, one.tobytes(), one.getpalette()

    name = getattr(image, "filename", "")
    with suppress(InputError), open_picture(Path(name)) as stored:
        if content(stored) == content(image):
            return Path(name)
    return None


@dataclass
class Outcome(Report):
    """What a request reported."""

    writes: bool = False
    records: list[dict[str, Any]] = field(default_factory=list)
    pictures: dict[Path, Picture] = field(default_factory=dict)

    def result(self, lines: list[str], record: dict[str, Any]) -> None:
        self.records.append(record)

    def fail(self, failure: GenkitError) -> None:
        if not isinstance(failure, UnreadError):  # which is an answer
            raise failure

    def error(self, message: str) -> None:
        raise GenkitError(message)

    def write(self, picture: Picture, target: Target) -> Path:
        path = super().write(picture, target) if self.writes else target.path
        self.pictures[path] = picture
        return path


@dataclass(frozen=True)
class PythonCall:
    request: Request
    scratch: Scratch
    folder: Path = field(default_factory=Path.cwd)  # where its relative paths start, also later

    @classmethod
    def of(cls, kind: type[Request], values: dict[str, object]) -> "PythonCall":
        kind.require_known(values, keywords(kind))
        scratch = Scratch()
        inputs = [
            name for name in values if kind.options[name].kind in (Path, PhotoPath, ModelName)
        ]
        filed = {name: scratch.filed(values[name], name) for name in inputs}
        return cls(kind(**values | filed), scratch)

    def run(self, writes: bool, **changes: object) -> Outcome:
        outcome = Outcome(writes=writes)
        try:
            moved = self.folder != Path.cwd()
            with cache.scope(loaded), chdir(self.folder) if moved else nullcontext():
                cache.clear(HEADERS)  # a model's files may have been replaced since the last call
                self.request.changed(**changes).run(outcome)
        except Exception as failure:
            if isinstance(failure, GenkitError) or not (cause := known_cause(failure)):
                raise
            raise GenkitError(cause) from failure
        return outcome

    def _pictures(self, drawn: bool = True) -> "tuple[Outcome, dict[Path, ImageResult]]":
        """Nothing is written unless the caller gave `output`."""
        output = self.request.given.get("output")
        outcome = self.run(
            bool(output), output=f"{self.scratch.path}/" if drawn and output is None else output
        )
        return outcome, {
            path: ImageResult(picture, self, path if output else None)
            for path, picture in outcome.pictures.items()
        }

    def scanned(self) -> "list[ScanResult]":
        outcome, maps = self._pictures("map" in self.request.given)
        results = []
        for record in outcome.records:
            drawn = maps.get(Path(record.pop("output", "")))
            results.append(
                ScanResult(record["payload"], record["score"], record["ok"], record, drawn)
            )
        return results

    def drawn(self) -> "list[ImageResult]":
        results: list[ImageResult] = []
        for result in self._pictures()[1].values():
            if "explains" in result.recipe:
                results[-1].explanation = result
            else:
                results.append(result)
        return results


class ImageResult:
    """A picture with the recipe that made it."""

    def __init__(self, picture: Picture, call: PythonCall, path: Path | None = None) -> None:
        self._picture, self._call = picture, call
        self.path = path  # where it was last saved
        self.explanation: ImageResult | None = None  # with explain=True

    @property
    def image(self) -> Image.Image:
        return self._picture.image

    @property
    def recipe(self) -> Recipe:
        return self._picture.recipe

    def save(self, path: PathName) -> Path:
        """In the format that the suffix names, with the recipe. An input is never overwritten."""
        self.path = self.write(Path(path))
        return self.path

    def write(self, path: Path) -> Path:
        suffix, destination = path.suffix.lower() or ".png", Destination(str(path), force=True)
        if destination.names_a_folder:
            raise InputError(f"{path} is a folder. Name a file in it.")
        inputs = [self._call.folder / one for one in Inputs.of(self._call.request).data]
        target = destination.file(f"picture{suffix}", inputs)
        picture = self._checked_as(suffix)

        def fill(hidden: Path) -> None:
            picture.save(named := hidden.with_suffix(suffix))
            named.rename(hidden)

        return target.write(fill)

    def _checked_as(self, suffix: str) -> Picture:
        """A QR code is made for one format and scanned in it, so another takes a new one."""
        picture = self._picture
        if (
            not isinstance(picture, PrintedCode)
            or SUFFIXES.get(suffix) is picture.file.printing.format
        ):
            return picture
        if suffix not in SUFFIXES:
            raise InputError(f"A QR code cannot be saved as {suffix}. Use {', '.join(SUFFIXES)}.")
        output = self._call.scratch.place(f"code{suffix}")
        again = self._call.run(False, output=output, seed=picture.recipe.get("seed"))
        (remade,) = again.pictures.values()
        return remade

    def _repr_png_(self) -> bytes:
        flatten(self.image).save(stream := io.BytesIO(), "PNG", compress_level=1)
        return stream.getvalue()

    def __repr__(self) -> str:
        return "<genkit {} picture, {}x{}>".format(self.recipe["command"], *self.image.size)


class MergeResult:
    """A merge that has passed its checks. It is computed when it is saved, or used as a model."""

    def __init__(self, call: PythonCall) -> None:
        self._call, given = call, call.request.given
        writes = "output" in given and "dry_run" not in given
        changes = {} if "output" in given else {"output": self._unused_name()}
        (self.details,) = call.run(writes, dry_run=not writes, **changes).records  # as --json has
        self.details.pop("would_write", None)
        self.path = Path(self.details.pop("output")) if writes else None
        self._file = self.path and self.path.absolute()

    def save(self, path: PathName, force: bool = False) -> Path:
        """NAME.safetensors is a single file, and anything else a diffusers folder."""
        if self._call.folder != Path.cwd():
            path = str(Path(path).expanduser().absolute()) + "/" * str(path).endswith("/")
        (record,) = self._call.run(True, output=path, force=force, dry_run=False).records
        self.path = Path(record["output"])
        self._file = self.path.absolute()
        return self.path

    def filed(self) -> Path:
        return self._file or self.save(self._unused_name())

    def _unused_name(self) -> Path:
        return self._call.scratch.place("merged")

    def __repr__(self) -> str:
        return f"<genkit merge of {', '.join(model['name'] for model in self.details['models'])}>"


@dataclass(frozen=True)
class ScanResult:
    """True if the code reads."""

    payload: str | None
    score: float  # the share of camera-like views in which it reads
    ok: bool
    details: dict[str, Any] = field(repr=False)  # as --json has them
    map: ImageResult | None = None  # with map=True

    def __bool__(self) -> bool:
        return self.ok
