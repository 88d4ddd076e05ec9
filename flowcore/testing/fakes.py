"""Scripted handlers."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from flowcore.core import Asks, Builtin, EffectError, Handlers

K = TypeVar("K")


def fake(kind: Callable[..., Asks[K, Any]], *replies: Any) -> Handlers[Builtin | K]:
    """A handler that gives `replies` in turn, or whatever one function of the request gives.

    An exception among them is raised. A string will do for a `Chat`'s reply. A request past the last reply fails.
    """
    if len(replies) == 1 and iscoroutinefunction(replies[0]):

        async def awaited(request: Any) -> Any:
            return _given(request, await replies[0](request))

        return Handlers().on(kind, awaited)
    script = iter(replies)
    always = len(replies) == 1 and callable(replies[0]) and not isinstance(replies[0], type)

    def answer(request: Any) -> Any:
        if always:
            return _given(request, replies[0](request))
        for reply in script:
            return _given(request, reply)
        raise EffectError(
            f"fake({type(request).__name__}) has no reply left, after {len(replies)}, for {request!r:.200}. "
            "Script another, or give a function of the request.",
            kind="unscripted",
        )

    return Handlers().on(kind, answer, inline=True)


def _given(request: Any, reply: Any) -> Any:
    if isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException)):
        raise reply
    return request.as_reply(reply)
