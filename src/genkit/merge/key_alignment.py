"""Matches the keys of models that store one network in different ways, or with other heads."""

import re
from collections import Counter
from dataclasses import replace

from genkit.checkpoint.model import Checkpoint, component_of, key_of
from genkit.checkpoint.weight import Weight
from genkit.merge.matching import different, is_buffer
from genkit.runtime import progress


def aligned(first: Checkpoint, other: Checkpoint, notes: list[str]) -> Checkpoint:
    """Those of another model's weights that blend with the first's, under the first's names.

    A task's head blends only with a head for the same task.
    """
    renamed = _under_names_of(first, other)
    same_task = all(
        first.config("config.json").get(key) == other.config("config.json").get(key)
        for key in ("architectures", "id2label")
    )
    body = _body(first)
    shared = {}
    for name, weight in renamed.items():
        own, is_body = first.weights.get(name), key_of(name).startswith(body)
        if own and own.shape != weight.shape and is_body:
            raise different(first, other, f" ({key_of(name)} is {own.shape} and {weight.shape})")
        if own and own.shape == weight.shape and (is_body or same_task):
            shared[name] = weight
    unshared = [
        sorted(key_of(name) for name in names if name not in shared and not is_buffer(name))
        for names in (first.weights, renamed)
    ]
    layers = [
        k for keys in unshared for k in keys if k.startswith(body) and re.search(r"\.\d+\.", k)
    ]
    if layers or not shared:
        raise different(first, other, f" (only one has {(layers or unshared[0])[0]})")
    if unshared[0]:
        notes.append(f"Kept as they are in {first.name}: {progress.some(unshared[0], 8)}.")
    if unshared[1]:
        notes.append(f"Not taken from {other.name}: {progress.some(unshared[1], 8)}.")
    return replace(other, weights=shared)


def with_tied_embeddings_of(first: Checkpoint, other: Checkpoint) -> Checkpoint:
    """T5's token embedding is stored once or twice. This stores it as the first model does."""
    weights = dict(other.weights)
    for name in other.weights.keys() & first.weights.keys():
        if key_of(name) == "shared.weight":
            copy = f"{component_of(name)}/encoder.embed_tokens.weight"
            found = weights.pop(copy, weights[name])
            weights |= {copy: found} if copy in first.weights else {}
    return replace(other, weights=weights)


def _current_spelling(name: str) -> str:
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )


def _prefix(model: Checkpoint) -> str:
    """The module that most keys are in, which in a model with a head is its body."""
    return Counter(key_of(name).split(".")[0] for name in model.weights).most_common(1)[0][0] + "."


def _body(first: Checkpoint) -> tuple[str, ...]:
    """The prefixes of the first model's body. A bare model is all body."""
    prefix = _prefix(first)
    outside = [key for key in map(key_of, first.weights) if not key.startswith(prefix)]
    embeds_outside = any(re.search(r"embed|^wte\.|^shared\.", key) for key in outside)
    return ("",) if embeds_outside or 2 * len(outside) >= len(first.weights) else (prefix,)


def _under_names_of(first: Checkpoint, other: Checkpoint) -> dict[str, Weight]:
    """Bare models have no prefix on their keys, and old ones call LayerNorm's gamma and beta."""
    spelling = {_current_spelling(name): name for name in first.weights}

    def respelled(old: str, new: str) -> dict[str, Weight]:
        changed = {
            _current_spelling(n).replace(f"/{old}", f"/{new}", 1): w
            for n, w in other.weights.items()
        }
        return {spelling.get(name, name): weight for name, weight in changed.items()}

    choices = [respelled("", ""), respelled(_prefix(other), ""), respelled("", _prefix(first))]
    return max(choices, key=lambda weights: len(weights.keys() & first.weights.keys()))
