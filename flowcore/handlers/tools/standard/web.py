"""`std.fetch_page` and `std.http_request`."""

import json
from collections.abc import Mapping
from typing import Any

import anyio

from flowcore.core import EffectError
from flowcore.effects.std import HttpResponse, Page
from flowcore.handlers.http.clients import Answer
from flowcore.handlers.tools.settings import Settings
from flowcore.handlers.tools.standard.exchange import exchange, web_url
from flowcore.handlers.tools.standard.pages import readable
from flowcore.retrieval.documents.decoding import as_text, declared_encoding

_MOST_PAGE_BYTES = 5 << 20
_MOST_CHARACTERS = 262_144


async def fetch_page(settings: Settings, url: str, max_chars: int, timeout_s: float) -> Page:
    answer = await exchange(settings, web_url(url), timeout_s, _MOST_PAGE_BYTES)
    title, text = await anyio.to_thread.run_sync(_read, answer, abandon_on_cancel=True)
    return {
        "url": str(answer.url),
        "status_code": answer.status,
        "title": title[:1000],
        "text": text[:max_chars],
        "truncated": answer.cut or len(text) > max_chars,
    }


def _read(answer: Answer) -> tuple[str, str]:
    kind = answer.headers.get("content-type", "").partition(";")[0].lower()
    text = as_text(answer.body, answer.charset or declared_encoding(answer.body), cut=answer.cut)
    if "html" in kind or (not kind and text.lstrip().startswith("<")):
        return readable(text)
    if "\0" in text or kind == "application/pdf":
        raise EffectError(f"{answer.url!s:.200} is {kind or 'binary data':.80}, not a page of text.", kind="not_text")
    return "", text


async def http_request(
    settings: Settings,
    url: str,
    method: str,
    headers: Mapping[str, str] | None,
    params: Mapping[str, Any] | None,
    body: str | None,
    json_body: Any,
    timeout_s: float,
) -> HttpResponse:
    if body is not None and json_body is not None:
        raise EffectError("Give body or json_body, not both.", kind="invalid_arguments")
    headers = dict(headers or {})
    if method in ("GET", "HEAD") and any("method" in name.lower().split("-") for name in headers):
        raise EffectError("A header may not override the method. Give it as method.", kind="invalid_arguments")
    target = web_url(url)
    try:
        if json_body is not None:
            body, headers = json.dumps(json_body, allow_nan=False), {"content-type": "application/json", **headers}
        content = None if body is None else body.encode()
        target = target.copy_merge_params(params) if params else target
    except (TypeError, ValueError) as error:
        raise EffectError(f"The request cannot be sent: {error}.", kind="invalid_arguments") from None
    answer = await exchange(settings, target, timeout_s, 4 * _MOST_CHARACTERS, method, headers, content)
    text = as_text(answer.body, answer.charset, cut=answer.cut)
    return {
        "url": str(answer.url),
        "status_code": answer.status,
        # A cookie is a credential, and a result goes to the journal.
        "headers": {name: value for name, value in answer.headers.items() if name != "set-cookie"},
        "text": text[:_MOST_CHARACTERS],
        "truncated": answer.cut or len(text) > _MOST_CHARACTERS,
    }
