"""`sources`: the handler that answers `Search` from named stores."""

from collections.abc import Mapping
from contextvars import copy_context

import attrs

from flowcore.core import Builtin, EffectError, FlowcoreError, FlowError, Handlers, did_you_mean
from flowcore.effects.search import Hit, Search
from flowcore.retrieval.store import Store, StoreError, conditions, fuse, matches

__all__ = ["Store", "StoreError", "matches", "sources"]


def sources(**stores: Store) -> Handlers[Builtin | Search]:
    """Answer `Search` from named stores: the one that `Search.source` names, or else all of them, fused by rank.

    A source that fails is always named. If the others found something, every hit carries
    `metadata["failed_sources"]`, a dict from the name of each failed source to its error message; it is part of the
    reply, so it replays. If they found nothing, the search raises an `EffectError`: `()` means that every source
    answered and none had a match.
    """
    if not stores:
        raise FlowError('sources() needs at least one store, as in sources(docs=Index.open("index")).')
    for name, store in stores.items():
        if not callable(getattr(store, "search", None)):
            raise FlowError(
                f"The source {name!r} is a {type(store).__name__}, which has no search(query, k, where=) method. "
                f'Pass a store, as in sources({name}=Index.open("index")).'
            )

    def search(request: Search) -> tuple[Hit, ...]:
        conditions(request.where)
        if request.source is None:
            return _search_all(stores, request)
        if request.source not in stores:
            hint = did_you_mean(request.source, stores)
            raise EffectError(f"There is no source named {request.source!r}. {hint}", kind="unknown_source")
        return _search_one(request.source, stores[request.source], request)

    return Handlers().on(Search, search)


def _search_one(name: str, store: Store, request: Search) -> tuple[Hit, ...]:
    try:
        return tuple(store.search(request.query, request.k, where=request.where))
    except EffectError as error:
        raise EffectError(
            f"The source {name!r} failed: {error.message}",
            kind=error.kind,
            transient=error.transient,
            retry_after=error.retry_after,
            usage=error.usage,
        ) from error
    except Exception as error:
        cause = str(error) if isinstance(error, FlowcoreError) else f"{type(error).__name__}: {error}"
        transient = isinstance(error, ConnectionError | TimeoutError)
        raise EffectError(f"The source {name!r} failed: {cause}", kind="source", transient=transient) from error


def _search_all(stores: Mapping[str, Store], request: Search) -> tuple[Hit, ...]:
    if len(stores) == 1:
        return _search_one(*next(iter(stores.items())), request)

    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(stores)) as pool:
        asked = {name: pool.submit(copy_context().run, _search_one, name, stores[name], request) for name in stores}
    failures = {name: error for name, search in asked.items() if isinstance(error := search.exception(), EffectError)}
    hits = fuse((search.result() for name, search in asked.items() if name not in failures), request.k)
    if not failures:
        return hits
    if hits:
        note = {"failed_sources": {name: error.message for name, error in failures.items()}}
        return tuple(attrs.evolve(hit, metadata={**hit.metadata, **note}) for hit in hits)
    errors = list(failures.values())
    raise EffectError(
        "\n".join(error.message for error in errors),
        kind=errors[0].kind,
        transient=any(error.transient for error in errors),
        retry_after=max(error.retry_after or 0 for error in errors) or None,
    ) from errors[0]
