"""A command with its options. A subclass declares them, and inherits those that it shares."""

import difflib
import inspect
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from genkit.jobs import recording
from genkit.jobs.option import Exempt, Option
from genkit.jobs.original import Original
from genkit.jobs.report import Report
from genkit.runtime.errors import InputError
from genkit.runtime.output import Target
from genkit.runtime.recipe import Picture

OUTPUT = "Output"
# What diffusers and the web interfaces call our options.
_ELSEWHERE = {
    "num_inference_steps": "steps", "guidance_scale": "guidance", "cfg": "guidance",
    "cfg_scale": "guidance", "negative_prompt": "negative", "width": "size", "height": "size",
    "mask_image": "mask", "init_image": "image", "generator": "seed", "shirt": "top",
}  # fmt: skip
Settings = TypeVar("Settings")

# A request's `work` yields once, between its checks and its work, the places that it will write.
# A batch stops there to check every job before it runs any. torch is imported only afterwards.
Work = Iterator[Iterable[Target]]


class UnknownOptionError(InputError, TypeError):
    """To Python, a keyword that the function does not take."""


class Request:
    command: ClassVar[str]
    options: ClassVar[dict[str, Option]]  # arguments first, then its own, then those it inherits
    passes_on: ClassVar[bool] = False  # whether unknown options count as arguments

    json: bool = Option(OUTPUT, recipe=Exempt.NO_EFFECT).doc(
        "Print one JSON object for each result."
    )
    quiet: bool = Option(OUTPUT, short="-q", recipe=Exempt.NO_EFFECT).doc(
        "Hide progress and notices."
    )
    debug: bool = Option(OUTPUT, recipe=Exempt.NO_EFFECT).doc("Show tracebacks.")

    def __init_subclass__(cls) -> None:
        found: dict[str, Option] = {}
        for base in cls.__mro__:
            for name, annotation in inspect.get_annotations(base).items():
                if isinstance(one := vars(base).get(name), Option) and name not in found:
                    found[name] = one.declared(name, annotation)
        cls.options = dict(sorted(found.items(), key=lambda item: not item[1].is_argument))

    def __init__(self, **values: object) -> None:
        """None, and a flag that is off, count as not given."""
        self.require_known(values, self.options)
        self.given: dict[str, Any] = {}
        for name, one in self.options.items():
            value = None if values.get(name) is None else one.converted(values[name])
            if value is None or value == [] or value is one.default is False:
                value = (one.envvar and os.environ.get(one.envvar)) or one.default
                if one.required:
                    raise InputError(f"`genkit {self.command}` needs {one.label}.")
            else:
                self.given[name] = value
            setattr(self, name, value)

    @classmethod
    def require_known(cls, names: Iterable[str], known: Collection[str]) -> None:
        for name in (name for name in names if name not in known):
            ours = [one for one in [_ELSEWHERE.get(name)] if one in known]
            close = ours or difflib.get_close_matches(name, known, 1, cutoff=0.7)
            hint = "".join(f" Did you mean {one}?" for one in close)
            raise UnknownOptionError(f"`genkit {cls.command}` has no option {name}.{hint}")

    @classmethod
    def replays(cls, option: Option, original: Original) -> bool:
        """Whether the recipe's value of an option that the user did not give still applies."""
        return original.asked.keys().isdisjoint(option.yields_to)

    def changed(self, **values: object) -> Self:
        return type(self)(**self.given | values)

    def settings(self, kind: type[Settings], **parsed: object) -> Settings:
        """A method's dataclass, with each field that has an option's name filled from it."""
        named = kind.__dataclass_fields__.keys() & self.options.keys()  # type: ignore[attr-defined]
        return kind(**{name: getattr(self, name) for name in named} | parsed)

    def work(self, report: Report) -> Work:
        raise NotImplementedError

    def check(self, report: Report) -> list[Target]:
        """All that can be known before any work, and where the output will go."""
        return list(next(self.work(report)))

    def run(self, report: Report) -> None:
        for _ in self.work(report):
            pass

    def recorded(self, picture: Picture) -> Picture:
        """With the given options that the method did not put in the recipe itself."""
        recipe = picture.recipe
        for name, value in self.given.items():
            recipe = recording.stored(recipe, self.options[name], value)
        return replace(picture, recipe=recipe)

    def save(self, picture: Picture, target: Target, report: Report) -> Path:
        picture = self.recorded(picture)
        path = report.write(picture, target)
        report.saved(path, **picture.recipe)
        return path
