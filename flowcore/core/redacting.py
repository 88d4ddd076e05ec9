"""Redaction: a replay on changed strings, whose own log is the new recording."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import attrs

from flowcore.core.addresses import segment
from flowcore.core.admission import admit, member_for
from flowcore.core.declared import fields_of, form_of
from flowcore.core.entries import Decision, Entry, Opened, Outcome, Visit
from flowcore.core.errors import FlowError
from flowcore.core.job import Job
from flowcore.core.replaying import Replay

_KEY = re.compile(r"(?<=/item=)[^/#]*")


class Redaction(Replay):
    def __init__(self, entries: Sequence[Entry], fn: Callable[[str], str]) -> None:
        self.fn = fn
        super().__init__([self._moved(entry) for entry in entries])

    def _moved(self, entry: Entry) -> Entry:
        """The keys of items are made of the strings too."""
        if not isinstance(entry, Outcome | Opened | Visit | Decision):
            return entry
        return attrs.evolve(entry, address=_KEY.sub(lambda key: segment(self.text(unquote(key[0]))), entry.address))

    def first_state(self, state: Any) -> Any:
        return admit(type(state), self.mapped(type(state), state))

    def reply(self, job: Job, outcome: Outcome) -> Any:
        return self.mapped(job.replies.type, super().reply(job, outcome))

    def delivered(self, job: Job, reply: Any, outcome: Outcome) -> None:
        if failure := job.failure:
            partial = failure.partial and self.text(failure.partial)
            job.failure = attrs.evolve(failure, message=self.text(failure.message), partial=partial)
        super().delivered(job, reply, outcome)

    def check(self, job: Job, entry: Outcome | Opened) -> bool:
        return True

    def compare(self, was: Any, now: Any) -> None:
        """Patches and decisions are made again."""

    def compare_states(self, was: Any, now: Any) -> None:
        """So is the last state."""

    def text(self, text: str) -> str:
        if not isinstance(changed := self.fn(text), str):
            raise FlowError(f"redact's function must give a string for each string, not a {type(changed).__name__}.")
        return changed

    def mapped(self, tp: Any, value: Any) -> Any:
        """`value` with its strings changed. Literals, enums and the names of fields are the code's, and stay."""
        form = form_of(tp)
        if form.kind == "union":
            return self.mapped(member_for(form.args, value)[0], value)
        if form.kind == "literal" or isinstance(value, Enum):
            return value
        if isinstance(value, str | PurePath):
            return type(value)(self.text(str(value))) if value else value
        if form.kind == "typeddict":
            return {f.name: self.mapped(f.type, value[f.name]) for f in fields_of(form) if f.name in value}
        if form.kind in ("record", "model"):
            return _with(value, {f.name: self.mapped(f.type, getattr(value, f.name)) for f in fields_of(form)})
        if isinstance(value, Mapping):
            key, item = form.args or (Any, Any)
            return {self.mapped(key, k): self.mapped(item, v) for k, v in value.items()}
        for cls in (list, tuple, set, frozenset):
            if isinstance(value, cls):
                types = form.args if form.kind == "tuple" else (form.args or (Any,)) * len(value)
                return cls(map(self.mapped, types, value))
        return value


def _with(record: Any, fields: dict[str, Any]) -> Any:
    if isinstance(record, tuple):
        return record._replace(**fields)  # type: ignore[attr-defined]
    record = copy.copy(record)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record
