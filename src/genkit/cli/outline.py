"""A JSON record as indented lines for people."""

from collections.abc import Mapping
from typing import Any

from genkit.cli.console import printable

_LONGEST_VALUE = 2000


def outline(record: Mapping[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in record.items():
        label = f"{indent}{printable(str(key))}:"
        if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            lines += [label, *outline(value, indent + "  ")] if value else []
        elif text := _text(value):
            cut = "… (--json has it all)" if len(text) > _LONGEST_VALUE else ""
            lines.append(f"{label} {printable(text[:_LONGEST_VALUE])}{cut}")
    return lines


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
