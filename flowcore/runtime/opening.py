"""Making a session: for something new: a run, a thread's next turn, a fork or one effect."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from flowcore.core import FlowError, Handlers, JournalError, Limits, Node, Patch, did_you_mean
from flowcore.core.control import as_effect
from flowcore.core.editions import EDITION
from flowcore.core.entries import Forgotten, Started
from flowcore.core.fiber import Fiber, Frame
from flowcore.core.flows import Compiled, check_node
from flowcore.core.forking import Fork
from flowcore.core.machine import Machine
from flowcore.core.replaying import by_field
from flowcore.core.values import StateType, encode, explain, same_data
from flowcore.core.visit import writes_of
from flowcore.journal import Journal, Recording
from flowcore.journal.journal import Head, RunExists
from flowcore.journal.recording import RecordingLike, as_recording
from flowcore.journal.sharing import Packer
from flowcore.runtime.assembly import (
    NO_HANDLERS,
    JournalLike,
    Observer,
    check_handlers,
    check_id,
    new_id,
    new_machine,
    new_session,
)
from flowcore.runtime.revisiting import begin_ended, begin_replay, begin_resume
from flowcore.runtime.scribe import Scribe, borrow, give_back, turns
from flowcore.runtime.session import Session
from flowcore.runtime.states import first_state, named_schema, read_state, recorded_schema


class Beginning:
    """The draft of a `Started`. `like` is an earlier state and its data."""

    data: Any = None
    like: Any = None
    details: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, machine: Machine, time: float, flow: Compiled, schema: StateType, state: Any) -> None:
        self.run_id, self.limits = machine.run_id, machine.limits
        self.time, self.flow, self.schema, self.state = time, flow, schema, state

    def entry(self) -> Started:
        schema = self.schema
        if self.data is None:
            self.data = schema.encode(self.state, self.like)
        name, shape = f"{schema.cls.__module__}:{schema.cls.__qualname__}", self.flow.shape
        details: dict[str, Any] = {"limits": self.limits, "edition": EDITION, **self.details}
        return Started(self.run_id, self.time, shape, name, schema.reducers, self.data, **details)


def begin(
    flow: Node[Any, Any],
    state: Any,
    handlers: Handlers[Any] = NO_HANDLERS,
    journal: JournalLike | None = None,
    run_id: str | None = None,
    thread: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    *,
    fork: Fork | None = None,
    details: dict[str, Any] | None = None,
    clock: Callable[[], float] = time.time,
) -> Session:
    """A new run, or the one that the journal has of this id and input."""
    compiled = flow.compiled if isinstance(flow, Node) else check_node(flow, "A run").compiled
    name = new_id() if run_id is None else check_id(run_id, "run_id")
    machine = new_machine(name, handlers, limits, observers)
    if fork is not None:
        fork.attach(machine)
    elif compiled.needs:
        check_handlers(compiled, handlers)
    if meta:
        details = {**(details or {}), "meta": encode(dict[str, Any], meta)}
    if journal is None:
        if thread is not None:
            raise FlowError("A thread's turns are kept in a journal. Pass journal=Journal(), or a path, with thread=.")
        return _start(machine, clock, compiled, *first_state(compiled, state), details)
    store = journal if isinstance(journal, Journal) else borrow(journal)
    try:
        if thread is not None:
            details = {**(details or {}), "thread": check_id(thread, "thread")}
        if run_id is None or store.summary(run_id) is None:
            try:
                return _store(machine, clock, compiled, state, store, store is not journal, details or {})
            except RunExists:
                machine.log.clear()
        if fork is not None:
            raise JournalError(f"The journal has a run {run_id!r} already. Give the fork another id.")
        session = _repeat(flow, state, handlers, journal, store.recording(name), thread, limits, observers)
    except BaseException:
        if store is not journal:
            give_back(store)
        raise
    if store is not journal:
        give_back(store)
    session.stored_in = store
    return session


def _start(
    machine: Machine,
    clock: Callable[[], float],
    flow: Compiled,
    schema: StateType,
    state: Any,
    details: dict[str, Any] | None,
) -> Session:
    beginning = Beginning(machine, clock(), flow, schema, state)
    if details:
        beginning.details, machine.guarded = details, details.get("guarded", False)
        machine.forgotten = details.get("forgotten")
    if schema.mutable:
        beginning.entry()
    machine.log.append(beginning)
    session = new_session(machine, flow, schema, state)
    if clock is not time.time:
        session.clock = clock
    return session


def _store(
    machine: Machine,
    clock: Callable[[], float],
    flow: Compiled,
    given: Any,
    journal: Journal,
    borrowed: bool,
    details: dict[str, Any],
) -> Session:
    thread = details.get("thread")
    head = None if thread is None else journal.head(thread)
    like, packer = None, Packer()
    if thread is not None and isinstance(given, Patch):
        schema = named_schema(flow, given, head and (lambda: journal.recording(head.run_id)))
        changes = schema.check(given, "The turn's patch")[0]
        details = {**details, "patch": writes_of(changes)}
        if head is None:
            state = schema.build(changes, "The thread's first patch")
        else:
            like, packer, details["forgotten"] = _last_turn(journal, head, schema)
            state = schema.apply(like[0], changes)
    elif head is not None:
        raise FlowError(
            f"Thread {thread!r} has a state already, which a whole new one would wipe out. "
            f"Give the turn as a patch: Patch({type(given).__name__}, field=value)."
        )
    else:
        schema, state = first_state(flow, given)
    session = _start(machine, clock, flow, schema, state, details)
    beginning: Any = machine.log[0]
    beginning.like = like
    writer = journal.create(beginning.entry(), head, packer)
    session.scribe, session.thread = Scribe(journal, writer, machine, borrowed), thread
    session.scribe.like = (state, beginning.data)
    return session


def _last_turn(
    journal: Journal, head: Head, schema: StateType
) -> tuple[tuple[Any, dict[str, Any]], Packer, tuple[Forgotten, ...] | None]:
    turn = turns.pop(head, None)
    if turn is not None and type(turn.state) is schema.cls:
        return (turn.state, turn.ended.state), turn.packer, turn.ended.forgotten
    state, forgotten = journal.last_state(head)
    return (read_state(schema, state, head.run_id), {}), Packer(), forgotten


def _repeat(
    flow: Node[Any, Any],
    given: Any,
    handlers: Handlers[Any],
    journal: JournalLike,
    recording: Recording,
    thread: str | None,
    limits: Limits | None,
    observers: Iterable[Observer],
) -> Session:
    started, compiled = recording.started, flow.compiled
    if started.patch is not None and isinstance(given, Patch):
        schema = named_schema(compiled, given, lambda: recording)
        writes = (started.patch, writes_of(schema.check(given, "The turn's patch")[0]))
        was, now = map(by_field, writes)
    else:
        schema, state = first_state(compiled, given)
        was, now = schema.encode(read_state(schema, started.input, started.run_id)), schema.encode(state)
    if not same_data([was, started.thread], [now, thread], started.edition):
        raise JournalError(
            f"The journal has a run {started.run_id!r} with another input. Give this one another id."
            + explain({**was, "(thread)": started.thread}, {**now, "(thread)": thread})
        )
    if recording.status == "cancelled":
        return begin_ended(flow, recording, None, observers, schema.cls)
    if recording.status == "failed":
        return begin_replay(flow, recording, (), schema.cls)
    return begin_resume(flow, journal, started.run_id, handlers, {}, limits, observers, schema.cls)


def begin_fork(
    flow: Node[Any, Any],
    recording: RecordingLike,
    handlers: Handlers[Any],
    state: Any = None,
    at: str | None = None,
    patch: Patch[Any] | None = None,
    replies: Mapping[str, Any] | None = None,
    live: Collection[type] = (),
    allow_unsafe: bool = False,
    state_type: type | None = None,
    **options: Any,
) -> Session:
    compiled, recording = check_node(flow, "fork").compiled, as_recording(recording)
    live = (live,) if isinstance(live, type) else live
    past = Fork(recording.entries, at=at, replies=replies or {}, live=live)
    if at is not None and past.at not in (places := past.places | set(_names(compiled.shape))):
        raise FlowError(
            f"Neither the flow nor the recording has a node or address {at!r}. {did_you_mean(at, sorted(places))}"
        )
    if state is None:
        schema = recorded_schema(compiled, recording, state_type)
        state = read_state(schema, recording.started.input, recording.run_id)
    details: dict[str, Any] = {"forked_from": recording.run_id, "guarded": not allow_unsafe}
    details |= {"edition": recording.started.edition, "forgotten": recording.started.forgotten}
    if patch is not None:
        schema, state = first_state(compiled, state)
        changes = schema.check(patch, "The fork's patch")[0]
        if at is None:
            state = schema.apply(state, changes)
        else:
            details["fork_patch"] = past.write_at_start(writes_of(changes))
    return begin(flow, state, handlers, fork=past, details=details, **options)


def begin_effect(
    effect: Any, handlers: Handlers[Any], limits: Limits | None = None, observers: Iterable[Observer] = ()
) -> Session:
    machine = new_machine(new_id(), handlers, limits, observers)
    root = Fiber(machine, None, None, (), ())  # type: ignore[arg-type]
    root.frame = Frame("", "perform", None, [0])
    machine.begin(root, as_effect(effect, "perform"))
    return Session(machine)


def _names(shape: Any) -> Iterable[str]:
    for key, part in shape.items() if isinstance(shape, dict) else enumerate(shape):
        if isinstance(part, dict | list):
            yield from _names(part)
        elif key == "name":
            yield part
