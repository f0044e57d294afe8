"""Planning by an LLM behind OpenAI's chat completions, as the many servers for them differ."""

import itertools
import json
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from typing import Any

from genkit.dualopt import layout
from genkit.dualopt.planners.few_shot import Message, few_shot_messages
from genkit.runtime import progress
from genkit.runtime.errors import GenkitError, InputError

TRIES = 3
_EDGES = {"type": "array", "items": {"type": "number"}, "minItems": 4, "maxItems": 4}
KEY_VARIABLE = "GENKIT_PLANNER_KEY"
_RETRIES = 3
_MAX_REPLY_BYTES = 1_000_000  # bytes
_BAD_REQUEST, _RETRYABLE = (400, 422), (429, 500, 502, 503, 504, 529)
_ADVICE = {
    **dict.fromkeys((301, 302, 307, 308), "Redirects are not followed: give the final URL."),
    **dict.fromkeys((401, 403), f"Put a valid key in {KEY_VARIABLE}."),
    **dict.fromkeys(_RETRYABLE, "Try again later, or use the default planner."),
}
_INSTEAD = "Try another model, the default planner or --box."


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
    messages = few_shot_messages(text)
    settings = {"response_format": _FORMAT, "temperature": 0, "max_tokens": 1000}
    client = ChatClient(url, model, timeout, settings)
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


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The prompt and the key go only where the user said."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class _HTTPStatusError(GenkitError):
    def __init__(self, name: str, code: int, detail: str, retry_after: str | None) -> None:
        advice = _ADVICE.get(code, "Check the URL and the model's name.")
        super().__init__(f"{name} answered {code} {detail[:300]}. {advice}")
        self.code, self.detail, self.wait = code, detail, _seconds(retry_after or "")


class ChatClient:
    """`settings` go with each request, until the server or its model will not have them."""

    def __init__(self, url: str, model: str, timeout: float, settings: dict[str, Any]) -> None:
        parts = urllib.parse.urlsplit(url)
        if parts.username or not parts.hostname:
            raise InputError(
                f"--planner needs a host and no password; put a key in {KEY_VARIABLE}."
            )
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._address = parts._replace(path=f"{path}/chat/completions").geturl()
        self._name = f"The planner at {parts.netloc}"
        # OpenAI's own key is often set, and must not go to anyone else.
        is_openai = (parts.scheme, parts.hostname) == ("https", "api.openai.com")
        openai_key = os.environ.get("OPENAI_API_KEY", "") if is_openai else ""
        self._key = (os.environ.get(KEY_VARIABLE) or openai_key).strip()
        self._model, self._timeout, self._settings = model, timeout, dict(settings)

    def complete(self, messages: list[Message]) -> str:
        text, refusal, finish = self._parse(self._post_until_accepted(messages))
        if finish == "length":
            if self._settings.pop("max_tokens", None):  # a reasoning model's thoughts count too
                return self.complete(messages)
            raise GenkitError(
                f"{self._model}'s reply was cut off at its limit of tokens (finish_reason: "
                "length). Raise that on the server, or use the default planner or --box."
            )
        if refusal or finish == "content_filter":
            why = self._redact(refusal or "its content filter stopped the reply")[:300]
            raise GenkitError(f"{self._model} refused: {why.rstrip('.')}. {_INSTEAD}")
        if not text.strip():
            raise GenkitError(
                f"{self._model} sent an empty reply: its content has no text. {_INSTEAD}"
            )
        return text

    def _post_until_accepted(self, messages: list[Message]) -> bytes:
        while True:
            try:
                return self._post_with_retries({"model": self._model, "messages": messages})
            except _HTTPStatusError as status:
                if status.code not in _BAD_REQUEST or not self._settings:
                    raise
                # Most servers name the setting. Of the others, most cannot keep to a schema.
                named = [name for name in self._settings if name in status.detail]
                schema = self._settings.keys() & {"response_format"}
                for name in named or schema or [*self._settings]:
                    del self._settings[name]

    def _post_with_retries(self, request: dict[str, Any]) -> bytes:
        for retry in itertools.count():
            try:
                return self._post(request | self._settings)
            except _HTTPStatusError as status:
                says_when = status.code == 429 or status.wait is not None
                if status.code not in _RETRYABLE or not says_when or retry == _RETRIES:
                    raise
                wait = 2.0**retry if status.wait is None else status.wait
                if wait > self._timeout:
                    raise GenkitError(
                        f"{self._name} answered {status.code}, and asks for a wait of "
                        f"{wait:.0f} seconds. Try again then, or raise --planner-timeout."
                    ) from None
                progress.notice(f"{self._name} is busy. Asking again in {wait:.0f} s.")
                time.sleep(wait)
        raise AssertionError("unreachable")

    def _post(self, body: dict[str, Any]) -> bytes:
        bearer = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        headers = {"Content-Type": "application/json"} | bearer
        try:
            request = urllib.request.Request(self._address, json.dumps(body).encode(), headers)
            opener = urllib.request.build_opener(_NoRedirects)
            try:
                with opener.open(request, timeout=self._timeout) as response:
                    return bytes(response.read(_MAX_REPLY_BYTES))
            except urllib.error.HTTPError as error:
                with error:
                    detail = self._redact(error.read(_MAX_REPLY_BYTES).decode(errors="replace"))
                raise _HTTPStatusError(
                    self._name, error.code, detail, error.headers["Retry-After"]
                ) from None
        except (OSError, HTTPException) as error:
            raise GenkitError(
                f"{self._name} did not answer ({getattr(error, 'reason', error)}). "
                "Check the URL, or raise --planner-timeout."
            ) from error
        except ValueError:
            raise InputError(
                f"--planner or {KEY_VARIABLE} holds characters that HTTP forbids."
            ) from None

    def _parse(self, answer: bytes) -> tuple[str, str, object]:
        """The reply's text, its refusal, and why it ended."""
        try:
            completion = json.loads(answer)
            if error := completion.get("error"):  # gateways pass on a failure with status 200
                detail = self._redact(json.dumps(error))[:300]
                raise GenkitError(f"{self._name} reported {detail}. {_INSTEAD}")
            choice = completion["choices"][0]
            content = choice["message"].get("content") or ""
            listed = content if isinstance(content, list) else [content]
            parts: list[Any] = [{"text": one} if isinstance(one, str) else one for one in listed]
            texts = [p.get("text") for p in parts if p.get("type") not in ("thinking", "reasoning")]
            refusals = [part.get("refusal") for part in (choice["message"], *parts)]
            text, refusal = ("".join(filter(None, some)) for some in (texts, refusals))
            return text, refusal, choice.get("finish_reason")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise GenkitError(
                f"{self._name} did not send a chat completion. Check the URL."
            ) from None

    def _redact(self, detail: str) -> str:
        return " ".join((detail.replace(self._key, "…") if self._key else detail).split())


def _seconds(retry_after: str) -> float | None:
    """Retry-After is a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time() if date else float(retry_after))
    return None
