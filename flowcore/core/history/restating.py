"""Storing a run's values again, once a changed state class reads them differently.

A field that a class has gained may have a factory, which each reading would call again. And a recording is read
without its classes, as for a thread's last state, so its earlier writes must have the names that its later ones have.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from flowcore.core.editions import EDITION
from flowcore.core.errors import divergence
from flowcore.core.flow import writes_now
from flowcore.core.history.recall import TO_SUPERSEDE
from flowcore.core.machine import Visit, VisitDraft, Write
from flowcore.core.values import MISSING, Field, StateType, fields_of, form_of, per_type, same_data


def restated_state(schema: StateType, stored: Mapping[str, Any], reducers: Any, state: Any) -> Visit | None:
    """The input of a run or a subflow, which was read as `state`, unless what is `stored` of it will still do."""
    fields = dict(schema.stored_now(stored))
    made = _made_by_factory(schema.cls)
    for key, slot in schema.slots.items() if _has_factory(schema.cls) else ():
        if _has_factory(slot.type) if key in fields else slot.name in made:
            fields[key] = slot.write(getattr(state, slot.name))
    are_same = all(_reduces(reducers, key) == _reduces(schema.reducers, key) for key in schema.reducers)
    if are_same and (fields == stored or same_data(stored, fields, EDITION)):
        return None
    writes = tuple(Write(key, data, _reduces(schema.reducers, key)) for key, data in fields.items())
    return Visit("", "", writes=writes, reducers=schema.reducers)


def restated_visit(schema: StateType, was: Visit, draft: VisitDraft) -> Visit | None:
    """A visit that has been written again as `draft`, unless what it `was` will still do."""
    values = was.values or {}
    is_changed = tuple(writes_now(schema, was.writes)) != was.writes or schema.stored_now(values) != values
    if not (is_changed or any(_has_factory(change.slot.type) for change in draft.changes)):
        return None
    now = draft.entry()
    if not is_changed and same_data(_values(was.writes), _values(now.writes), EDITION):
        return None
    return Visit("", "", writes=now.writes, values=now.values)


def with_old_meaning(
    schema: StateType, stored: Mapping[str, Any], reducers: Any, visits: Callable[[], list[Visit]]
) -> Iterator[Visit]:
    """Those `visits` of one state that overwrote a field which has a reducer now. They must still overwrite it.

    Writes that a reducer combined cannot be kept once it is gone, so that is refused.
    """
    flipped = [key for key in reducers if _has_flipped(schema, reducers, key)]
    found, overwritten = visits() if flipped else [], set()
    for key in flipped:
        writes = [(visit, write) for visit in found for write in visit.writes if write.field == key]
        is_all = len(writes) == 1 and not stored.get(key)  # One write to an empty field means the same either way.
        for visit in () if is_all else (visit for visit, write in writes if not write.replace):
            if _reduces(reducers, key):
                raise divergence(
                    visit.address,
                    f"this added to the field {key!r}, which has lost its reducer, so what the field held before would "
                    f"be lost. Keep the reducer until this run has ended. {TO_SUPERSEDE}",
                )
            overwritten.add(key)
    for visit in found:
        writes_then = tuple(attrs.evolve(one, replace=one.replace or one.field in overwritten) for one in visit.writes)
        if writes_then != visit.writes:
            yield attrs.evolve(visit, writes=writes_then)


def _reduces(reducers: Mapping[str, str], key: str) -> bool:
    return reducers.get(key, "overwrite") != "overwrite"


def _has_flipped(schema: StateType, reducers: Mapping[str, str], key: str) -> bool:
    """Whether a stored field has gained or lost a reducer, under whatever name it has now."""
    now: str | None = key
    while now in schema.former and now not in schema.slots:
        now = schema.former[now].name
    return now in schema.slots and _reduces(reducers, key) != _reduces(schema.reducers, now)


def _values(writes: Sequence[Write]) -> list[Any]:
    return [write.value for write in writes]


def _varies(field: Field) -> bool:
    return not field.required and field.usual is MISSING


def _made_by_factory(cls: type) -> set[str]:
    form = form_of(cls)
    return {field.name for field in (*fields_of(form), *fields_of(form, init=False)) if _varies(field)}


@per_type
def _has_factory(tp: Any) -> bool:
    """Whether a value of this type can hold a record with a field whose default may differ from call to call."""
    seen, todo = set(), [tp]
    while todo:
        form = form_of(todo.pop())
        if form.kind not in ("record", "model", "typeddict"):
            todo += form.args if form.kind in ("union", "tuple", "sequence", "set", "mapping") else ()
        elif form.cls not in seen:
            if form.kind != "typeddict" and _made_by_factory(form.cls):
                return True
            seen.add(form.cls)
            todo += [*form.args, *(field.type for field in fields_of(form))]
    return False
