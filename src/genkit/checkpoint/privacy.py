"""What libraries write into a config about the machine that saved it, which no loader reads."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from genkit.checkpoint.model import MODEL_INDEX, SideFile, json_file

_PRIVATE_KEY = re.compile(
    r"(.*_)?(path|dir|directory|folder|file|filename)s?|(use_auth_|hf_|hub_)?token|api_key"
)
_ABSOLUTE_PATH = re.compile(r"/[^/\s][^/]*/|~\w*/|[A-Za-z]:[\\/]|\\\\\w|file://")
_VOCABULARY_KEY = re.compile(r"id2label|label2id|.*_tokens?(_decoder)?|chat_template|vocabulary")

Place = tuple[str, ...]


def private_entries(config: Mapping[str, Any], within: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each path and access token, by the keys that lead to it."""
    for key, value in config.items():
        texts = [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)]
        if any(texts) and _PRIVATE_KEY.fullmatch(key):
            yield (*within, key), value
        elif _VOCABULARY_KEY.fullmatch(key):  # a label or a token may look like anything
            continue
        elif any(map(_ABSOLUTE_PATH.match, texts)):
            yield (*within, key), value
        elif isinstance(value, dict):
            yield from private_entries(value, (*within, key))


def public(config: Mapping[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = json.loads(json.dumps(config))
    for (*parents, key), _ in private_entries(config):
        inner = copy
        for parent in parents:
            inner = inner[parent]
        del inner[key]
    return copy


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
        return json_file(public(config))() if any(private_entries(config)) else file()

    return content
