"""Redaction: a replay on changed strings, whose own log is the new recording."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any

import attrs

from flowcore.core.addresses import enclosing
from flowcore.core.errors import CodecError, FlowError
from flowcore.core.flow import writes_now
from flowcore.core.history.replay import Replay
from flowcore.core.machine import (
    NO_SLOT,
    Decision,
    Ended,
    Entry,
    Fiber,
    ForkPatch,
    Job,
    Opened,
    Outcome,
    Started,
    Write,
)
from flowcore.core.values import (
    StateType,
    admit,
    decode,
    encode,
    fields_of,
    form_of,
    member_for,
    with_parts_changed,
)


class _Renamed(dict[str, Any]):
    """A table by the recording's addresses, looked into by the redacted run's."""

    def __init__(self, table: dict[str, Any], original: Callable[[str], str]) -> None:
        super().__init__(table)
        self.original = original

    def __contains__(self, address: object) -> bool:
        return super().__contains__(self.original(str(address)))

    def __getitem__(self, address: str) -> Any:
        return super().__getitem__(self.original(address))

    def __delitem__(self, address: str) -> None:
        super().__delitem__(self.original(address))

    def get(self, address: str, default: Any = None, /) -> Any:
        return super().get(self.original(address), default)

    def pop(self, address: str, default: Any = None, /) -> Any:
        return super().pop(self.original(address), default)


class Redaction(Replay):
    def __init__(self, entries: Sequence[Entry], fn: Callable[[str], str]) -> None:
        super().__init__(entries)
        if self.upgraded_at:
            raise FlowError(
                "This run was upgraded, so the code that made its past is gone, and its patches cannot be made again "
                "from redacted strings. Redact a fork of it."
            )
        self.fn, self._first = fn, None
        self.items: dict[str, str] = {}  # Keys are made of the strings too, so these items have moved.
        self.outcomes, self.visits, self.decisions, self.opened = (
            _Renamed(table, self._original) for table in (self.outcomes, self.visits, self.decisions, self.opened)
        )

    def first_entry(self, schema: StateType, state: Any) -> Started:
        """The recording's own, whose input is `state`, with its strings changed."""
        started, patch, lost = self.started, self.fork_patch, self.started.forgotten
        return attrs.evolve(
            started,
            input=schema.encode(self.first_state(state)),
            patch=None,
            fork_patch=patch and attrs.evolve(patch, writes=self.writes(schema, patch.writes)),
            meta=self.mapped(Any, started.meta),
            thread=started.thread and self.text(started.thread),
            forgotten=lost and tuple(attrs.evolve(one, request=self._values(one.request)) for one in lost),
        )

    def _values(self, data: Any) -> Any:
        """JSON `data` with its strings changed, but not its keys."""
        if isinstance(data, dict):
            return {key: self._values(value) for key, value in data.items()}
        return list(map(self._values, data)) if isinstance(data, list) else self.mapped(Any, data)

    def _original(self, address: str) -> str:
        item = next((outer for outer in [address, *reversed(list(enclosing(address)))] if outer in self.items), None)
        return address if item is None else self.items[item] + address[len(item) :]

    def patch_writes(self, fiber: Fiber, patch: ForkPatch) -> tuple[Write, ...]:
        return self.writes(fiber.schema, patch.writes)

    def writes(self, schema: StateType, writes: Sequence[Write]) -> tuple[Write, ...]:
        writes = writes_now(schema, writes)
        types = [schema.slot(write.field).type for write in writes]
        values = [encode(tp, self.mapped(tp, decode(tp, w.value))) for tp, w in zip(types, writes, strict=True)]
        return tuple(attrs.evolve(write, value=value) for write, value in zip(writes, values, strict=True))

    def first_state(self, state: Any) -> Any:
        if self._first is None:
            self._first = admit(type(state), self.mapped(type(state), state))
        return self._first

    def take(self, job: Job, outcome: Outcome, cancelling: bool) -> Outcome:
        super().take(job, outcome, cancelling)
        if failure := outcome.error:
            message = failure.message if failure.message == NO_SLOT else self.text(failure.message)
            partial = failure.partial and self.text(failure.partial)
            return attrs.evolve(outcome, error=attrs.evolve(failure, message=message, partial=partial))
        try:
            reply = decode(tp := job.replies.type, outcome.reply)
        except CodecError:  # The machine will say that this reply no longer fits.
            return outcome
        return attrs.evolve(outcome, reply=encode(tp, self.mapped(tp, reply)))

    def check(self, job: Job, entry: Outcome | Opened, advice: str = "") -> None:
        """Requests are made again, from the changed strings."""

    def compare(self, was: Any, now: Any, draft: Any) -> None:
        """Patches and decisions are made again."""
        if isinstance(now, Decision) and now.kind == "items":
            new, old = now.address.removesuffix("items:"), was.address.removesuffix("items:")
            for after, before in zip(now.value["keys"] or (), was.value["keys"] or (), strict=False):
                self.items[f"{new}item={after}"] = f"{old}item={before}"

    def compare_ends(self, schema: StateType, was: Ended, now: Ended) -> None:
        """So is the last state."""
        super().compare_ends(schema, attrs.evolve(was, state={}), now)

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
        form = form_of(type(value)) if form.kind in ("any", "adapted") else form
        if form.kind in ("record", "model"):
            erased = {f.name: f.default for f in fields_of(form) if f.metadata.get("flowcore.erased")}
            return with_parts_changed(form, attrs.evolve(value, **erased) if erased else value, self.mapped)
        if isinstance(value, Mapping):
            key, item = form.args or (Any, Any)
            return {self.mapped(key, k): self.mapped(item, v) for k, v in value.items()}
        for cls in (list, tuple, set, frozenset):
            if isinstance(value, cls):
                types = form.args if form.kind == "tuple" else (form.args or (Any,)) * len(value)
                return cls(map(self.mapped, types, value))
        return value
