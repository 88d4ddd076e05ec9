"""What a state class allows: its fields and their reducers, and how a patch becomes the next state."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import chain, takewhile
from operator import is_
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar, get_origin

import attrs

from flowcore.core.errors import CodecError, FlowError, PatchError, did_you_mean
from flowcore.core.values.admission import admitter, can_change
from flowcore.core.values.codec import decode, writer
from flowcore.core.values.declared import PRIMITIVES, Field, fields_of, form_of, is_frozen
from flowcore.core.values.patch import Op, Patch, ops_of
from flowcore.core.values.readonly import ReadOnlyDict, ReadOnlyList
from flowcore.core.values.scalars import Mismatch, brief

T = TypeVar("T")


def append(old: T, new: T) -> T:
    """The reducer that adds a write's items to the end of a tuple or list."""
    return old + new  # type: ignore[operator, no-any-return]


def merge(old: T, new: T) -> T:
    """The reducer that lays a write's keys over a dict's, or adds its members to a set."""
    return old | new if isinstance(old, AbstractSet) else {**old, **new}  # type: ignore[operator, return-value, dict-item]


class Encoded(NamedTuple):
    """A mutable value as it was when it was recorded."""

    data: Any


class Slot:
    """A field of a state. `key` is its name in the constructor, and so in a patch."""

    def __init__(self, field: Field) -> None:
        self.name, self.key, self.type, self.required = field.name, field.alias, field.type, field.required
        self.form = form_of(field.type)
        self.plain = self.form.cls if self.form.kind == "scalar" and self.form.cls in PRIMITIVES else None
        is_tuple = self.form.kind == "sequence" and self.form.cls is tuple
        self.plain_items = {self.form.args[0]} if is_tuple and self.form.args[0] in PRIMITIVES else set()
        self.admit = admitter(field.type)
        self.write = writer(field.type)
        self.mutable = can_change(field.type)
        self.reducer = _reducer_of(field.type)
        self.kind: Literal["overwrite", "append", "merge", "custom"] = "custom" if self.reducer else "overwrite"
        if self.reducer is append and self.form.kind == "sequence":
            self.kind = "append"
        elif self.reducer is merge and self.form.kind == "mapping":
            self.kind = "merge"
        self.overwrites = self.reducer is None
        self.set: Callable[[Any, Any], Any]  # a state with another value here

    def fold(self, old: Any, values: list[Any]) -> Any:
        """`old` after each of `values` went through the reducer. The shipped ones take linear time over them all."""
        if self.kind == "append":
            if type(old) is tuple:
                return sum(values, old) if len(values) < 8 else old + tuple(chain.from_iterable(values))
            return ReadOnlyList(chain(old, *values))
        if self.kind == "merge":
            return ReadOnlyDict(chain(old.items(), *(value.items() for value in values)))
        for value in values:
            old = self.reducer(old, value)
        try:
            return self.admit(old, 0)
        except Mismatch as error:
            raise PatchError(f"The reducer of {self.key!r} gave a value that does not fit it: {error}.") from None

    def snapshot(self, value: Any) -> Any:
        """What to keep so that `data` can give `value` as it is now."""
        return Encoded(self.write(value)) if self.mutable else value

    def data(self, snapshot: Any) -> Any:
        return snapshot.data if self.mutable else self.write(snapshot)

    def read(self, data: Any) -> Any:
        try:
            return self.admit(decode(self.type, data), 0)
        except (CodecError, Mismatch) as error:
            raise CodecError(f"field {self.key!r}: {error}") from None


Change: TypeAlias = tuple[Slot, Any, bool, Any]
"""A checked write: the field, the admitted value, whether it overwrites, and the value's snapshot."""


