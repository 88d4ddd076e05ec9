"""What a provider's refusal means, as an `EffectError` whose kind is the same for every provider."""

import re
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import attrs
import httpx2

from flowcore.core import EffectError
from flowcore.handlers.http.statuses import TRANSIENT_KINDS, kind_of, retry_after, shown
from flowcore.handlers.models.endpoint import Endpoint

# Providers have no shared code for this, so their wording is all there is to go by.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too (long|large)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|exceeded_current_quota|credit balance is too low")
_SECRET = re.compile(r"(api_key|secret_key|access_key|token)$")
_DETAIL_KEYS = ("message", "error", "detail", "Message", "Error")
_GARBLED_CODES = {"tool_use_failed", "output_parse_failed", "json_validate_failed"}
_WANTS_RESPONSES = re.compile(r"/responses\b|responses api", re.IGNORECASE)
_WANTS_CHAT = re.compile(r"chat[/ ]completions|responses api|/responses\b", re.IGNORECASE)


@attrs.frozen
class Refusal:
    """A server's error. `status` is the HTTP status, or the one that an error inside a stream stands for."""

    status: int
    detail: str
    code: str = ""
    headers: Mapping[str, str] = attrs.field(factory=dict)
    retry_after: float | None = None


def detail_of(body: Any) -> str:
    """The sentence in an error's body, wherever the server put it."""
    body = body[0] if isinstance(body, list) and body else body  # Gemini's OpenAI endpoint puts it in a list.
    while isinstance(body, Mapping) and (inner := next(filter(None, map(body.get, _DETAIL_KEYS)), None)):
        body = inner
    return str(body or "")


class Refused(Exception):
    """An error that a server sent inside a stream."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def broke_off(reason: str) -> Refused:
    """A finish reason that says that the server gave up."""
    return Refused(Refusal(500, f"the reply ended with {reason}"))


def complaint_of(refusal: Refusal, endpoint: Endpoint) -> str:
    """The server's words, if a change to the request might answer them."""
    mendable = _kind(refusal) == "bad_request" and not _other_api(refusal, endpoint)
    return " ".join(refusal.detail[:2000].split()) if mendable else ""


def refused(refusal: Refusal, endpoint: Endpoint, server: str, secrets: Iterable[str]) -> EffectError:
    kind = _kind(refusal)
    variables = " or ".join(endpoint.key_variables)
    if endpoint.client is not None:
        fix_key = "Check the key of the client that you gave."
    else:
        fix_key = f"Check the key in {variables}." if variables else "Name the key's variable with api_key_env."
    fix_name = f"Fetch it: ollama pull {endpoint.model}" if endpoint.is_ollama else "Check its name and the base URL."
    problem, fix = {
        "auth": ("refused access", fix_key),
        "quota": ("says that the account is out of credit", "Check its plan and billing."),
        "unknown_model": (f"has no model {endpoint.model!r}", fix_name),
        "too_long": ("found the prompt too long", "Shorten it, or use a model with a longer context."),
        "rate_limit": ("is limiting requests", "Try again later, or slow down with rate_limit."),
        "timeout": ("timed out", "Try again."),
        "server": ("failed", "Try again later."),
        "bad_request": ("refused the request", "Change it, or use another model."),
        "invalid_reply": ("could not read its model's reply", "Try again."),
    }[kind]
    if other := _other_api(refusal, endpoint):
        hint = f'may not serve this in the {endpoint.format} format: try llm(..., api="{other}").'
        fix = f"{fix} Or it {hint}" if kind == "unknown_model" else f"It {hint}"
    # A server that turns a key down often quotes part of it, which no scrubbing would find.
    detail = "" if refusal.status == 401 else shown(refusal.detail, secrets)
    should_retry, may_pass = refusal.headers.get("x-should-retry"), kind in TRANSIENT_KINDS or kind == "invalid_reply"
    return EffectError(
        f"{endpoint.name}: {server} {problem} ({refusal.status}{': ' if detail else ''}{detail}). {fix}",
        kind=kind,
        transient=should_retry == "true" or (should_retry != "false" and may_pass),
        retry_after=retry_after(refusal.headers, refusal.retry_after),
    )


def address_of(url: str) -> str:
    """A server's address without its password and query, fit to be shown and recorded."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def keys_in(client: object, depth: int) -> list[str]:
    """Each SDK keeps its key in its own place, a few attributes deep, and most have no public name for it."""
    keys: list[str] = []
    holders = [client]
    for _ in range(depth):
        fields = [field for holder in holders for field in getattr(holder, "__dict__", {}).items()]
        keys += (value for name, value in fields if isinstance(value, str) and _SECRET.search(name))
        holders = list({id(value): value for _, value in fields if not isinstance(value, type | ModuleType)}.values())
    return keys


def broken(error: BaseException, endpoint: Endpoint, server: str, secrets: Iterable[str]) -> EffectError:
    """The error for an exchange that ended with no word from the server."""
    cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
    detail = shown(str(cause or error) or type(cause or error).__name__, secrets)
    if isinstance(cause, httpx2.TimeoutException):
        kind, problem = "timeout", f"{server} did not answer in time. Try again."
    elif isinstance(cause, httpx2.ConnectError):
        fix = "Start it: ollama serve" if endpoint.is_ollama else "Check that the server is up and the address right."
        kind, problem = "connection", f"could not connect to {server} ({detail}). {fix}"
    elif isinstance(cause, httpx2.RequestError) and not isinstance(cause, httpx2.SSEError):
        kind, problem = "connection", f"the connection to {server} broke ({detail}). Try again."
    else:
        kind, problem = "protocol", f"the exchange with {server} made no sense ({detail}). Check the base URL."
    return EffectError(f"{endpoint.name}: {problem}", kind=kind, transient=kind in TRANSIENT_KINDS)


def _kind(refusal: Refusal) -> str:
    """Models' servers have some meanings of their own, beside those that any status has."""
    status, code, kind = refusal.status, refusal.code, kind_of(refusal.status)
    if kind == "auth" or code == "API_KEY_INVALID":
        return "auth"
    if _OUT_OF_CREDIT.search(f"{code} {refusal.detail}"):
        return "quota"
    if status == 404 or code == "model_not_found":
        return "unknown_model"
    if code in _GARBLED_CODES:
        return "invalid_reply"
    if status == 413 or (kind != "rate_limit" and _TOO_LONG.search(f"{code} {refusal.detail}")):
        return "too_long"
    return "server" if status == 409 else kind


def _other_api(refusal: Refusal, endpoint: Endpoint) -> str | None:
    """The other of OpenAI's formats, if the server names it, or does not know the path of this one."""
    if endpoint.format not in ("chat", "responses") or _kind(refusal) not in ("bad_request", "unknown_model"):
        return None
    other, mention = ("responses", _WANTS_RESPONSES) if endpoint.format == "chat" else ("chat", _WANTS_CHAT)
    no_path = refusal.status in (404, 405, 501) and "model" not in f"{refusal.code} {refusal.detail}".lower()
    return other if no_path or mention.search(refusal.detail) else None
