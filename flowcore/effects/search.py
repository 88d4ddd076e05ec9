"""Retrieval."""

from collections.abc import Mapping
from typing import Any

import attrs

from flowcore.core import Request
from flowcore.core.values import known_to_pydantic


@known_to_pydantic
@attrs.frozen
class Hit:
    """A passage that a search found. A higher `score` is better."""

    id: str
    text: str
    score: float = 0.0
    title: str = ""
    url: str = ""
    source_type: str = ""
    metadata: Mapping[str, Any] = attrs.field(factory=dict, hash=False)


@attrs.frozen
class Search(Request[tuple[Hit, ...]]):
    """The best `k` passages for `query`, best first. `source` names one of `sources(...)`; `where` filters."""

    safe_to_repeat = True
    query: str
    k: int = attrs.field(default=5, kw_only=True)
    source: str | None = attrs.field(default=None, kw_only=True)
    where: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)


@attrs.frozen
class Embed(Request[tuple[tuple[float, ...], ...]]):
    """One vector for each text."""

    safe_to_repeat = True
    texts: tuple[str, ...]
    model: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Rerank(Request[tuple[float, ...]]):
    """How well each hit answers `query`: one score a hit, in the order given."""

    safe_to_repeat = True
    query: str
    hits: tuple[Hit, ...]


@attrs.frozen
class Fact:
    """An edge of a knowledge graph."""

    source: str
    relation: str
    target: str


@attrs.frozen
class Neighbours(Request[tuple[Fact, ...]]):
    """Up to `k` distinct facts around `concepts`, matched ignoring case; with `relations`, only those."""

    safe_to_repeat = True
    concepts: tuple[str, ...]
    k: int = attrs.field(default=30, kw_only=True)
    relations: tuple[str, ...] = attrs.field(default=(), kw_only=True)
