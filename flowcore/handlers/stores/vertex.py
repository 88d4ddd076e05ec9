"""Vertex AI Search and Vertex ranking, by the REST form of the Discovery Engine API."""

import html
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from threading import Lock
from typing import Any
from urllib.parse import quote

from flowcore.core import EffectError, MissingExtra
from flowcore.effects.search import Hit
from flowcore.handlers.stores.remote import fetch_json, web_address
from flowcore.retrieval.store import Scalar, StoreError, Where, conditions, matches, storable

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PAGE, _MOST_PAGES, _MOST_RECORDS = 100, 20, 1000
_CONTENT = {
    "snippetSpec": {"returnSnippet": True},
    "extractiveContentSpec": {"maxExtractiveAnswerCount": 1, "maxExtractiveSegmentCount": 1},
}
# Only an enterprise store that is not chunked has extracts, and any other refuses a search that asks for them.
_REFUSED_CONTENT = {"extractiveContentSpec": r"extractive|enterprise edition", "snippetSpec": r"snippet"}
_EXCERPTS = ("extractive_answers", "extractive_segments", "snippets")
_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TYPE_BY_FIELD = {
    **dict.fromkeys(("book_title", "page_start", "chapter"), "book"),
    **dict.fromkeys(("video_id", "video_url", "timestamp_seconds"), "video"),
    **dict.fromkeys(("question", "session_title"), "qa"),
}


