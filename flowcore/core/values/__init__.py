"""Values: their declared types, how they are checked, frozen, encoded and compared, and the state that holds them."""

from flowcore.core.values.admission import Admit, admit, admitter, can_change, member_for
from flowcore.core.values.codec import canonical, decode, describe, encode, identity, identity_of, writer
from flowcore.core.values.declared import MISSING, PRIMITIVES, Field, Form, Json, fields_of, form_of, name_of
from flowcore.core.values.difference import differences, explain, show
from flowcore.core.values.patch import Op, Patch, ops_of, patch_of, required
from flowcore.core.values.scalars import Mismatch, brief, never_run
from flowcore.core.values.schema import choice_data, json_schema
from flowcore.core.values.state import Change, Slot, StateType, append, merge, state_classes, state_type

__all__ = [
    "MISSING",
    "PRIMITIVES",
    "Admit",
    "Change",
    "Field",
    "Form",
    "Json",
    "Mismatch",
    "Op",
    "Patch",
    "Slot",
    "StateType",
    "admit",
    "admitter",
    "append",
    "brief",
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
    "json_schema",
    "member_for",
    "merge",
    "name_of",
    "never_run",
    "ops_of",
    "patch_of",
    "required",
    "show",
    "state_classes",
    "state_type",
    "writer",
]
