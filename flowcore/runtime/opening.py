"""Making a session: for a new run, a thread's next turn, a resume, a fork, a replay or one effect."""

import inspect
import os
import random
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

from flowcore.core import AnswerError, FlowError, Handlers, JournalError, Limits, Node, Patch, did_you_mean
from flowcore.core.builtins import NEED_NO_HANDLER
from flowcore.core.codec import canonical, encode
from flowcore.core.control import as_effect
from flowcore.core.difference import explain
from flowcore.core.entries import Resumed, Started
from flowcore.core.events import Event
from flowcore.core.fiber import Fiber, Frame
from flowcore.core.flows import Compiled, check_node
from flowcore.core.forking import Fork
from flowcore.core.job import missing_handler
from flowcore.core.machine import Machine
from flowcore.core.plan import steps
from flowcore.core.replaying import Replay
from flowcore.core.resuming import Resume
from flowcore.core.scalars import brief
from flowcore.core.state import StateType
from flowcore.core.visit import writes_of
from flowcore.journal import Journal, Recording
from flowcore.journal.journal import Head, RunExists
from flowcore.journal.sharing import Packer
from flowcore.runtime.scribe import Scribe, borrow, give_back, turns
from flowcore.runtime.session import Session
from flowcore.runtime.states import first_state, named_schema, read_state, recorded_schema

Observer: TypeAlias = Callable[[Event], object]
JournalLike: TypeAlias = Journal | str | os.PathLike[str]
RecordingLike: TypeAlias = Recording | str | os.PathLike[str]

NO_HANDLERS: Handlers[Any] = Handlers()
DEFAULT_LIMITS = Limits()
_NO_LIMITS = Limits(rounds=1 << 62, effects=1 << 62)

_ids = random.Random()  # not the shared one, which programs seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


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
        return Started(
            self.run_id, self.time, shape, name, schema.reducers, self.data, limits=self.limits, **self.details
        )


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
    name = _ids.getrandbits(64).to_bytes(8).hex() if run_id is None else _check_id(run_id, "run_id")
    machine = _machine(name, handlers, limits, observers)
    if fork is not None:
        fork.attach(machine)
    elif compiled.needs:
        _check_handlers(compiled, handlers)
    if meta:
        details = {**(details or {}), "meta": encode(dict[str, Any], meta)}
    if journal is None:
        if thread is not None:
            raise FlowError("A thread's turns are kept in a journal. Pass journal=Journal(), or a path, with thread=.")
        return _start(machine, clock, compiled, *first_state(compiled, state), details)
    store = journal if isinstance(journal, Journal) else borrow(journal)
    try:
        if thread is not None:
            details = {**(details or {}), "thread": _check_id(thread, "thread")}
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
    if schema.mutable:
        beginning.entry()
    machine.log.append(beginning)
    session = _session(machine, flow, schema, state)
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
            like, packer = _last_turn(journal, head, schema)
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


def _last_turn(journal: Journal, head: Head, schema: StateType) -> tuple[tuple[Any, dict[str, Any]], Packer]:
    turn = turns.pop(head, None)
    if turn is not None and type(turn.state) is schema.cls:
        return (turn.state, turn.data), turn.packer
    return (read_state(schema, journal.last_state(head), head.run_id), {}), Packer()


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
        was, now = ({write.field: write.value for write in side} for side in writes)
    else:
        schema, state = first_state(compiled, given)
        was, now = schema.encode(read_state(schema, started.input, started.run_id)), schema.encode(state)
    if canonical([was, started.thread]) != canonical([now, thread]):
        raise JournalError(
            f"The journal has a run {started.run_id!r} with another input. Give this one another id."
            + explain({**was, "(thread)": started.thread}, {**now, "(thread)": thread})
        )
    if recording.status in ("failed", "cancelled"):
        return begin_replay(flow, recording, (), schema.cls)
    return begin_resume(flow, journal, started.run_id, handlers, {}, limits, observers, schema.cls)


def begin_resume(
    flow: Node[Any, Any],
    journal: JournalLike,
    run_id: str,
    handlers: Handlers[Any],
    answers: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    state_type: type | None = None,
    clock: Callable[[], float] = time.time,
) -> Session:
    check_node(flow, "resume")
    if not isinstance(answers, Mapping | None):
        raise FlowError(f"answers is a dict from each pending id to its answer, not a {type(answers).__name__}.")
    store = journal if isinstance(journal, Journal) else borrow(journal)
    writer = None
    try:
        summary = store.summary(run_id)
        writer = None if summary is None or summary.status == "done" else store.claim(run_id)
        recording = store.recording(run_id)
        if writer is not None and recording.status != "done":
            if writer.closed:
                why = "it was cancelled for good" if recording.status == "cancelled" else "it is a copy from Temporal"
                why = "a later turn of its thread has begun" if recording.started.thread else why
                raise JournalError(f"Run {run_id!r} can no longer resume: {why}. Fork it instead.")
            session = resuming(flow, recording, handlers, answers or {}, limits, observers, state_type, clock)
            session.scribe = Scribe(store, writer, session.machine, store is not journal)
            return session
        session = _finished(flow, recording, answers, observers, state_type)
        session.stored_in = store
    except BaseException:
        session = None
        raise
    finally:
        if session is None or session.scribe is None:
            if writer is not None:
                writer.release()
            if store is not journal:
                give_back(store)
    return session


