"""What a state class allows: its fields and their reducers, and how a patch becomes the next state."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import chain
from operator import attrgetter, is_
from typing import Annotated, Any, Literal, TypeVar, get_origin

import attrs

from flowcore.core.errors import CodecError, FlowError, PatchError, did_you_mean
from flowcore.core.values.admission import admitter, can_change
from flowcore.core.values.codec import decode, writer
from flowcore.core.values.declared import PRIMITIVES, Field, fields_of, form_of, is_frozen
from flowcore.core.values.patch import Op, Patch, ops_of, patch_of
from flowcore.core.values.readonly import ReadOnlyDict, ReadOnlyList
from flowcore.core.values.scalars import Mismatch, brief

T = TypeVar("T")


def append(old: T, new: T) -> T:
    """The reducer that adds a write's items to the end of a tuple or list."""
    return old + new  # type: ignore[operator, no-any-return]


def merge(old: T, new: T) -> T:
    """The reducer that lays a write's keys over a dict's, or adds its members to a set."""
    return old | new if isinstance(old, AbstractSet) else {**old, **new}  # type: ignore[operator, return-value, dict-item]


class Slot:
    """A field of a state. `key` is its name in the constructor, and so in a patch."""

    def __init__(self, field: Field, index: int) -> None:
        self.name, self.key, self.type, self.required = field.name, field.alias, field.type, field.required
        self.index, self.form = index, form_of(field.type)
        self.primitive = self.form.cls if self.form.cls in PRIMITIVES else None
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

    def fold(self, old: Any, values: list[Any]) -> Any:
        """`old` after each of `values` went through the reducer. The shipped ones take linear time over them all."""
        if self.kind == "append":
            added = values[0] if len(values) == 1 else self.form.cls(chain.from_iterable(values))
            return old + added if self.form.cls is tuple else ReadOnlyList(old + added)
        if self.kind == "merge":
            return ReadOnlyDict(chain(old.items(), *(value.items() for value in values)))
        for value in values:
            old = self.reducer(old, value)
        try:
            return self.admit(old, 0)
        except Mismatch as error:
            raise PatchError(f"The reducer of {self.key!r} gave a value that does not fit it: {error}.") from None

    def snapshot(self, value: Any) -> Any:
        """What to keep so that `data` can give `value` as it is now. A value that may change is encoded at once."""
        return self.write(value) if self.mutable else value

    def data(self, snapshot: Any) -> Any:
        return snapshot if self.mutable else self.write(snapshot)

    def read(self, data: Any) -> Any:
        try:
            return self.admit(decode(self.type, data), 0)
        except (CodecError, Mismatch) as error:
            raise CodecError(f"field {self.key!r}: {error}") from None


@attrs.define(eq=False, weakref_slot=False)
class Change:
    """A write that has been checked. If it `overwrites`, the field's reducer is left out."""

    slot: Slot
    value: Any
    overwrites: bool
    snapshot: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.slot, self.value, self.overwrites, self.snapshot))


class StateType:
    """All that is worked out once for a state class."""

    def __init__(self, cls: type) -> None:
        if not ((attrs.has(cls) or dataclasses.is_dataclass(cls)) and is_frozen(cls)):
            raise FlowError(
                f"A state must be an instance of a frozen attrs class or dataclass, and {cls.__name__} is not one. "
                "Declare its class with @attrs.frozen or @dataclass(frozen=True)."
            )
        self.cls, self.name = cls, cls.__name__
        self.slots = {field.alias: Slot(field, index) for index, field in enumerate(fields_of(form_of(cls)))}
        self.reducers = {key: slot.kind for key, slot in self.slots.items()}
        self.mutable = any(slot.mutable for slot in self.slots.values())
        self.custom = "custom" in self.reducers.values()
        self._admit, self._own_class = admitter(cls), (cls,)
        names = [slot.name for slot in self.slots.values()]
        self._getter, self._several = attrgetter(*names or ["__class__"]), len(names) > 1
        self._construct = _constructor(cls, list(self.slots))

    def admit(self, state: Any) -> Any:
        try:
            return self._admit(state, 0)
        except Mismatch as error:
            raise CodecError(f"The {self.name} does not fit its declared types: {error}.") from None

    def check(self, patch: Patch[Any], who: str) -> tuple[list[Change], Sequence[Op]]:
        """A patch's writes, admitted, and its gotos and sends. `who` wrote it."""
        if patch._given != self._own_class:
            for given in patch._given:
                self._check_class(given, who)
        changes = []
        for key, value in patch._fields.items():
            slot = self.slots.get(key)
            if slot is not None and type(value) is slot.primitive:  # There is nothing to check or to freeze.
                changes.append(Change(slot, value, slot.overwrites, value))
            else:
                changes.append(self._change(key, value, False, who))
        if not patch._parts:
            return changes, ()
        moves = []
        for op in ops_of(patch_of(*patch._parts)):
            if op.verb in ("write", "replace"):
                changes.append(self._change(op.name, op.value, op.verb == "replace", who))
            elif op.verb == "for":
                self._check_class(op.value, who)
            else:
                moves.append(op)
        return changes, moves

    def _check_class(self, given: Any, who: str) -> None:
        if not isinstance(cls := get_origin(given) or given, type):
            raise PatchError(f"{who} gave Patch {brief(cls)}. Write Patch({self.name}, field=value).")
        if not issubclass(self.cls, cls):
            raise PatchError(f"{who} gave a patch for {cls.__name__}, but the state is a {self.name}.")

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
        return Change(slot, value, replace or slot.overwrites, slot.snapshot(value) if slot.mutable else value)

    def apply(self, state: Any, changes: Sequence[Change]) -> Any:
        """The state after `changes`, in their order."""
        if not changes:
            return state
        values = [*self._getter(state)] if self._several else [self._getter(state)]
        to_reduce: dict[Slot, list[Any]] = {}
        for change in changes:
            if change.overwrites:
                values[change.slot.index] = change.value
                if to_reduce:
                    to_reduce.pop(change.slot, None)
            else:
                to_reduce.setdefault(change.slot, []).append(change.value)
        if to_reduce:
            for slot, written in to_reduce.items():
                values[slot.index] = slot.fold(values[slot.index], written)
        return self._construct(*values)

    def build(self, changes: Sequence[Change], who: str) -> Any:
        """A first state. The first write to each field takes the place of its default."""
        first = {change.slot.key: change for change in reversed(changes)}
        if missing := [key for key, slot in self.slots.items() if slot.required and key not in first]:
            raise PatchError(f"{who} gives no {missing[0]!r}, which a new {self.name} needs.")
        state = self.admit(self.cls(**{key: change.value for key, change in first.items()}))
        return self.apply(state, [change for change in changes if change is not first[change.slot.key]])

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


def _constructor(cls: type, keys: list[str]) -> Callable[..., Any]:
    """`cls`, as a function of its fields' values in their order."""
    if [p.name for p in inspect.signature(cls).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD] == keys:
        return cls
    return lambda *values: cls(**dict(zip(keys, values, strict=False)))


def _reducer_of(tp: Any) -> Any:
    if type(tp).__name__ == "TypeAliasType":
        return _reducer_of(tp.__value__)
    notes = tp.__metadata__ if get_origin(tp) is Annotated else ()
    return next((note for note in reversed(notes) if callable(note) and not isinstance(note, type)), None)