class StateType:
    """All that is worked out once for a state class."""

    def __init__(self, cls: type) -> None:
        if not ((attrs.has(cls) or dataclasses.is_dataclass(cls)) and is_frozen(cls)):
            raise FlowError(
                f"A state must be an instance of a frozen attrs class or dataclass, and {cls.__name__} is not one. "
                "Declare its class with @attrs.frozen or @dataclass(frozen=True)."
            )
        self.cls, self.name = cls, cls.__name__
        self.slots = {field.alias: Slot(field) for field in fields_of(form_of(cls))}
        self.reducers = {key: slot.kind for key, slot in self.slots.items()}
        self.mutable = any(slot.mutable for slot in self.slots.values())
        self.custom = "custom" in self.reducers.values()
        self._alone = (cls,)
        self._admit = admitter(cls)
        # Generated, since one of them runs for every write, and `attrs.evolve` takes three times as long.
        self._evolve = self._constructor("new[{key!r}] if {key!r} in new else old.{name}")
        for slot in self.slots.values():
            slot.set = self._constructor("old.{name}", slot)

    def _constructor(self, value: str, given: Slot | None = None) -> Callable[[Any, Any], Any]:
        """`lambda old, new: cls(...)`, with `new` for the field that is `given`, and `value` for the others."""
        values = {k: "new" if slot is given else value.format(key=k, name=slot.name) for k, slot in self.slots.items()}
        parameters = inspect.signature(self.cls).parameters.values()
        leading = takewhile(lambda p: p.kind is p.POSITIONAL_OR_KEYWORD and p.name in self.slots, parameters)
        arguments = [values.pop(parameter.name) for parameter in leading]  # quicker to pass than keywords
        arguments += [f"{key}={text}" for key, text in values.items()]
        return eval(f"lambda old, new: cls({', '.join(arguments)})", {"cls": self.cls})  # type: ignore[no-any-return]

    def admit(self, state: Any) -> Any:
        try:
            return self._admit(state, 0)
        except Mismatch as error:
            raise CodecError(f"The {self.name} does not fit its declared types: {error}.") from None

    def check(self, patch: Patch[Any], who: str) -> tuple[list[Change], Sequence[Op]]:
        """A patch's writes, admitted, and its gotos and sends. `who` wrote it."""
        changes: list[Change] = []
        if not patch._parts and (patch._given == self._alone or not patch._given):
            for key, value in patch._fields.items():
                slot = self.slots.get(key)
                if slot is not None and (
                    type(value) is slot.plain
                    or (type(value) is tuple and value and slot.plain_items.issuperset(map(type, value)))
                ):
                    changes.append((slot, value, slot.overwrites, value))
                else:
                    changes.append(self._change(key, value, False, who))
            return changes, ()
        moves = []
        for op in ops_of(patch):
            if op.verb in ("write", "replace"):
                changes.append(self._change(op.name, op.value, op.verb == "replace", who))
            elif op.verb != "for":
                moves.append(op)
            elif not isinstance(cls := get_origin(op.value) or op.value, type):
                raise PatchError(f"{who} gave Patch {brief(cls)}. Write Patch({self.name}, field=value).")
            elif not issubclass(self.cls, cls):
                raise PatchError(f"{who} gave a patch for {cls.__name__}, but the state is a {self.name}.")
        return changes, moves

    def _change(self, key: str, value: Any, replace: bool, who: str) -> Change:
        slot = self.slots.get(key)
        if slot is None:
            raise PatchError(f"{who} wrote {key!r}, which {self.name} does not have. {did_you_mean(key, self.slots)}")
        try:
            value = slot.admit(value, 0)
        except Mismatch as error:
            one = slot.kind == "append" and not error.path and "yield from" not in error.problem
            hint = f" To append one item, write {key}=(item,)." if one else ""
            raise PatchError(f"{who} wrote a bad value to {self.name}.{key}: {error}.{hint}") from None
        return slot, value, replace or slot.overwrites, slot.snapshot(value) if slot.mutable else value

    def apply(self, state: Any, changes: Sequence[Change]) -> Any:
        """The state after `changes`, in their order."""
        if len(changes) == 1:
            slot, value, overwrites, _ = changes[0]
            return slot.set(state, value if overwrites else slot.fold(getattr(state, slot.name), [value]))
        new: dict[str, Any] = {}
        reduced: dict[Slot, list[Any]] = {}
        for slot, value, overwrites, _ in changes:
            if overwrites:
                new[slot.key] = value
                if reduced:
                    reduced.pop(slot, None)
            elif slot in reduced:
                reduced[slot].append(value)
            else:
                reduced[slot] = [value]
        if reduced:
            for slot, values in reduced.items():
                new[slot.key] = slot.fold(new[slot.key] if slot.key in new else getattr(state, slot.name), values)
        return self._evolve(state, new) if new else state

    def build(self, changes: Sequence[Change], who: str) -> Any:
        """A first state. The first write to each field takes the place of its default."""
        first = {change[0].key: change for change in reversed(changes)}
        if missing := [key for key, slot in self.slots.items() if slot.required and key not in first]:
            raise PatchError(f"{who} gives no {missing[0]!r}, which a new {self.name} needs.")
        state = self.admit(self.cls(**{key: change[1] for key, change in first.items()}))
        return self.apply(state, [change for change in changes if change is not first[change[0].key]])

    def slot(self, key: str) -> Slot:
        """The field that a recording names."""
        if key not in self.slots:
            raise CodecError(f"{self.name} no longer has the field {key!r}")
        return self.slots[key]

    def encode(self, state: Any, like: tuple[Any, Mapping[str, Any]] | None = None) -> dict[str, Any]:
        """`state` as JSON data. `like` is an earlier state and its data, which spare the work for what they share."""
        data = {}
        for key, slot in self.slots.items():
            value = getattr(state, slot.name)
            if like and key in like[1] and not slot.mutable:
                old = getattr(like[0], slot.name)
                if value is old:
                    data[key] = like[1][key]
                    continue
                if slot.form.kind == "sequence" and len(value) >= len(old) and all(map(is_, old, value)):
                    data[key] = like[1][key] + slot.write(value[len(old) :])
                    continue
            data[key] = slot.write(value)
        return data

    def decode(self, data: Mapping[str, Any]) -> Any:
        values = {key: self.slot(key).read(part) for key, part in data.items()}
        if missing := [key for key, slot in self.slots.items() if slot.required and key not in values]:
            raise CodecError(f"{self.name} now needs the field {missing[0]!r}; give it a default")
        return self.admit(self.cls(**values))


_types: dict[type, StateType] = {}


def state_type(cls: type) -> StateType:
    return _types.get(cls) or _types.setdefault(cls, StateType(cls))


def state_classes() -> list[type]:
    """Every class that has been a state in this process, newest first."""
    return list(reversed(_types))


def _reducer_of(tp: Any) -> Any:
    if type(tp).__name__ == "TypeAliasType":
        return _reducer_of(tp.__value__)
    notes = tp.__metadata__ if get_origin(tp) is Annotated else ()
    return next((note for note in reversed(notes) if callable(note) and not isinstance(note, type)), None)
