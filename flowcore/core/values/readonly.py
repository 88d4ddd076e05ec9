"""Lists, dicts and sets that refuse to change. They compare, print and serialise as the plain ones do."""

from typing import Any, NoReturn


def _refuse(self: object, *_: object, **__: object) -> NoReturn:
    kind = type(self).__mro__[1].__name__
    raise TypeError(
        f"this {kind} is read-only, because other nodes and the recording share it. "
        f"Change a copy, {kind}(...), and return that in a Patch."
    )


class ReadOnlyList(list[Any]):
    __slots__ = ()
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    __slots__ = ()
    pop = popitem = clear = update = setdefault = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlySet(set[Any]):
    __slots__ = ()
    add = discard = remove = pop = clear = update = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__ = __iand__ = __isub__ = __ixor__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (set(self),)

    def __repr__(self) -> str:
        return repr(set(self))


READ_ONLY: dict[type, Any] = {list: ReadOnlyList, dict: ReadOnlyDict, set: ReadOnlySet}
_PLAIN = {read_only: cls for cls, read_only in READ_ONLY.items()}


def class_of(value: object) -> type:
    """The class of `value`, for which a read-only container counts as the plain one."""
    return _PLAIN.get(type(value), type(value))


def freeze(value: Any) -> Any:
    """`value`, which nothing else refers to, with its lists, dicts and sets made read-only, inside models too."""
    cls = type(value)
    if cls is dict:
        return ReadOnlyDict({key: freeze(item) for key, item in value.items()})
    if cls in (list, tuple, set):
        return READ_ONLY.get(cls, cls)(map(freeze, value))
    if hasattr(cls, "__pydantic_fields_set__"):
        vars(value).update({name: freeze(part) for name, part in vars(value).items()})
    return value
