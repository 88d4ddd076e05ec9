"""Remembering what is worked out for a type, without keeping its class alive."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, wraps
from typing import Any, TypeVar, cast, get_args

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MEMO = "__flowcore_memo__"
_MARKS = ("__attrs_attrs__", "__dataclass_fields__", "__pydantic_fields__", "_fields", "__members__", "__total__")
_BUILT_IN: dict[type, dict[Any, Any]] = {cls: {} for cls in (str, int, float, bool, type(None), list, tuple, dict)}


def per_type(make: F) -> F:
    """Cache `make(tp, ...)`.

    What is made refers to its class, so even a weak table would keep that class for ever. A record, model or enum
    therefore holds its own results, and they are collected with it. Of other types, only the latest are remembered.
    """

    @lru_cache(256)
    def recent(tp: Any, order: Any, *options: Any) -> Any:
        return make(tp, *options)

    @wraps(make)
    def get(tp: Any, *options: Any) -> Any:
        memo = tp.__dict__.get(_MEMO) or _memo_for(tp) if isinstance(tp, type) else None
        if memo is not None:
            key = (make, tp, options)
            return memo[key] if key in memo else memo.setdefault(key, make(tp, *options))
        try:
            hash(tp)
        except TypeError:  # The type is annotated with something unhashable.
            return make(tp, *options)
        return recent(tp, _in_order(tp), *options)

    return cast(F, get)


def _memo_for(cls: type) -> dict[Any, Any] | None:
    if cls in _BUILT_IN:
        return _BUILT_IN[cls]
    if _MEMO not in vars(cls) and any(hasattr(cls, mark) for mark in _MARKS):
        with suppress(TypeError):  # A class that is written in C takes no attribute.
            type.__setattr__(cls, _MEMO, _Memo())
    return vars(cls).get(_MEMO)


def _in_order(tp: Any) -> Any:
    """Unions are equal in any order, but what is made of them is not."""
    parts = tp if isinstance(tp, list) else get_args(tp)
    return tuple(map(_in_order, parts)) if parts or isinstance(tp, list) else tp


def late(make: Callable[[], T]) -> Callable[[], T]:
    """Put off making the hooks of a class's fields until their first use, since a class may contain itself."""
    return cache(make)


class _Memo(dict[Any, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value, as cloudpickle does, leaves these behind."""
        return dict, ()
