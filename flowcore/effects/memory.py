"""What is remembered of a user from one thread to the next."""

from collections.abc import Generator
from typing import Any, Self, TypeVar

import attrs

from flowcore.core import Request, current_user
from flowcore.core.values import known_to_pydantic

T = TypeVar("T")


@known_to_pydantic
@attrs.frozen
class Memory:
    """One thing that is remembered of a user."""

    id: str
    text: str


@attrs.frozen
class Personal(Request[T]):
    """A request about the run's `meta["user"]`. Making it sets `user` to that, whatever it was built with.

    The user is thereby part of what is recorded and compared, so a fork reuses no reply that was another's.
    """

    user: str | None = attrs.field(default=None, kw_only=True)

    def __iter__(self) -> Generator[Self, Any, T]:
        reply: T = yield attrs.evolve(self, user=(yield from current_user()))
        return reply


@attrs.frozen
class Remember(Personal[Memory]):
    """Keep `text` for the user. The same text is kept only once."""

    safe_to_repeat = True
    text: str


@attrs.frozen
class Recall(Personal[tuple[Memory, ...]]):
    """The user's `k` memories that best match `query`, best first. With no query, they are the newest."""

    safe_to_repeat = True
    query: str = ""
    k: int = attrs.field(default=5, kw_only=True)


@attrs.frozen
class Forget(Personal[bool]):
    """Drop the user's memory that has this `id`. The reply says whether there was one."""

    safe_to_repeat = True
    id: str
