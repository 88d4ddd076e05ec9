"""Making a session for a run that has been made before: to resume it, to replay it, or only to give it again."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flowcore.core import AnswerError, Cancelled, FlowError, Handlers, JournalError, Limits, Node
from flowcore.core.events import Pending
from flowcore.core.fiber import Fiber
from flowcore.core.flows import check_node
from flowcore.core.machine import Machine
from flowcore.core.plan import steps
from flowcore.core.replaying import Replay
from flowcore.core.resuming import Resume
from flowcore.journal import Journal, Recording
from flowcore.runtime.assembly import NO_HANDLERS, JournalLike, Observer, check_handlers, new_machine, new_session
from flowcore.runtime.scribe import Scribe, borrow, give_back
from flowcore.runtime.session import Session
from flowcore.runtime.states import read_state, recorded_schema

_NO_LIMITS = Limits(rounds=1 << 62, effects=1 << 62)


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
            check_handlers(flow.compiled, handlers, {visit.node for visit in recording.visits})
            writer.doubts.update(recording.entries)
            session.scribe = Scribe(store, writer, session.machine, store is not journal)
            return session
        session = begin_ended(flow, recording, answers, observers, state_type)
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
    keeps_doubt: bool = True,
) -> Session:
    """A session that goes on from `recording`, with no journal."""
    started, schema = recording.started, recorded_schema(flow.compiled, recording, state_type)
    limits = limits or recording.limits
    machine = new_machine(started.run_id, handlers, limits, observers)
    Resume(recording.entries, answers, clock(), keeps_doubt).attach(machine)
    session = new_session(machine, flow.compiled, schema, read_state(schema, started.input, started.run_id))
    session.earlier, session.thread, session.clock = recording.entries, started.thread, clock
    return session


def rehearsed(machine: Machine) -> list[Pending]:
    """Take a resume as far as its recording goes, and give what then waits for a person. Raises what refuses it."""
    machine.advance()
    pending = [Pending(job.waits_as.id, job.waits_as.kind, job.request) for job in machine.parked.values()]
    machine.halt()
    if machine.fatal is not None:
        raise machine.fatal
    return pending


def begin_ended(
    flow: Node[Any, Any], recording: Recording, answers: Any, observers: Iterable[Observer], state_type: type | None
) -> Session:
    """A session that gives a run which is done or was cancelled, and runs none of its code."""
    if answers:
        raise AnswerError(f"Run {recording.run_id!r} is done, and its questions have been answered already.")
    schema = recorded_schema(flow.compiled, recording, state_type)
    machine = new_machine(recording.run_id, NO_HANDLERS, None, observers)
    root = Fiber(machine, schema, read_state(schema, recording.last_state, recording.run_id), (), ())

    def end(*_: object) -> None:
        if recording.status == "cancelled":
            raise Cancelled("The run was cancelled.")

    machine.begin(root, steps(end, root, ""))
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
    machine = new_machine(recording.run_id, NO_HANDLERS, _NO_LIMITS, observers)
    past = past or Replay(recording.entries)
    past.attach(machine)
    session = new_session(
        machine, compiled, schema, past.first_state(read_state(schema, recording.started.input, recording.run_id))
    )
    session.recording = recording
    return session
