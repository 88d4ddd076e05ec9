"""Keeping what a factory made for a field that a class gained after its value was stored.

Each reading of such a value would call the factory again. So the first resume stores the value once more, whole.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from flowcore.core.flow import writes_now
from flowcore.core.machine import Visit, Write, writes_of
from flowcore.core.values import MISSING, Change, Field, StateType, fields_of, form_of, per_type, same_data


def restated_state(schema: StateType, stored: Mapping[str, Any], state: Any) -> tuple[Write, ...] | None:
    """The fields of `state`, if a factory had a part in reading it from what is `stored`."""
    if not _has_factory(schema.cls):
        return None
    stored, made = schema.stored_now(stored), _made_by_factory(schema.cls)

    def is_invented(key: str) -> bool:
        slot = schema.slots[key]
        if key not in stored:
            return slot.name in made
        return _has_factory(slot.type) and not same_data(stored[key], slot.write(getattr(state, slot.name)), 2)

    if not any(map(is_invented, schema.slots)):
        return None
    return tuple(Write(key, data) for key, data in schema.encode(state).items())


def restated_patch(schema: StateType, visit: Visit, changes: Sequence[Change]) -> tuple[Write, ...] | None:
    """The writes of `visit` as they have been read into `changes`, if a factory had a part in that."""
    if not any(_has_factory(change.slot.type) for change in changes):
        return None
    was, now = writes_now(schema, visit.writes), writes_of(changes)
    return None if same_data([write.value for write in was], [write.value for write in now], 2) else now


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
