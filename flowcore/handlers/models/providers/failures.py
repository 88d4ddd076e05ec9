"""What a provider's refusal means, as an `EffectError` whose kind is the same for every provider."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import httpx2

from flowcore.core import EffectError
from flowcore.handlers.http.statuses import retry_after, shown
from flowcore.handlers.models.endpoint import Endpoint

# Providers have no shared code for this, so their wording is all there is to go by.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too (long|large)|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_TRANSIENT = {"rate_limit", "server", "timeout", "connection"}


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
    while isinstance(body, Mapping) and (inner := body.get("message") or body.get("error") or body.get("detail")):
        body = inner
    return str(body or "")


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
    }[kind]
    # A server that turns a key down often quotes part of it, which no scrubbing would find.
    detail = "" if refusal.status == 401 else shown(refusal.detail, secrets)
    should_retry = refusal.headers.get("x-should-retry")
    return EffectError(
        f"{endpoint.name}: {server} {problem} ({refusal.status}{': ' if detail else ''}{detail}). {fix}",
        kind=kind,
        transient=should_retry == "true" or (should_retry != "false" and kind in _TRANSIENT),
        retry_after=retry_after(refusal.headers, refusal.retry_after),
    )


def broken(error: BaseException, endpoint: Endpoint, server: str, secrets: Iterable[str]) -> EffectError:
    """The error for an exchange that ended with no word from the server."""
    cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
    detail = shown(str(cause or error) or type(cause or error).__name__, secrets)
    if isinstance(cause, httpx2.TimeoutException):
        kind, problem = "timeout", f"{server} did not answer in time. Try again."
    elif isinstance(cause, httpx2.ConnectError):
        fix = "Start it: ollama serve" if endpoint.is_ollama else "Check that the server is up and the address right."
        kind, problem = "connection", f"could not connect to {server} ({detail}). {fix}"
    elif isinstance(cause, httpx2.RequestError):
        kind, problem = "connection", f"the connection to {server} broke ({detail}). Try again."
    else:
        kind, problem = "protocol", f"the exchange with {server} made no sense ({detail}). Check the base URL."
    return EffectError(f"{endpoint.name}: {problem}", kind=kind, transient=kind in _TRANSIENT)


def _kind(refusal: Refusal) -> str:
    status, code = refusal.status, refusal.code
    if status in (401, 403) or code == "API_KEY_INVALID":
        return "auth"
    if status == 402 or code == "insufficient_quota" or "credit balance is too low" in refusal.detail:
        return "quota"
    if status == 404 or code == "model_not_found":
        return "unknown_model"
    if status == 429:
        return "rate_limit"
    if status == 413 or _TOO_LONG.search(f"{code} {refusal.detail}"):
        return "too_long"
    if status in (408, 504):
        return "timeout"
    return "server" if status == 409 or (status >= 500 and status != 501) else "bad_request"
