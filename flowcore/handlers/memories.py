"""Memories in a store. Each user's are in a part of it that is theirs alone, so no filter has to keep them apart."""

import shutil
import time
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any, TypeVar

from flowcore.core import Builtin, EffectError, FlowError, Handlers
from flowcore.effects import Forget, Hit, Memory, Recall, Remember
from flowcore.effects.memory import Personal
from flowcore.handlers.stores.index import Index
from flowcore.handlers.stores.postgres import Postgres
from flowcore.retrieval.store import StoreError, storable

P = TypeVar("P", bound=Personal[Any])
T = TypeVar("T")

_KIND = "memory"  # Every memory has this as its title too, so that a search for it lists them all.
_ALL = 1_000_000
_LONGEST = 10_000


def memory(store: Index | Postgres) -> Handlers[Builtin | Remember | Recall | Forget]:
    """Answer `Remember`, `Recall` and `Forget` from `store`, for the user that the run has as its `meta["user"]`."""
    _check(store, "memory")
    # A search of PostgreSQL fails until a first write has made the tables.
    prepare = cache(lambda: store.add([]) if isinstance(store, Postgres) else None)

    def for_its_user(answer: Callable[[_Memories, P], T]) -> Callable[[P], T]:
        def handle(request: P) -> T:
            if not request.user:
                raise EffectError(
                    "Memories belong to a user, and this run has none. Start it with meta={'user': 'some-id'}, "
                    "where the id is text, a whole number or a UUID.",
                    kind="no_user",
                )
            try:
                prepare()
                return answer(_Memories(store, request.user), request)
            except StoreError as error:
                raise EffectError(str(error), kind="store") from error

        return handle

    return (
        Handlers()
        .on(Remember, for_its_user(_Memories.remember))
        .on(Recall, for_its_user(_Memories.recall))
        .on(Forget, for_its_user(_Memories.forget))
    )


def erase_memories(store: Index | Postgres, user: str) -> int:
    """Erase all of `user`'s memories from `store`, and say how many there were."""
    _check(store, "erase_memories")
    if user is None or user == "":
        raise FlowError("erase_memories takes the user as the runs have it in meta['user'].")
    return _Memories(store, str(user)).erase()


def _check(store: object, taker: str) -> None:
    if not isinstance(store, Index | Postgres):
        raise FlowError(
            f"{taker} takes an Index or a Postgres, as in Index.open('memories'), not {type(store).__name__}."
        )


class _Memories:
    def __init__(self, store: Index | Postgres, user: str) -> None:
        self._store = store.for_user(user)
        # A user of PostgreSQL also sees what the whole tenant shares, and has documents of their own.
        self._where = {"source_type": _KIND, **({"user_id": user} if isinstance(store, Postgres) else {})}

    def remember(self, request: Remember) -> Memory:
        text = storable(request.text).strip()
        if not 0 < len(text) <= _LONGEST:
            problem = f"A memory takes 1 to {_LONGEST:,} characters, not {len(text):,}. Keep one fact in each."
            raise EffectError(problem, kind="bad_request")
        id = f"m{sha256(text.encode()).hexdigest()[:12]}"
        self._store.add([Hit(id, text, title=_KIND, source_type=_KIND, metadata={"id": id, "time": time.time()})])
        return Memory(id, text)

    def recall(self, request: Recall) -> tuple[Memory, ...]:
        if request.query.strip():
            hits = self._store.search(request.query, request.k, where=self._where)
        else:
            hits = tuple(sorted(self._listed(), key=lambda hit: -hit.metadata["time"])[: max(request.k, 0)])
        return tuple(Memory(hit.id, hit.text) for hit in hits)

    def forget(self, request: Forget) -> bool:
        found = self._listed(id=request.id)
        self._store.remove([hit.id for hit in found])
        return bool(found)

    def erase(self) -> int:
        self._store.add([])
        ids = [hit.id for hit in self._listed()]
        if isinstance(self._store, Index):
            shutil.rmtree(self._store.path)  # An index keeps what was removed from it in its files for a while.
        else:
            self._store.remove(ids)
        return len(ids)

    def _listed(self, **where: str) -> tuple[Hit, ...]:
        return self._store.search(_KIND, _ALL, where=self._where | where)
