"""An option's value into a recipe and out of it, at the path that the option declares."""

from pathlib import Path
from typing import Any

from genkit.jobs.option import ModelName, Option
from genkit.jobs.original import Original, UnfoundError
from genkit.runtime.errors import InputError
from genkit.runtime.models import public_name
from genkit.runtime.recipe import Recipe, describe_input


def stored(recipe: Recipe, option: Option, value: Any) -> Recipe:
    """What is there already stays: a method records the value that it settled on."""

    def described(one: Any) -> Any:
        if option.plain_kind is Path:
            return describe_input(one)
        return public_name(one) if option.kind is ModelName else one

    def put(within: Recipe, key: str, *rest: str) -> Recipe:
        if rest:
            return within | {key: put(within.get(key) or {}, *rest)}
        if key in within:
            return within
        return within | {key: list(map(described, value)) if option.many else described(value)}

    return put(recipe, *option.recipe.split(".")) if isinstance(option.recipe, str) else recipe


def restored(original: Original, option: Option) -> object:
    """None if the option is exempt, or is newer than the recipe."""

    def found(one: Any) -> object:
        if option.plain_kind is Path:
            return original.input(one)
        return original.model(one) if option.kind is ModelName else one

    try:
        if not isinstance(option.recipe, str):
            return option.recipe(original) if callable(option.recipe) else None
        value: Any = original.recipe
        for key in option.recipe.split("."):
            value = None if value is None else value.get(key)
        if value in (None, []):
            return None
        return list(map(found, value)) if option.many else found(value)
    except UnfoundError as error:
        how = "after the picture" if option.is_argument else f"with {option.flag}"
        raise InputError(f"{error} name it {how}.") from None
