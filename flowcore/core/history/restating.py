"""Storing a run's values again, once a changed state class reads them differently.

A field that a class has gained may have a factory, which each reading would call again. And a recording is read
without its classes, as for a thread's last state, so its earlier writes must have the names that its later ones have.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from flowcore.core.editions import EDITION
from flowcore.core.flow import writes_now
from flowcore.core.machine import Visit, VisitDraft, Write
from flowcore.core.values import MISSING, Field, StateType, fields_of, form_of, per_type, same_data


def restated_state(schema: StateType, stored: Mapping[str, Any], reducers: Any, state: Any) -> Visit | None:
    """The input of a run or a subflow, which was read as `state`, unless what is `stored` of it will still do."""
    fields = dict(schema.stored_now(stored))
    made = _made_by_factory(schema.cls)
    for key, slot in schema.slots.items() if _has_factory(schema.cls) else ():
        if _has_factory(slot.type) if key in fields else slot.name in made:
            fields[key] = slot.write(getattr(state, slot.name))
    gained_a_reducer = any(kind != "overwrite" and key not in reducers for key, kind in schema.reducers.items())
    if not gained_a_reducer and (fields == stored or same_data(stored, fields, EDITION)):
        return None
    writes = tuple(
        Write(key, data, schema.reducers.get(key, "overwrite") != "overwrite") for key, data in fields.items()
    )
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
