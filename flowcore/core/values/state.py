"""What a state class allows: its fields and their reducers, and how a patch becomes the next state."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from typing import Annotated, Any, Literal, TypeVar, get_origin
from weakref import WeakValueDictionary

import attrs
from typing_extensions import is_typeddict

from flowcore.core.errors import CodecError, FlowError, PatchError, did_you_mean
from flowcore.core.values import models
from flowcore.core.values.admission import admitter, can_change
from flowcore.core.values.caching import per_type
from flowcore.core.values.codec import writer
from flowcore.core.values.declared import (
    MISSING,
    PRIMITIVES,
    Field,
    Form,
    fields_of,
    form_of,
    former_fields,
    is_alias,
    is_frozen,
    name_of,
)
from flowcore.core.values.patch import Op, Patch, ops_of, patch_of
from flowcore.core.values.reading import decode, how_to_declare, if_it_is_gone, stored_now
from flowcore.core.values.readonly import ReadOnlyDict, ReadOnlyList, freeze
from flowcore.core.values.records import (
    FIELDS_SET,
    alike,
    attributes,
    constructed,
    copies,
    has_post_init,
    holds_more_than_fields,
    restore,
    runs_code,
    unlike,
)
from flowcore.core.values.scalars import Mismatch, brief
from flowcore.core.values.tags import ATTRIBUTES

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


class StateType:
    """All that is worked out once for a state class."""

    _aliases: Mapping[str, Slot] = {}
    validates = False  # Whether a write must be applied, which may refuse it, before it is recorded.

    def __init__(self, cls: Any) -> None:
        self.cls, self.name = cls, cls.__name__
        self.slots = {field.alias: Slot(field, index) for index, field in enumerate(self._fields())}
        self.reducers = {key: slot.kind for key, slot in self.slots.items()}
        self.former = former_fields(cls)
        self.mutable = any(slot.mutable for slot in self.slots.values())
        self.custom = "custom" in self.reducers.values()
        self._admit, self._own_class = admitter(cls), (cls,)
        self._holds_more = holds_more_than_fields(form_of(cls))
        self._outside = {field.alias: field for field in fields_of(form_of(cls), init=False)}
        self._only_stores = not (self._outside or runs_code(cls))
        names = [slot.name for slot in self.slots.values()]
        self._getter, self._several = attrgetter(*names or ["__class__"]), len(names) > 1
        self._construct = _constructor(cls, list(self.slots))

    def _fields(self) -> list[Field]:
        """Its constructor's fields, and those outside it that nothing derives from them, such as a random id."""
        form = form_of(self.cls)
        own = [f for f in fields_of(form, init=False) if f.factory or f.default is not MISSING]
        kept = [f for f in own if f.recorded and form_of(f.type).kind in ("scalar", "literal", "enum")]
        return [*fields_of(form), *(() if has_post_init(self.cls) else kept)]

    def admit(self, state: Any) -> Any:
        try:
            admitted = self._admit(state, 0)
        except Mismatch as error:
            raise CodecError(f"The {self.name} does not fit its declared types: {error}.") from None
        if self._only_stores and self._holds_more(state):
            self._only_stores = False
        return admitted

    def _values(self, state: Any) -> dict[str, Any]:
        return {key: getattr(state, slot.name) for key, slot in self.slots.items()}

    def _new(self, fields: Mapping[str, Any], converted: Collection[str] = ()) -> Any:
        """The state that the class makes of these fields. Those that are `converted` skip their converters."""
        state = constructed(self.cls, {k: v for k, v in fields.items() if k not in self._outside}, converted)
        for key in fields.keys() & self._outside.keys():
            object.__setattr__(state, self.slots[key].name, fields[key])
        return state

    def _held(self, state: Any) -> dict[str, Any]:
        ignored = {FIELDS_SET, *(field.name for field in self._outside.values() if not field.compared)}
        return {name: part for name, part in attributes(state).items() if name not in ignored}

    def _is_stable(self, state: Any) -> bool:
        """Whether the class makes the same state again of its fields."""
        try:
            return not unlike(self._held(state), self._held(self._new(self._values(state))))
        except Exception:
            return False

    def _restored(self, fields: Mapping[str, Any]) -> Any:
        """The state that had these fields. They may be writes as they were given, which are yet to be converted."""
        with suppress(Exception):
            if self._is_stable(made := self._new(fields)):
                return made
        try:
            return restore(form_of(self.cls), {self.slots[key].name: value for key, value in fields.items()})
        except Mismatch as error:
            raise CodecError(str(error)) from None

    def _next(self, state: Any, fields: Mapping[str, Any], changes: Sequence[Change]) -> Any:
        """The class's own code runs on a write, but what it did to the rest of the state is not done twice."""
        if self._is_stable(state):
            return self._new(fields)
        names = {slot.name: key for key, slot in self.slots.items()}
        written = {change.slot.name for change in changes}
        untouched = [key for name, key in names.items() if name not in written]
        old, unwritten = self._held(state), partial(self._new, self._values(state), self.slots)
        try:
            idle = self._held(unwritten())
        except Exception as error:
            raise self._not_made_again(f"fails: {error}") from None
        made = self._new(fields, untouched)
        new, idle_again = self._held(made), self._held(unwritten())
        drifting = unlike(old, idle)
        by_chance, by_write = unlike(idle, idle_again), unlike(idle, new)
        kept = {name for name in drifting & old.keys() - written if name in by_chance or name not in by_write}
        if derived := drifting - by_chance - names.keys():
            twice = {names[name]: new[name] for name in kept & names.keys()}
            spoilt = derived & unlike(new, self._held(self._new({**fields, **twice}, untouched)))
            if spoilt & by_write:
                raise self._not_made_again(f"spoils {min(spoilt & by_write)!r}")
            kept -= (derived - spoilt) & new.keys() if drifting & written else set()
        for name in kept:
            object.__setattr__(made, name, old[name])
        return self.admit(made)

    def _not_made_again(self, problem: str) -> CodecError:
        return CodecError(
            f"A state is made again from its fields at each write and resume, and for this {self.name} that {problem}. "
            "Keep all that it holds in plain fields, and convert a value before you write it, or in a class of its own."
        )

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
        slot = self.slots.get(key) or self._aliases.get(key)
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
        if self._only_stores:
            return self._construct(*values)
        return self._next(state, dict(zip(self.slots, values, strict=True)), changes)

    def build(self, changes: Sequence[Change], who: str) -> Any:
        """A first state. The first write to each field takes the place of its default."""
        first = {change.slot.key: change for change in reversed(changes)}
        if missing := [key for key, slot in self.slots.items() if slot.required and key not in first]:
            raise PatchError(f"{who} gives no {missing[0]!r}, which a new {self.name} needs.")
        state = self.admit(self._new({key: change.value for key, change in first.items()}))
        return self.apply(state, [change for change in changes if change is not first[change.slot.key]])

    def slot(self, key: str, stored: Collection[str] = ()) -> Slot:
        """The field that a recording names, among the others that it has `stored`."""
        if key not in self.slots:
            advice = if_it_is_gone(self.cls, key, (new for new in self.slots if new not in stored))
            raise CodecError(f"{self.name} no longer has the field {key!r}{advice}")
        return self.slots[key]

    def stored_now(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        """Stored fields under their present names, converted, and without those that the class has dropped."""
        if not self.former:
            return data
        return stored_now(self.cls, {key: slot.type for key, slot in self.slots.items()}, data)

    def read(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """The values of stored fields, by their present names."""
        data, values = self.stored_now(data), {}
        for key in filter(ATTRIBUTES.__ne__, data):
            slot = self.slot(key, data)
            try:
                values[key] = slot.read(data[key])
            except CodecError as error:
                if "__former__" in str(error):
                    raise
                line = how_to_declare(self.cls, key, "lambda old: ...")
                raise CodecError(f"{error}. To convert what is stored, {line}") from None
        return values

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
        if not (self._only_stores or self._is_stable(state)):
            data[ATTRIBUTES] = writer(self.cls)(state).get(ATTRIBUTES, [])
        return data

    def decode(self, data: Mapping[str, Any]) -> Any:
        values = self.read(data := self.stored_now(data))
        if missing := [key for key, slot in self.slots.items() if slot.required and key not in values]:
            raise CodecError(f"{self.name} now needs the field {missing[0]!r}; give it a default")
        if ATTRIBUTES in data:  # It is not stable, so it is read as a record inside a state is.
            named = {self.slots[key].name: data[key] for key in values if key not in self._outside}
            return self.admit(decode(self.cls, named | {ATTRIBUTES: data[ATTRIBUTES]}))
        return self.admit(self._restored(values))


class _ModelType(StateType):
    """A pydantic model as the state. A write is validated as an assignment is: other fields are left alone."""

    validates = True

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        self._only_stores = False
        self._aliases = {field.alias: self.slots[field.name] for field in fields_of(form_of(cls))}

    def _fields(self) -> list[Field]:
        return [attrs.evolve(field, alias=field.name) for field in fields_of(form_of(self.cls))]

    def admit(self, state: Any) -> Any:
        fields = {}
        for key, slot in self.slots.items():
            if slot.required and key not in state.model_fields_set:
                raise CodecError(f"This {self.name} has no {key!r}, which is required. Give it one.")
            try:
                fields[key] = slot.admit(getattr(state, key), 0)
            except Mismatch as error:
                raise CodecError(
                    f"The {self.name} does not fit its declared types: {error.under(f'.{key}')}."
                ) from None
        if names := unlike(self._held(state), self._held(self._restored(self._values(state)))):
            raise self._not_made_again(f"changes {min(names)!r}")
        for key, value in fields.items():
            self._check_shown(state, key, value)
        return self._restored(fields)

    def _is_stable(self, state: Any) -> bool:
        """Any other was refused."""
        return True

    def _check_shown(self, state: Any, key: str, value: Any) -> None:
        """A state's fields are stored one by one, so one that its dump hides is refused here."""
        if models.is_masked(self.cls, state, key, value):
            try:
                self._admit(state, 0)
            except Mismatch as error:
                raise CodecError(f"{error}.") from None

    def _new(self, fields: Mapping[str, Any], converted: Collection[str] = ()) -> Any:
        try:
            return self.cls.model_validate(dict(fields), by_alias=False, by_name=True)
        except ValueError as error:
            raise PatchError(f"{self.name} refused its first values: {models.mismatch_of(error)}.") from None

    def _restored(self, fields: Mapping[str, Any]) -> Any:
        state = None
        if self._outside:  # A validator may be what sets the private attributes.
            with suppress(Exception):
                state = self._new(copies(fields))
        state = self.cls.model_construct(**fields) if state is None else state
        vars(state).update(fields)
        return freeze(state)

    def _next(self, state: Any, fields: Mapping[str, Any], changes: Sequence[Change]) -> Any:
        for change in changes:
            alone = self.cls.model_construct(**{**fields, change.slot.key: change.value})
            self._check_shown(alone, change.slot.key, change.value)
        draft = self.cls.model_construct(**fields)
        for key in sorted({change.slot.key for change in changes}, key=lambda key: self.slots[key].index):
            try:
                self.cls.__pydantic_validator__.validate_assignment(draft, key, fields[key])
            except ValueError as error:
                raise PatchError(f"{self.name} refused the write to {key!r}: {models.mismatch_of(error)}.") from None
        made = {key: getattr(draft, key) for key in self.slots}
        try:
            made |= {key: self.slots[key].admit(new, 0) for key, new in made.items() if not alike(new, fields[key])}
        except Mismatch as error:
            raise PatchError(f"A validator of {self.name} gave a value that does not fit: {error}.") from None
        return self._restored(made)


_classes: WeakValueDictionary[int, type] = WeakValueDictionary()


@per_type
def state_type(cls: type) -> StateType:
    form = form_of(cls)
    if form.kind not in ("record", "model") or issubclass(cls, tuple) or not is_frozen(cls):
        raise FlowError(
            f"A state must be an instance of a frozen attrs class or dataclass, or of a frozen pydantic model, "
            f"and {cls.__name__} is not one. {_how_to_convert(cls)}"
        )
    made = _ModelType(cls) if form.kind == "model" else StateType(cls)
    _classes[id(cls)] = cls
    return made


def can_be_state(form: Form) -> bool:
    """Whether a node that is annotated with this type names its state's class."""
    return form.kind == "record" or (form.kind == "model" and is_frozen(form.cls))


def state_classes() -> list[type]:
    """Every class that has been a state in this process and is still there, newest first."""
    return list(_classes.values())[::-1]


def _how_to_convert(cls: Any) -> str:
    if form_of(cls).kind == "model":
        return f"Add this line to the class {cls.__name__}:\n\n    model_config = pydantic.ConfigDict(frozen=True)"
    if not (is_typeddict(cls) or cls is dict):
        return "Declare its class with @attrs.frozen or @dataclass(frozen=True)."
    name = "State" if cls is dict else cls.__name__
    fields = [] if cls is dict else [f"{f.name}: {_spelling(f.type)}" for f in fields_of(form_of(cls))]
    lines = ["@attrs.frozen(kw_only=True)", f"class {name}:", *(f"    {line}" for line in fields or ["field: str"])]
    return (
        "Declare the same fields in a class:\n\n    " + "\n    ".join(lines) + f"\n\nThen start from {name}(**values), "
        f"read state.field for state['field'], and return Patch({name}, field=value)."
    )


def _spelling(tp: Any) -> str:
    reducer = _reducer_of(tp)
    return f"Annotated[{name_of(tp)}, {getattr(reducer, '__name__', 'reducer')}]" if reducer else name_of(tp)


def _constructor(cls: type, keys: list[str]) -> Callable[..., Any]:
    """`cls`, as a function of its fields' values in their order."""
    if [p.name for p in inspect.signature(cls).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD] == keys:
        return cls
    return lambda *values: cls(**dict(zip(keys, values, strict=False)))


def _reducer_of(tp: Any) -> Any:
    if is_alias(tp):
        return _reducer_of(tp.__value__)
    notes = tp.__metadata__ if get_origin(tp) is Annotated else ()
    return next((note for note in reversed(notes) if callable(note) and not isinstance(note, type)), None)
