"""Planning by a language model behind an OpenAI-compatible endpoint."""

import json
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from http.client import HTTPException
from typing import Any

from genkit.dualopt import layout
from genkit.dualopt.planners.briefing import Message, conversation
from genkit.runtime.errors import GenkitError, InputError

KEY_VARIABLE = "GENKIT_PLANNER_KEY"
TRIES = 3
_LONGEST_REPLY = 1_000_000  # bytes
_ADVICE = {
    **dict.fromkeys((301, 302, 307, 308), "Redirects are not followed: give the final URL."),
    **dict.fromkeys((401, 403), f"Put a valid key in {KEY_VARIABLE}."),
    **dict.fromkeys((429, 500, 502, 503), "Try again later, or use the default planner."),
}
_EDGES = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}


def _object(**properties: Any) -> dict[str, Any]:
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


_SCHEMA = _object(boxes={"type": "array", "items": _object(phrase={"type": "string"}, box=_EDGES)})
_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "layout", "strict": True, "schema": _SCHEMA},
}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The prompt and the key go only where the user said."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class _Rejected(GenkitError):
    """The endpoint did not understand the request."""


def plan(text: str, url: str, model: str, timeout: float) -> list[layout.Box]:
    """Ask, check the reply, and tell the model what was wrong with it, up to TRIES times."""
    messages = conversation(text)
    constraint = {"response_format": _FORMAT}
    for _ in range(TRIES):
        request = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 1000}
        try:
            reply = _complete(url, request | constraint, timeout)
        except _Rejected:
            # Not every server can hold a reply to a schema, nor every model take the settings.
            constraint = {}
            reply = _complete(url, request, timeout)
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


def _complete(url: str, body: dict[str, Any], timeout: float) -> str:
    parts = urllib.parse.urlsplit(url)
    if parts.username or not parts.hostname:
        raise InputError(f"--planner needs a host and no password; put a key in {KEY_VARIABLE}.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    address = parts._replace(path=f"{path}/chat/completions").geturl()
    # OpenAI's own key is often set, and must not go to anyone else.
    is_openai = (parts.scheme, parts.hostname) == ("https", "api.openai.com")
    key = os.environ.get(KEY_VARIABLE) or (
        os.environ.get("OPENAI_API_KEY", "") if is_openai else ""
    )
    key = key.strip()
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )
    name = f"The planner at {parts.netloc}"
    try:
        request = urllib.request.Request(address, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=timeout) as response:
            answer = response.read(_LONGEST_REPLY)
    except urllib.error.HTTPError as error:
        said = " ".join(error.read(300).decode(errors="replace").split())
        said = said.replace(key, "…") if key else said
        advice = _ADVICE.get(error.code, "Check the URL and the model's name.")
        kind = _Rejected if error.code in (400, 422) else GenkitError
        raise kind(f"{name} answered {error.code} {said}. {advice}") from None
    except (OSError, HTTPException) as error:
        raise GenkitError(
            f"{name} did not answer ({getattr(error, 'reason', error)}). "
            "Check the URL, or raise --planner-timeout."
        ) from error
    except ValueError:
        raise InputError(
            f"--planner or {KEY_VARIABLE} holds characters that HTTP forbids."
        ) from None
    try:
        return str(json.loads(answer)["choices"][0]["message"]["content"])
    except (ValueError, LookupError, TypeError):
        raise GenkitError(f"{name} did not send a chat completion. Check the URL.") from None
