import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps, ImageSequence

from genkit.jobs.option import Exempt, Option, argument
from genkit.jobs.options import Writing
from genkit.jobs.outline import undisguised
from genkit.jobs.report import Report, StdoutError, explain
from genkit.jobs.request import Work
from genkit.qr import decoders, scanning
from genkit.qr.weak_map import weak_map
from genkit.runtime import progress
from genkit.runtime.documents import document_type
from genkit.runtime.errors import GenkitError, InputError
from genkit.runtime.output import Destination, Target, slug
from genkit.runtime.pictures import FORMATS, MOST_PIXELS, flatten, open_picture
from genkit.runtime.recipe import Picture, describe_input, new_recipe
from genkit.runtime.viewing import read_rendered

_MOST_FRAMES = 100


class UnreadError(GenkitError):
    """No decoder reads the picture, and no text was expected of it."""


class Scan(Writing):
    """Decode QR codes: say what each holds, and in what share of camera-like views it reads."""

    command = "scan"

    images: list[Path] = argument(recipe=lambda old: old.input(old.recipe["image"])).doc(
        "Pictures, PDFs or SVGs of codes, or folders of them (not subfolders)."
    )
    expect: str | None = Option(recipe="expect").doc("Fail unless the code says exactly this.")
    strict: bool = Option(recipe=Exempt.NO_EFFECT).doc(
        "Also try the scanners that need nearly a plain code."
    )
    map: bool = Option(recipe=Exempt.RESOLVED).doc(
        "Also save a map of the modules that are likely to be misread."
    )

    def work(self, report: Report) -> Work:
        destination, draws = self.destination, self.map or self.output is not None
        images = [picture for path in self.images for picture in _pictures_in(path) or [path]]
        targets = [
            _map_target(images, n, destination) if draws else None for n in range(len(images))
        ]
        if len(images) == 1:  # of several, the others are still read
            _check(images[0])
        yield [target for target in targets if target]
        if "zbar" not in decoders.available():
            progress.notice(decoders.ZBAR_MISSING)
        for path, target in zip(images, targets, strict=True):
            try:
                self._scan(path, target, report)
            except GenkitError as failure:
                report.fail(failure)
            except Exception as failure:
                if report.debug or isinstance(failure, StdoutError):
                    raise
                report.fail(GenkitError(f"{path}: {explain(failure)}"))

    def _scan(self, path: Path, target: Target | None, report: Report) -> None:
        _check(path)
        expect = self.expect
        frame, picture = _frame_with_code(path, expect)
        result = scanning.scan(picture, expect, strict=self.strict)
        ok = result.payload is not None and expect in (None, result.payload)
        record: dict[str, Any] = {
            "input": str(path),
            "frame": frame,
            "payload": result.payload,
            "hex": None if result.data is None else result.data.hex(),
            "ok": ok,
            **result.describe(),
            "missed": result.misses,
            "others": result.others,
        }
        if result.others:
            progress.notice(f"{path} also reads as {progress.some(result.others)}.")
        if result.charset_unknown:
            progress.notice(
                f"The text in {path} is not UTF-8 and names no character set, so scanners will "
                "guess one. --json has its bytes."
            )
        if result.zoom > 1:
            progress.notice(f"The code in {path} is dense. {result.size_needed()}")
        if result.strict_score is not None:
            progress.notice(
                f"Strict scanners read {path} in {result.strict_score:.0%} of the tries."
            )
        columns = [f"{result.score:.2f}", str(path), result.payload or ""]
        if target:
            try:
                drawn = weak_map(picture, result.payload or expect)
            except InputError:
                progress.notice(
                    f"No map of {path}: found no grid that is square on, dark on light and "
                    "unmirrored. "
                    "Try --expect with its text, or `genkit qrart --repair`."
                )
            else:
                recipe = new_recipe("scan", image=describe_input(path), expect=expect)
                record["output"] = str(report.write(self.recorded(Picture(drawn, recipe)), target))
                columns.append(record["output"])
        report.result(["\t".join(map(undisguised, columns))], record)
        if result.payload is None:
            raise (UnreadError if expect is None else GenkitError)(
                f"{path} does not scan. If it is a code, try `genkit qrart --repair`."
            )
        if not ok:
            raise GenkitError(f"{path} says '{result.payload}', not '{expect}'.")


def _pictures_in(path: Path) -> list[Path]:
    """Of a folder, with `card-2` before `card-10`."""
    if not path.is_dir():
        return []
    formats = Image.registered_extensions()
    try:
        named = [
            one
            for one in path.iterdir()
            if formats.get(one.suffix.lower()) in FORMATS or one.suffix.lower() in (".pdf", ".svg")
        ]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    shown = sorted(one for one in named if one.is_file() and not one.name.startswith("."))
    return sorted(shown, key=lambda one: re.sub(r"\d+", lambda n: n[0].zfill(20), one.name))


def _check(path: Path) -> None:
    if path.is_dir():
        raise InputError(
            f"{path} holds no pictures. Subfolders are not searched: name them as well."
        )
    if not document_type(path):
        open_picture(path).close()


def _frames(path: Path) -> Iterator[Image.Image]:
    """A file's pictures: one, or an animation's frames or a document's pages."""
    yield read_rendered(path)
    if document_type(path):
        return
    # What is damaged after the first frame counts as the file's end.
    with open_picture(path) as stored, suppress(OSError, SyntaxError, ValueError):
        if stored.format != "MPO":  # a phone's JPEG: the rest are previews and depth maps
            for frame in itertools.islice(ImageSequence.Iterator(stored), 1, None):
                if frame.width * frame.height > MOST_PIXELS:
                    return
                yield flatten(ImageOps.exif_transpose(frame))


def _frame_with_code(path: Path, expect: str | None) -> tuple[int, Image.Image]:
    """The first that says `expect`, or else that reads, or else the first of all; from 1."""
    frames = _frames(path)
    first, second = next(frames), next(frames, None)
    if second is None:
        return 1, first
    readable, pixels = None, 0
    for number, frame in enumerate(itertools.chain((first, second), frames), 1):
        if number > _MOST_FRAMES or pixels > 4 * MOST_PIXELS:
            progress.notice(f"Only the first {number - 1} frames of {path} were searched.")
            break
        pixels += frame.width * frame.height
        grey = frame.convert("L")
        texts = {read.text for decode in decoders.available().values() for read in decode(grey)}
        if texts and (expect is None or expect in texts):
            readable = number, frame
            break
        if texts and not readable:
            readable = number, frame
    number, frame = readable or (1, first)
    progress.notice(f"{path} has several frames. The result is that of frame {number}.")
    return number, frame


def _map_target(images: list[Path], index: int, destination: Destination) -> Target:
    variant = str(index + 1) if images[1:] else None
    return destination.file(f"{slug(images[index].stem)}-map.png", images, variant)
