"""What libraries write into a config about the machine that saved it, which no loader reads."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from genkit.checkpoint.model import MODEL_INDEX, SideFile, json_file

_PRIVATE_KEY = re.compile(
    r"(.*_)?((path|dir|directory|folder|file|filename)s?|api_key|secret|password)"
    r"|(use_auth_|hf_|hub_|access_)?token"
)
# Anywhere in a text: an absolute path, a bucket, a password in a URL, or a hub token.
_PRIVATE_TEXT = re.compile(
    r"(^|[\s=\"'(,])(/[^/\s][^/]*/|~\w*/|[A-Za-z]:[\\/]|\\\\\w)"
    r"|\b(file|s3|gs)://|://[^/\s]+:[^/\s]+@|\bhf_[A-Za-z0-9]{20}"
)
_VOCABULARY_KEY = re.compile(r"id2label|label2id|.*_tokens?(_decoder)?|chat_template|vocabulary")

Place = tuple[str, ...]


def private_entries(config: Mapping[str, Any]) -> list[tuple[Place, Any]]:
    """Each path and access token, by the keys that lead to it."""
    found: list[tuple[Place, Any]] = []
    _cleaned(dict(config), (), found)
    return found


def public(config: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_cleaned(dict(config), (), []))


def _cleaned(value: Any, place: Place, found: list[tuple[Place, Any]]) -> Any:
    """Without the private entries at any depth, also of JSON inside a string. They join `found`."""
    if isinstance(value, list):
        return [_cleaned(item, (*place, str(n)), found) for n, item in enumerate(value)]
    if isinstance(value, dict):
        kept = {}
        for key, inner in value.items():
            if _is_private(key, inner):
                found.append(((*place, key), inner))
            else:  # a label or a token may look like anything
                as_it_is = _VOCABULARY_KEY.fullmatch(key)
                kept[key] = inner if as_it_is else _cleaned(inner, (*place, key), found)
        return kept
    if (nested := _nested(value)) is not None:
        before, cleaned = len(found), _cleaned(nested, place, found)
        return json.dumps(cleaned) if len(found) > before else value
    return value


def _is_private(key: str, value: Any) -> bool:
    nested = _nested(value)
    items = nested if isinstance(nested, list) else value if isinstance(value, list) else [value]
    texts = [item for item in items if isinstance(item, str) and _nested(item) is None]
    if _PRIVATE_TEXT.search(key) or (any(texts) and _PRIVATE_KEY.fullmatch(key)):
        return True
    return not _VOCABULARY_KEY.fullmatch(key) and any(map(_PRIVATE_TEXT.search, texts))


def _nested(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return None


def settings_in(path: str, file: SideFile) -> dict[str, Any]:
    """A config's entries; none of a vocabulary, or of a file that is not a JSON object."""
    name = path.rpartition("/")[2]
    if name in (MODEL_INDEX, "genkit.json") or re.fullmatch(r".*config.*\.json", name):
        try:
            return dict(json.loads(file()))
        except (ValueError, TypeError):
            pass
    return {}


def public_file(path: str, file: SideFile) -> SideFile:
    """The same bytes, unless it has a private entry to lose."""

    def content() -> bytes:
        config = settings_in(path, file)
        return json_file(public(config))() if private_entries(config) else file()

    return content