class VertexSearch:
    """A data store of Vertex AI Search. `credentials` are google-auth's, by default the application's own."""

    def __init__(
        self,
        project: str,
        data_store: str,
        *,
        location: str = "global",
        credentials: Any = None,
        base_url: str | None = None,
    ) -> None:
        self._api = _Api("Vertex AI Search", project, location, credentials, base_url)
        store = quote(data_store, safe="")
        self._method = f"collections/default_collection/dataStores/{store}/servingConfigs/default_search:search"
        self._content: Mapping[str, Any] = _CONTENT

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` documents, each scored one over its rank. A field in `where` must be indexable in Vertex."""
        allowed = conditions(where)
        if k <= 0 or not query.strip() or not all(allowed.values()):
            return ()
        sent = {key: clause for key, values in allowed.items() if (clause := _clause(key, values))}
        size = min(k, _PAGE) if len(sent) == len(allowed) else _PAGE
        # Vertex can filter by a field that it does not send back. If one value was allowed, the field has that one.
        implied = {key: allowed[key][0] for key in sent if len(allowed[key]) == 1}
        hits = []
        for rank, document in enumerate(self._documents(query, size, " AND ".join(sent.values())), 1):
            hit = _hit(document, implied, 1 / rank)
            unsent = sent.keys() - hit.metadata.keys()
            if hit.text and matches(hit, {key: values for key, values in allowed.items() if key not in unsent}):
                hits.append(hit)
                if len(hits) == k:
                    break
        return tuple(hits)

    def _documents(self, query: str, size: int, filter: str) -> Iterator[Mapping[str, Any]]:
        body: dict[str, Any] = {"query": storable(query), "pageSize": size}
        body |= {"filter": filter} if filter else {}
        for _ in range(_MOST_PAGES):
            reply = self._page(body)
            yield from ({"id": result.get("id"), **result.get("document", {})} for result in reply.get("results", ()))
            if not reply.get("nextPageToken"):
                return
            body["pageToken"] = reply["nextPageToken"]

    def _page(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """What the store turns out not to have is left out, of this search and of later ones."""
        content = self._content
        try:
            return self._api.post(self._method, {**body, "contentSearchSpec": content})
        except EffectError as error:
            refused = [spec for spec in content if re.search(_REFUSED_CONTENT[spec], error.message, re.IGNORECASE)]
            if error.kind != "bad_request" or not refused:
                raise
        self._content = {spec: asked for spec, asked in content.items() if spec not in refused}
        return self._page(body)


class VertexRanker:
    """Vertex's ranking model, as the function that `reranker` takes."""

    def __init__(
        self,
        project: str,
        *,
        model: str = "semantic-ranker-default@latest",
        location: str = "global",
        credentials: Any = None,
        base_url: str | None = None,
    ) -> None:
        self._api = _Api("Vertex ranking", project, location, credentials, base_url)
        self._model = model

    def __call__(self, query: str, hits: Sequence[Hit]) -> list[float]:
        records = [
            {"id": str(at), "title": storable(hit.title[:500]), "content": storable(hit.text[:1500])}
            for at, hit in enumerate(hits)
            if hit.title or hit.text  # one empty record would fail the whole request
        ]
        scores: dict[str, float] = {}
        for start in range(0, len(records), _MOST_RECORDS):
            batch = records[start : start + _MOST_RECORDS]
            body = {"model": self._model, "query": storable(query), "topN": len(batch), "records": batch}
            reply = self._api.post("rankingConfigs/default_ranking_config:rank", body)
            scores |= {record["id"]: float(record.get("score", 0)) for record in reply.get("records", ())}
        return [scores.get(str(at), 0.0) for at in range(len(hits))]


class _Api:
    """One project and location, and the token for it."""

    def __init__(self, service: str, project: str, location: str, credentials: Any, base_url: str | None) -> None:
        try:
            from google.auth.transport.requests import Request
        except ImportError:
            raise MissingExtra(service, "vertex") from None
        if not re.fullmatch(r"[a-z][a-z0-9-]*", location):
            raise StoreError(f"{location!r} is not a location of {service}. Use 'global', 'us' or 'eu'.")
        host = f"https://{'' if location == 'global' else f'{location}-'}discoveryengine.googleapis.com"
        root = web_address(base_url or host, "base_url").rstrip("/")
        self.url = f"{root}/v1/projects/{quote(project, safe='')}/locations/{location}"
        self._service, self._credentials, self._transport, self._signing = service, credentials, Request, Lock()

    def post(self, method: str, body: Mapping[str, Any]) -> dict[str, Any]:
        token = self._token()
        headers = {"authorization": f"Bearer {token}"}
        if payer := getattr(self._credentials, "quota_project_id", None):
            headers["x-goog-user-project"] = payer
        return fetch_json(self._service, "POST", f"{self.url}/{method}", json=body, headers=headers, secret=token)

    def _token(self) -> str:
        import google.auth
        from google.auth import credentials, exceptions

        try:
            with self._signing:
                if self._credentials is None:
                    self._credentials, _ = google.auth.default(scopes=[_SCOPE])
                if not self._credentials.valid:
                    self._credentials = credentials.with_scopes_if_required(self._credentials, [_SCOPE])  # type: ignore[no-untyped-call, unused-ignore]
                    self._credentials.refresh(self._transport())
                return str(self._credentials.token)
        except exceptions.GoogleAuthError as error:
            # Its message may quote the token server's reply.
            raise EffectError(
                f"{self._service} cannot sign in ({type(error).__name__}). Run `gcloud auth application-default login`,"
                " or set GOOGLE_APPLICATION_CREDENTIALS.",
                kind="auth",
                transient=isinstance(error, exceptions.TransportError) or error.retryable,
            ) from None


def _clause(key: str, values: Sequence[Scalar]) -> str:
    """The condition in Vertex's filter language, or nothing if it can only be checked here."""
    if not _FIELD.fullmatch(key):
        return ""
    if all(isinstance(value, str) and value and value.isprintable() for value in values):
        return f"{key}: ANY({', '.join(json.dumps(value, ensure_ascii=False) for value in values)})"
    if all(type(value) in (int, float) for value in values):
        return f"({' OR '.join(f'{key} = {value}' for value in values)})"
    return ""


def _hit(document: Mapping[str, Any], implied: Mapping[str, Scalar], score: float) -> Hit:
    given = document.get("structData") or json.loads(document.get("jsonData") or "{}")
    fields: dict[str, Any] = {**implied, **given, **document.get("derivedStructData", {})}
    answer, segment, snippet = ((fields.get(key) or [{}])[0] for key in _EXCERPTS)
    marked = snippet.get("snippet", "") if snippet.get("snippet_status") != "NO_SNIPPET_AVAILABLE" else ""
    plain = html.unescape(re.sub(r"</?b>", "", marked))
    own = map(fields.get, ("content", "text", "answer"))
    text = _first(fields.get("quote"), answer.get("content"), plain, *own, segment.get("content"))
    title = _first(*map(fields.get, ("title", "book_title", "session_title", "question")))
    url = _first(*map(fields.get, ("url", "link", "video_url")))
    inferred = (kind for field, kind in _TYPE_BY_FIELD.items() if fields.get(field) not in (None, ""))
    kind = _first(fields.get("source_type"), *inferred, "web" if url.startswith("http") else "knowledge")
    metadata = {key: value for key, value in fields.items() if key not in (*_EXCERPTS, "content", "text")}
    if str(page := answer.get("pageNumber", "")).isdecimal():
        metadata.setdefault("page", int(page))
    return Hit(str(document["id"]), text or title, score, title, url, kind, metadata)


def _first(*values: object) -> str:
    return next((value for value in values if isinstance(value, str) and value.strip()), "")
