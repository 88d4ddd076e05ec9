"""Drafts of entries. A draft holds frozen values by reference, so nothing is encoded unless it is read or stored."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import attrs

from flowcore.core.builtins import AskHuman
from flowcore.core.editions import EDITION
from flowcore.core.limits import Limits
from flowcore.core.machine.entries import Decision, Entry, Forgotten, Opened, Send, Started, Visit, Write
from flowcore.core.machine.job import Job
from flowcore.core.values import Change, Patch, Slot, StateType, describe, plain, untagged

After: TypeAlias = str | tuple[str, ...]
"""The addresses of the visits whose writes a fiber saw last."""


class Draft(Protocol):
    """An entry to be. A `Job` that has ended is the draft of its `Outcome`."""

    def entry(self) -> Entry: ...


def entry_of(item: Entry | Draft) -> Entry:
    return item.entry() if hasattr(item, "entry") else item


class Rules(NamedTuple):
    """What a run's first entry settles for the whole of it. `Started` describes each."""

    thread: str | None = None
    edition: int = EDITION
    ask_before_unsafe: bool = False
    forgotten: tuple[Forgotten, ...] | None = None
    waits_for_doubt: bool = True  # Only a run that edition 1 began on Temporal does not, so that its history replays.
    user: str | None = None

    @classmethod
    def of(cls, started: Started) -> "Rules":
        return cls(started.thread, started.edition, started.guarded, started.forgotten).with_user_of(started.meta)

    def with_user_of(self, meta: Any) -> "Rules":
        """`meta` is as it is recorded. Only text, a whole number or a UUID names a user."""
        user = untagged(meta.get("user"))
        return self._replace(user=str(user) if type(user) in (str, int) and user != "" else None)


@attrs.define
class StartedDraft:
    """`like` is an earlier state with its data, which spare the work of encoding what the two share."""

    run_id: str
    time: float
    shape: Any
    schema: StateType
    state: Any
    limits: Limits
    rules: Rules
    details: Mapping[str, Any]
    like: Any = None
    data: Any = None

    def entry(self) -> Started:
        schema, rules = self.schema, self.rules
        if self.data is None:
            self.data = schema.encode(self.state, self.like)
        return Started(
            self.run_id,
            self.time,
            self.shape,
            f"{schema.cls.__module__}:{schema.cls.__qualname__}",
            schema.reducers,
            self.data,
            thread=rules.thread,
            limits=self.limits,
            guarded=rules.ask_before_unsafe,
            edition=rules.edition,
            forgotten=rules.forgotten,
            **self.details,
        )


@attrs.frozen(eq=False)
class Exits:
    """Where the nodes inside one node of a graph may go."""

    name: str
    targets: tuple[str, ...]


@attrs.frozen
class Moves:
    """A patch's gotos, and the private writes of the copies that it sends to each node."""

    exits: Exits
    goto: tuple[str, ...]
    sends: dict[str, list[list[Change]]]


@attrs.define(eq=False)
class VisitDraft:
    address: str
    node: str
    after: After
    changes: Sequence[Change]
    kind: Literal["node", "join", "input", "patch"] = "node"
    patch: Patch[Any] | None = None  # It is kept only for observers.
    moves: Moves | None = None
    values: dict[str, Any] | None = None
    reducers: Any = None
    reduced: Sequence[Slot] = ()  # These are the fields that it has `values` of.

    def entry(self) -> Visit:
        moves = self.moves
        sends = tuple(Send(to, tuple(map(writes_of, copies))) for to, copies in moves.sends.items()) if moves else ()
        goto, writes, after = moves.goto if moves else (), writes_of(self.changes), addresses_in(self.after)
        return Visit(self.address, self.node, after, writes, self.values, goto, sends, self.kind, self.reducers)

    def note_values(self, state: Any, changes: Iterable[Change]) -> None:
        """Keep what custom reducers made of `changes`, since a reader of the recording cannot work that out."""
        self.reduced = list(dict.fromkeys(change.slot for change in changes if change.slot.kind == "custom"))
        self.values = {slot.key: slot.write(getattr(state, slot.name)) for slot in self.reduced} or None

    def slots(self) -> dict[str, Slot]:
        """Each field that its entry has a value of."""
        copies = [copy for copies in self.moves.sends.values() for copy in copies] if self.moves else []
        written = [change.slot for changes in (self.changes, *copies) for change in changes]
        return {slot.key: slot for slot in (*written, *self.reduced)}


@attrs.define
class DecisionDraft:
    """`node` names what chose a route, for observers."""

    address: str
    kind: Literal["route", "until", "items", "winner", "undo"]
    value: Any
    node: str = ""

    def entry(self) -> Decision:
        return Decision(self.address, self.kind, describe(self.value) if self.kind == "items" else self.value)


@attrs.define
class OpenedDraft:
    """The times in it are known only once the driver has started the job."""

    job: Job
    why: Literal["started", "question", "held", "deadline"]

    def entry(self) -> Opened:
        job = self.job
        time = job.meter.due if self.why == "deadline" else job.meter.started
        call = plain(job.request.call) if isinstance(job.request, AskHuman) else None
        return Opened(job.address, job.node, job.kind.tag, job.request_data, self.why, time, call)


def addresses_in(after: After) -> tuple[str, ...]:
    return (after,) if isinstance(after, str) else after


def writes_of(changes: Iterable[Change]) -> tuple[Write, ...]:
    return tuple(Write(c.slot.key, c.slot.data(c.snapshot), c.overwrites and not c.slot.overwrites) for c in changes)
