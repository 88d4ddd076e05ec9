"""A patch: the writes that a node wants made, and where in a graph to go next."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, overload

import attrs
from typing_extensions import TypeVar

from flowcore.core.errors import PatchError
from flowcore.core.values.scalars import brief

P = ParamSpec("P")
S = TypeVar("S", default=Any)


class Op(NamedTuple):
    """One thing that a patch does. A send's `value` is its private patches; a `"for"` names the state's class."""

    verb: Literal["write", "replace", "goto", "send", "for"]
    name: str
    value: Any = None


class Patch(Generic[S]):
    """A list of writes. `Patch(QA, answer="...")` is checked by type checkers too, `Patch(answer="...")` when written.

    Patches never change: `+` and the methods give new ones, in constant time.
    """

    __slots__ = ("_fields", "_given", "_parts")
    _given: tuple[Any, ...]
    _fields: dict[str, Any]
    _parts: "tuple[Patch[Any] | Op, ...]"

    @overload
    def __init__(self, /, **fields: object) -> None: ...
    @overload
    def __init__(self, state: Callable[P, S], /, *args: P.args, **fields: P.kwargs) -> None: ...
    def __init__(self, /, *state: Any, **fields: Any) -> None:
        self._given, self._fields, self._parts = state, fields, ()

    def __add__(self, other: "Patch[S]") -> "Patch[S]":
        return patch_of(self, other) if isinstance(other, Patch) else NotImplemented

    def replace(self, /, **fields: object) -> "Patch[S]":
        """Also set `fields`, past their reducers."""
        return patch_of(self, *(Op("replace", name, value) for name, value in fields.items()))

    def goto(self, name: str, /, *more: str) -> "Patch[S]":
        """In a graph, go to these nodes, in place of this node's edges."""
        return patch_of(self, *(Op("goto", target) for target in (name, *more)))

    def send(self, name: str, /, *private: "Patch[S]") -> "Patch[S]":
        """In a graph, run one copy of the node `name` for each `private` patch, which only that copy sees.

        With no patches, no copy runs, but what follows `name` does.
        """
        for patch in private:
            if not isinstance(patch, Patch):
                raise PatchError(
                    f"send takes a Patch for each copy, as in .send({name!r}, Patch(x=1)), not {brief(patch)}."
                )
        return patch_of(self, Op("send", name, private))

    def __getitem__(self, field: str) -> Any:
        """The last value written to `field`."""
        return self._written()[field]

    def __contains__(self, field: object) -> bool:
        return field in self._written()

    def __eq__(self, other: object) -> bool:
        return self._meaning() == other._meaning() if isinstance(other, Patch) else NotImplemented

    __hash__ = None  # type: ignore[assignment]
    __iter__ = None

    def __repr__(self) -> str:
        shown = {
            "write": " + Patch({0}={1!r})",
            "replace": ".replace({0}={1!r})",
            "goto": ".goto({0!r})",
            "send": ".send({0!r}, *{1!r})",
        }
        ops = [op for op in ops_of(self) if op.verb != "for"]
        first: dict[str, Any] = {}
        while len(first) < len(ops) and (op := ops[len(first)]).verb == "write" and op.name not in first:
            first[op.name] = op.value
        rest = "".join(shown[op.verb].format(op.name, op.value) for op in ops[len(first) :])
        return f"Patch({', '.join(f'{name}={value!r}' for name, value in first.items())}){rest}"

    def _written(self) -> dict[str, Any]:
        return {op.name: op.value for op in ops_of(self) if op.verb in ("write", "replace")}

    def _meaning(self) -> list[Op]:
        """Writes to different fields commute."""
        return sorted((op for op in ops_of(self) if op.verb != "for"), key=lambda op: op.name)


def patch_of(*parts: Patch[Any] | Op) -> Patch[Any]:
    """The patch that does each of `parts` in turn."""
    patch: Patch[Any] = Patch()
    patch._parts = parts
    return patch


def ops_of(patch: Patch[Any]) -> list[Op]:
    """All that `patch` does, in order."""
    ops: list[Op] = []
    todo: list[Patch[Any] | Op] = [patch]
    while todo:
        part = todo.pop()
        if isinstance(part, Op):
            ops.append(part)
        else:
            ops += [Op("for", "", given) for given in part._given]
            ops += [Op("write", name, value) for name, value in part._fields.items()]
            todo += reversed(part._parts)
    return ops


def required() -> Any:
    """A mandatory field of an attrs or pydantic state, which a typed `Patch` may still leave out."""
    return attrs.field(kw_only=True)
