"""Values: their declared types, how they are checked, frozen, encoded and compared, and the state that holds them."""

from flowcore.core.values.admission import Admit, admit, admitter, can_change, member_for, with_parts_changed
from flowcore.core.values.caching import Accumulated, noted, per_type, recall, remember
from flowcore.core.values.codec import describe, encode, identity, identity_of, writer
from flowcore.core.values.declared import (
    MISSING,
    PRIMITIVES,
    Field,
    Form,
    Json,
    fields_of,
    form_of,
    init_only_fields,
    name_of,
)
from flowcore.core.values.difference import Matches, differences, explain, is_former_self, show
from flowcore.core.values.patch import Op, Patch, ops_of, patch_of, required
from flowcore.core.values.plain_json import known_to_pydantic, plain
from flowcore.core.values.reading import Sent, accepted, decode, parse
from flowcore.core.values.records import alike
from flowcore.core.values.scalars import Mismatch, brief, never_run
from flowcore.core.values.schema import choice_data, input_schema, json_schema
from flowcore.core.values.state import Change, Slot, StateType, append, can_be_state, merge, state_classes, state_type
from flowcore.core.values.tags import canonical, in_format_1, same_data, storable_anywhere, untagged

__all__ = [
    "MISSING",
    "PRIMITIVES",
    "Accumulated",
    "Admit",
    "Change",
    "Field",
    "Form",
    "Json",
    "Matches",
    "Mismatch",
    "Op",
    "Patch",
    "Sent",
    "Slot",
    "StateType",
    "accepted",
    "admit",
    "admitter",
    "alike",
    "append",
    "brief",
    "can_be_state",
    "can_change",
    "canonical",
    "choice_data",
    "decode",
    "describe",
    "differences",
    "encode",
    "explain",
    "fields_of",
    "form_of",
    "identity",
    "identity_of",
    "in_format_1",
    "init_only_fields",
    "input_schema",
    "is_former_self",
    "json_schema",
    "known_to_pydantic",
    "member_for",
    "merge",
    "name_of",
    "never_run",
    "noted",
    "ops_of",
    "parse",
    "patch_of",
    "per_type",
    "plain",
    "recall",
    "remember",
    "required",
    "same_data",
    "show",
    "state_classes",
    "state_type",
    "storable_anywhere",
    "untagged",
    "with_parts_changed",
    "writer",
]
