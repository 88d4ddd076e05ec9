"""Handlers: the table from a kind of request to the function that performs it, and what that function may know."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from inspect import iscoroutinefunction
from typing import Any, Generic, Protocol, TypeAlias, cast

import attrs
from typing_extensions import TypeVar

from flowcore.core.builtins import Builtin
from flowcore.core.errors import FlowError
from flowcore.core.request import Asks, Request
from flowcore.core.usage import Usage

T = TypeVar("T")
K = TypeVar("K")
M = TypeVar("M", default=Any)
N_contra = TypeVar("N_contra", contravariant=True, default=Builtin)

Next: TypeAlias = Callable[[Any], Awaitable[Any]]
Middleware: TypeAlias = Callable[[Any, Next], Awaitable[Any]]
"""`async def middleware(request, call_next)`, which gives the reply; `await call_next(request)` is the handler's."""


@attrs.frozen
class Handler:
    """One row of the table. `middleware` is outermost first."""

    fn: Callable[[Any], Any]
    is_async: bool
    inline: bool = False
    middleware: tuple[Middleware, ...] = ()
    is_plain: bool = attrs.field(init=False)  # It can be called with no event loop.

    @is_plain.default
    def _is_plain(self) -> bool:
        return not (self.is_async or self.middleware)


class Handlers(Generic[N_contra]):
    """What performs a run's requests. Every method returns a new table, so one can be shared freely."""

    __slots__ = ("table",)
    table: Mapping[type, Handler]

    def __new__(cls) -> "Handlers[Builtin]":
        return cast("Handlers[Builtin]", _of({}))

    def on(
        self, kind: Callable[..., Asks[K, T]], fn: Callable[[K], T | Awaitable[T]], *, inline: bool = False
    ) -> "Handlers[N_contra | K]":
        """Answer requests of `kind` with `fn(request)`, plain or async.

        A plain function may block, so it gets a worker thread whenever anything else could run.
        `inline=True` promises that it never blocks.
        """
        cls = getattr(kind, "__origin__", kind)
        if not (isinstance(cls, type) and issubclass(cls, Request)):
            raise FlowError(f"Handlers.on takes a Request class first, as in .on(Chat, fn), not {kind!r}.")
        if not callable(fn):
            raise FlowError(f"The handler for {cls.__name__} must be a function of the request, not {fn!r}.")
        is_async = iscoroutinefunction(fn) or iscoroutinefunction(type(fn).__call__)
        return _of({**self.table, cls: Handler(fn, is_async, inline and not is_async)})

    def __or__(self, other: "Handlers[M]") -> "Handlers[N_contra | M]":
        """Both tables. Where both answer a kind, `other` wins."""
        if not isinstance(other, Handlers):
            return NotImplemented
        return _of({**self.table, **other.table})

    def wrap(self, middleware: Middleware) -> "Handlers[N_contra]":
        """Put `middleware` around every handler here. The last one added is the outermost."""
        if not callable(middleware):
            raise FlowError(f"wrap takes `async def middleware(request, call_next)`, not {middleware!r}.")
        return _of({kind: attrs.evolve(h, middleware=(middleware, *h.middleware)) for kind, h in self.table.items()})

    def find(self, kind: type) -> Handler | None:
        """The handler of `kind`, or of its nearest base class."""
        return self.table.get(kind) or next((self.table[base] for base in kind.__mro__ if base in self.table), None)

    def __repr__(self) -> str:
        return f"Handlers({', '.join(kind.__name__ for kind in self.table)})"


def _of(table: Mapping[type, Handler]) -> Handlers[Any]:
    handlers: Handlers[Any] = object.__new__(Handlers)
    handlers.table = table
    return handlers


class Call(Protocol):
    """The effect that a handler is performing. Any thread may use it."""

    @property
    def run_id(self) -> str: ...

    @property
    def address(self) -> str: ...

    @property
    def deadline(self) -> float | None:
        """When the nearest timeout or the run's time limit runs out, in seconds since the epoch."""

    @property
    def idempotency_key(self) -> str:
        """Unique to this effect of this run, and the same on every attempt and resume."""

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the reply any more. A plain handler that works for long should look."""

    @property
    def usage(self) -> Usage:
        """All that has been reported so far."""

    def token(self, text: str, *, reasoning: bool = False) -> None:
        """Stream a piece of the reply, or of its `reasoning`. Once the call is cancelled, this raises `Cancelled`."""

    def reset(self) -> None:
        """Take back the text streamed so far."""

    def report(self, usage: Usage | None = None, *, model: str | None = None, cost: float | None = None) -> None:
        """Add to what this call cost, and name the model that answered.

        A handler that reports no usage is charged the `.usage` of its reply or its error. One that knows its `cost`,
        in US dollars, is charged that in place of the list price.
        """

    def invoke(self, handlers: Handlers[Any], request: Request[T]) -> Awaitable[T]:
        """Have other handlers answer, as part of this call."""


CURRENT_CALL: ContextVar[Call] = ContextVar("flowcore.call")


def current_call() -> Call:
    """The effect that the calling handler is performing."""
    try:
        return CURRENT_CALL.get()
    except LookupError:
        raise FlowError(
            "current_call() works only inside a handler. To try a handler alone, use perform(request, handlers)."
        ) from None
