"""What every store shares: one `search` method, one meaning of `where`, and what a passage may hold."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import attrs

from flowcore.core import FlowcoreError
from flowcore.effects.search import Hit

Where: TypeAlias = Mapping[str, Any]
Scalar: TypeAlias = str | int | float | bool | None
Embedding: TypeAlias = Callable[[Sequence[str]], Any]
"""A function from a list of texts to one vector for each, as lists or as an array."""

_SEVERAL = (list, tuple, set, frozenset)
_RRF_OFFSET = 60


class StoreError(FlowcoreError):
    """A store cannot be opened, read or written, or was given something that it cannot use."""


class Store(Protocol):
    """Anything that finds passages. Several threads may search at once."""

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> tuple[Hit, ...]:
        """The best `k` hits that satisfy `matches(hit, where)`, best first. A failure raises."""


def conditions(where: Where | None) -> dict[str, tuple[Scalar, ...]]:
    """`where`, checked, with the allowed values of each key as a tuple."""
    if where is not None and not isinstance(where, Mapping):
        raise StoreError(f"`where` must be a mapping, as in {{'source_type': 'book'}}, not {where!r}.")
    allowed = {key: _each(given) for key, given in (where or {}).items()}
    for key, values in allowed.items():
        if not isinstance(key, str) or not all(map(_is_scalar, values)):
            raise StoreError(
                f"`where` cannot filter {key!r} by {values!r}. "
                "Map a name to a string, a number, a bool or None, or to a list of those."
            )
    return allowed


def matches(hit: Hit, where: Where | None) -> bool:
    """Whether, for every key of `where`, the hit has one of the allowed values.

    A key is `source_type` or a key of the metadata. A list in the metadata counts as each of its items.
    `None` allows a hit that has no value for the key, and an empty list allows nothing.
    A store with a taxonomy lists a hit's category and all above it under `taxonomy`, so that one value picks a subtree.
    """
    held = facets(hit)
    return all(
        any(key not in held if value is None else canonical(value) in held.get(key, ()) for value in allowed)
        for key, allowed in conditions(where).items()
    )


def facets(hit: Hit) -> dict[str, set[str]]:
    """For each key that the hit has a value for, the `canonical` values that `where` can ask for."""
    return {
        key: {canonical(value) for value in _each(held) if isinstance(value, str | int | float)}
        for key, held in {**hit.metadata, "source_type": hit.source_type}.items()
        if held is not None
    }


def canonical(value: Scalar) -> str:
    """Equal for values that are equal in JSON: 1 is 1.0, and is neither "1" nor True."""
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_scalar(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, Scalar)


def _each(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, _SEVERAL) else (value,)


def storable(text: str) -> str:
    """`text` without NUL and lone surrogates, which databases and wire formats refuse."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", " ")


def metadata_json(hit: Hit) -> str:
    """The hit's metadata as a store keeps it."""

    def plain(value: object) -> Any:
        if isinstance(value, Mapping):
            return {storable(key) if isinstance(key, str) else key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return storable(value) if isinstance(value, str) else value

    try:
        return json.dumps(plain(hit.metadata), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise StoreError(
            f"The metadata of {hit.id!r} cannot be stored ({error}). Use strings, numbers, bools, lists and dicts."
        ) from None


def checked(hit: object) -> Hit:
    """`hit`, if a store can keep it."""
    if not isinstance(hit, Hit):
        raise StoreError(f'A store takes passages as Hit(id="...", text="..."), not a {type(hit).__name__}.')
    for name in ("id", "text", "title", "url", "source_type"):
        if not isinstance(value := getattr(hit, name), str):
            raise StoreError(f"The {name} of the hit {hit.id!r} must be a string, not a {type(value).__name__}.")
    if not isinstance(hit.metadata, Mapping):
        raise StoreError(f"The metadata of the hit {hit.id!r} must be a dict, not a {type(hit.metadata).__name__}.")
    return hit


def described(id: str, text: str, score: float, metadata: object) -> Hit:
    """A hit from a store that keeps the title, the url and the type in its metadata, a dict or JSON."""
    if isinstance(metadata, str | bytes):
        try:
            metadata = json.loads(metadata or "{}")
        except (ValueError, RecursionError):
            raise StoreError(f"The metadata of {id!r} is not JSON. Repair that row.") from None
    held = dict(metadata) if isinstance(metadata, Mapping) else {}
    title, url, kind = (held[key] if isinstance(held.get(key), str) else "" for key in ("title", "url", "source_type"))
    return Hit(id, text, score, title, url, kind, held)


def embedded(embed: Embedding, texts: Sequence[str], size: int | None = None) -> list[list[float]]:
    """What `embed` gives for `texts`, checked: one vector each, all of one length, which is `size` if that is given."""
    given = embed(list(texts))
    try:
        vectors = [[float(number) for number in vector] for vector in given]
    except (TypeError, ValueError):
        raise StoreError("`embed` must take a list of texts and give a list of vectors of numbers.") from None
    if len(vectors) != len(texts):
        raise StoreError(f"`embed` gave {len(vectors)} vectors for {len(texts)} texts. It must give one for each.")
    for vector in vectors:
        if len(vector) != (size := size or len(vector)):
            raise StoreError(f"`embed` gave a vector of {len(vector)} numbers where others have {size}. Use one model.")
        if not vector or not math.isfinite(sum(vector)):
            raise StoreError("`embed` gave a vector that is empty or holds NaN or infinity.")
    return vectors


def best(hits: Iterable[Hit], k: int) -> tuple[Hit, ...]:
    """The `k` highest scores, ties by id."""
    return tuple(sorted(hits, key=lambda hit: (-hit.score, hit.id))[: max(k, 0)])


def fuse(rankings: Iterable[Sequence[Hit]], k: int) -> tuple[Hit, ...]:
    """Reciprocal rank fusion. Stores choose their ids freely, so two hits are one only if their texts agree too."""
    first: dict[tuple[str, str], Hit] = {}
    shares: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for ranking in rankings:
        for rank, hit in enumerate(ranking, 1):
            first.setdefault((hit.id, hit.text), hit)
            shares[hit.id, hit.text].append(1 / (_RRF_OFFSET + rank))
    return best((attrs.evolve(hit, score=math.fsum(shares[key])) for key, hit in first.items()), k)
