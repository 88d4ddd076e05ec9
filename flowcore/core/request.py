"""Requests and effects: how a pure function says what it wants done."""

from collections.abc import Generator
from typing import Any, ClassVar, Generic, Protocol, Self, get_args, get_origin

import attrs
from typing_extensions import TypeAliasType, TypeVar

T = TypeVar("T")
N = TypeVar("N", default=Any)
K_co = TypeVar("K_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)

Effect = TypeAliasType("Effect", Generator[N, Any, T], type_params=(T, N))
"""`Effect[T, Requests]`: a generator that yields `Requests` and returns a `T`. `yield from` runs one inside another."""


class Request(Generic[T]):
    """Something for a handler to do, which it answers with a `T`.

    Declare one as `@attrs.frozen class Charge(Request[Receipt])`, and make it with `yield from Charge(...)`.
    It counts as unsafe to do twice unless the class sets `safe_to_repeat = True`. Recordings know it by its
    class's name; set `request_tag` to the old name to keep them valid after a rename.
    """

    __slots__ = ()

    safe_to_repeat: ClassVar[bool] = False
    request_tag: ClassVar[str] = "Request"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "request_tag" not in cls.__dict__:
            cls.request_tag = cls.__name__

    def __iter__(self) -> Generator[Self, Any, T]:
        reply: T = yield self
        return reply

    def reply_type(self) -> Any:
        """The type that a reply must have. Override it where that depends on a field."""
        return _declared_reply(type(self))

    def is_safe(self) -> bool:
        """Whether doing this twice is harmless. Override it where that depends on a field."""
        return self.safe_to_repeat

    def as_reply(self, value: Any, /) -> Any:
        """The reply that `value` is short for, in a script or a what-if."""
        return value

    def reply_text(self, reply: T, /) -> str:
        """What observers get as one token when `reply` arrives without having been streamed."""
        return ""

    def _recorded_type(self) -> Any:
        """The type by which replies are checked and stored. Only an approval takes more than its `reply_type`."""
        return self.reply_type()

    def _in_edition_1(self) -> Self:
        """This request as a run of edition 1 would have built it. It may have been built outside the run."""
        return self


class Asks(Protocol[K_co, T]):
    """A request of kind `K_co`. `T` is invariant here, which ties a handler's reply to it."""

    def __iter__(self) -> Generator[K_co, Any, T]: ...
    def reply_text(self, reply: T, /) -> str: ...


class Work(Protocol[T_co, K_co]):
    """An effect or a bare request."""

    def __iter__(self) -> Generator[K_co, Any, T_co]: ...


def unrecorded(default: Any = None) -> Any:
    """A keyword field of a request that is neither checked, compared nor written to a journal."""
    return attrs.field(default=default, kw_only=True, eq=False, repr=False, metadata={"recorded": False})


def _declared_reply(kind: type) -> Any:
    for cls in kind.__mro__:
        for base in cls.__dict__.get("__orig_bases__", ()):
            origin = get_origin(base)
            if isinstance(origin, type) and issubclass(origin, Request):
                parent: type = origin
                inherited = _declared_reply(parent)
                if not isinstance(inherited, TypeVar):
                    return inherited
                return dict(zip(origin.__parameters__, get_args(base), strict=False))[inherited]  # type: ignore[attr-defined]
    return T