def resuming(
    flow: Node[Any, Any],
    recording: Recording,
    handlers: Handlers[Any],
    answers: Mapping[str, Any],
    limits: Limits | None,
    observers: Iterable[Observer],
    state_type: type | None,
    clock: Callable[[], float] = time.time,
) -> Session:
    """A session that goes on from `recording`, with no journal."""
    started, schema = recording.started, recorded_schema(flow.compiled, recording, state_type)
    limits = limits or [started, *recording.standing(Resumed)][-1].limits  # type: ignore[attr-defined]
    machine = _machine(started.run_id, handlers, limits, observers)
    Resume(recording.entries, answers, clock()).attach(machine)
    session = _session(machine, flow.compiled, schema, read_state(schema, started.input, started.run_id))
    session.earlier, session.thread, session.clock = recording.entries, started.thread, clock
    return session


def _finished(
    flow: Node[Any, Any], recording: Recording, answers: Any, observers: Iterable[Observer], state_type: type | None
) -> Session:
    """A session that gives a run which is done, and runs none of its code."""
    if answers:
        raise AnswerError(f"Run {recording.run_id!r} is done, and its questions have been answered already.")
    schema = recorded_schema(flow.compiled, recording, state_type)
    machine = _machine(recording.run_id, NO_HANDLERS, None, observers)
    root = Fiber(machine, schema, read_state(schema, recording.last_state, recording.run_id), (), ())
    machine.begin(root, steps(lambda *_: None, root, ""))
    session = Session(machine)
    session.recording = recording
    return session


def begin_replay(
    flow: Node[Any, Any],
    recording: Recording,
    observers: Iterable[Observer],
    state_type: type | None,
    past: Replay | None = None,
) -> Session:
    compiled = check_node(flow, "replay").compiled
    schema = recorded_schema(compiled, recording, state_type)
    machine = _machine(recording.run_id, NO_HANDLERS, _NO_LIMITS, observers)
    past = past or Replay(recording.entries)
    past.attach(machine)
    session = _session(
        machine, compiled, schema, past.first_state(read_state(schema, recording.started.input, recording.run_id))
    )
    session.recording = recording
    return session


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
    past = Fork(recording.entries, at=at, patch=patch if at else None, replies=replies or {}, live=live)
    if at is not None and past.at not in (places := past.places | set(_names(compiled.shape))):
        raise FlowError(
            f"Neither the flow nor the recording has a node or address {at!r}. {did_you_mean(at, sorted(places))}"
        )
    if state is None:
        schema = recorded_schema(compiled, recording, state_type)
        state = read_state(schema, recording.started.input, recording.run_id)
    if patch is not None:
        schema, state = first_state(compiled, state)
        changes = schema.check(patch, "The fork's patch")[0]
        state = state if at else schema.apply(state, changes)
    details = {"forked_from": recording.run_id, "guarded": not allow_unsafe}
    return begin(flow, state, handlers, fork=past, details=details, **options)


def begin_effect(
    effect: Any, handlers: Handlers[Any], limits: Limits | None = None, observers: Iterable[Observer] = ()
) -> Session:
    machine = _machine(_ids.randbytes(8).hex(), handlers, limits, observers)
    root = Fiber(machine, None, None, (), ())  # type: ignore[arg-type]
    root.frame = Frame("", "perform", None, [0])
    machine.begin(root, as_effect(effect, "perform"))
    return Session(machine)


def as_recording(given: Any) -> Recording:
    if isinstance(given, str | os.PathLike):
        return Recording.load(given)
    recording = getattr(given, "recording", given)
    if not isinstance(recording, Recording):
        raise FlowError(f"Give a Recording, such as run.recording, or the path of one, not a {type(given).__name__}.")
    return recording


def _names(shape: Any) -> Iterable[str]:
    for key, part in shape.items() if isinstance(shape, dict) else enumerate(shape):
        if isinstance(part, dict | list):
            yield from _names(part)
        elif key == "name":
            yield part


def _machine(run_id: str, handlers: Handlers[Any], limits: Limits | None, observers: Iterable[Observer]) -> Machine:
    if not isinstance(handlers, Handlers):
        raise FlowError(f"handlers must be Handlers, joined with `|`, not a {type(handlers).__name__}.")
    if limits is not None and not isinstance(limits, Limits):
        raise FlowError(f"limits must be a Limits(...), not a {type(limits).__name__}.")
    machine = Machine(run_id, limits or DEFAULT_LIMITS, handlers.find)
    if observers:
        machine.watch = _broadcast([observers] if callable(observers) else list(observers))
    return machine


def _session(machine: Machine, flow: Compiled, schema: StateType, state: Any) -> Session:
    root = Fiber(machine, schema, state, (), ())
    machine.begin(root, flow.start(root, ""))
    return Session(machine)


def _broadcast(observers: list[Observer]) -> Callable[[Event], None]:
    for observer in observers:
        if not callable(observer) or inspect.iscoroutinefunction(observer):
            raise FlowError(f"An observer is a plain function of an event, not {observer!r}. To await, use stream().")

    def watch(event: Event) -> None:
        for observer in observers:
            try:
                observer(event)
            except Exception:
                import logging

                logging.getLogger("flowcore").exception(
                    "An observer failed on a %s event; the run goes on.", event.type
                )

    return watch


def _check_handlers(flow: Compiled, handlers: Handlers[Any]) -> None:
    for kind, node in flow.needs.items():
        if kind in handlers.table or not NEED_NO_HANDLER.isdisjoint(kind.__mro__):
            continue
        if not any(issubclass(kind, known) or issubclass(known, kind) for known in handlers.table):
            raise missing_handler(kind, node)


def _check_id(value: Any, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 500 or not value.isprintable():
        raise FlowError(f"{what} must be printable text of 1 to 500 characters, not {brief(value)}.")
    return value
