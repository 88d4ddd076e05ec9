"""Remembering what is worked out for a type or for a growing sequence, without keeping either alive."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, wraps
from operator import is_
from typing import Any, TypeVar, cast, get_args

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_WORTH_REMEMBERING = 8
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


class Accumulated:
    """The base of frozen records that pile up in a sequence which is used again each time it grows, as messages do.

    What is worked out for such a sequence is noted on its last item. So no table keeps a conversation alive, or runs
    out of room when there are many. A note is no field, and is neither compared, copied nor stored.
    """

    __slots__ = ("_notes",)


def noted(item: Accumulated, purpose: Hashable, make: Callable[[], T]) -> T:
    """What `make()` gave the first time that it was asked for this `item` and `purpose`."""
    notes = _notes_on(item)
    made: T = notes[purpose] if purpose in notes else notes.setdefault(purpose, make())
    return made


def _notes_on(item: Accumulated) -> dict[Hashable, Any]:
    if (notes := getattr(item, "_notes", None)) is None:
        object.__setattr__(item, "_notes", notes := {})
    return notes


def remember(items: Sequence[Any], purpose: Hashable, result: Any) -> None:
    """Note that `result` holds for `items`, for the next `recall` of a sequence that begins with them."""
    if len(items) >= _WORTH_REMEMBERING and isinstance(last := items[-1], Accumulated):
        _notes_on(last)[purpose] = (tuple(items[:-1]), result)  # Holding `last` too would make a cycle.


def recall(items: Sequence[Any], purpose: Hashable, *, equal_will_do: bool = False) -> tuple[int, Any]:
    """How many of the first `items` have a result, and that result or None. The note is used up.

    They must be the very same items, since 1 equals True. If `equal_will_do`, that is checked much sooner.
    """
    for position in range(len(items) - 1, _WORTH_REMEMBERING - 2, -1):
        if isinstance(item := items[position], Accumulated) and (note := getattr(item, "_notes", {}).pop(purpose, 0)):
            earlier, result = note
            is_same = earlier == tuple(items[:position]) if equal_will_do else all(map(is_, earlier, items))
            return (position + 1, result) if is_same and len(earlier) == position else (0, None)
    return 0, None
