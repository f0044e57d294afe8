"""Planning by a language model behind an OpenAI-compatible endpoint."""

import json
import re
from typing import Any

from genkit.dualopt import layout
from genkit.dualopt.planners import chat
from genkit.dualopt.planners.briefing import Message, conversation
from genkit.runtime.errors import GenkitError, InputError

TRIES = 3
_EDGES = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}


def _object(**properties: Any) -> dict[str, Any]:
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


_SCHEMA = _object(boxes={"type": "array", "items": _object(phrase={"type": "string"}, box=_EDGES)})
_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "layout", "strict": True, "schema": _SCHEMA},
}


def plan(text: str, url: str, model: str, timeout: float) -> list[layout.Box]:
    """Ask, check the reply, and tell the model what was wrong with it, up to TRIES times."""
    messages = conversation(text)
    settings = {"response_format": _FORMAT, "temperature": 0, "max_tokens": 1000}
    client = chat.Client(url, model, timeout, settings)
    for _ in range(TRIES):
        reply = client.complete(messages)
        try:
            boxes = _boxes_in(reply)
            layout.locate(boxes, text)
        except InputError as error:
            problem = str(error)
            complaint: Message = {"role": "user", "content": f"{problem} Try again.\n{text}"}
            messages = [*messages, {"role": "assistant", "content": reply}, complaint]
        else:
            return boxes
    raise GenkitError(
        f"{model} gave no usable layout in {TRIES} tries. The last: {problem} "
        "Try a larger model, the default planner or --box."
    )


def _boxes_in(reply: str) -> list[layout.Box]:
    """The answer's JSON, whatever thinking, chatter or code fence surrounds it."""
    answer = reply.rpartition("</think>")[2]
    start = re.search(r'\{\s*"boxes"|\[\s*\{', answer)
    try:
        found, _ = json.JSONDecoder().raw_decode(answer, start.start() if start else 0)
    except (ValueError, RecursionError):
        raise InputError("The reply is not one whole JSON object.") from None
    return layout.from_json(json.dumps(found), "The reply")
