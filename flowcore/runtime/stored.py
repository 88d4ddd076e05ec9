"""Runs in a journal: creating or claiming one, and a thread's next turn. Each gets its session from `starting`."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from flowcore.core import FlowError, JournalError, Node, Patch
from flowcore.core.flow import check_node, writes_now
from flowcore.core.history import by_field
from flowcore.core.machine import writes_of
from flowcore.core.values import explain, same_data
from flowcore.journal import Journal, Recording
from flowcore.journal.runs.rows import RunExists
from flowcore.journal.runs.threads import Head
from flowcore.journal.sharing import Packer
from flowcore.runtime.options import JournalLike, Setup, check_answers, check_id
from flowcore.runtime.recorder import Recorder, ThinningRecorder, borrow, turns
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun, start, start_ended, start_replay, start_resume
from flowcore.runtime.states import first_state, named_schema, read_state


def open_run(new: NewRun, setup: Setup, journal: JournalLike | None, thread: str | None = None) -> Session:
    """A new run, or the one that the journal has of this id and input."""
    if journal is None:
        if thread is not None:
            raise FlowError("A thread's turns are kept in a journal. Pass journal=Journal(), or a path, with thread=.")
        return start(new, setup)
    check_node(new.flow, "A run")
    if thread is not None:
        new = new._replace(rules=new.rules._replace(thread=check_id(thread, "thread")))
    with ExitStack() as held:
        store = borrow(journal, held)
        if new.run_id is None or store.summary(check_id(new.run_id, "run_id")) is None:
            with suppress(RunExists):  # Another process was quicker.
                return _create(new, setup, store, held)
        if new.fork is not None:
            raise JournalError(f"The journal has a run {new.run_id!r} already. Give the fork another id.")
        session = _repeat(new, setup, journal, store.recording(str(new.run_id)))
    session.journal = store
    return session


def open_resume(
    flow: Node[Any, Any], journal: JournalLike, run_id: str, answers: Mapping[str, Any] | None, setup: Setup
) -> Session:
    check_node(flow, "resume")
    check_answers({} if answers is None else answers)
    with ExitStack() as held:
        summary = (store := borrow(journal, held)).summary(run_id)
        writer = None if summary is None or summary.status == "done" else held.enter_context(store.claim(run_id))
        recording = store.recording(run_id)
        if writer is None or recording.status == "done":
            session = start_ended(flow, recording, answers, setup)
        elif writer.closed:
            why = "it was cancelled for good" if recording.status == "cancelled" else "it is a copy from Temporal"
            why = "a later turn of its thread has begun" if recording.started.thread else why
            why = "it waits for its turn, which a worker will begin" if recording.status == "queued" else why
            forks = [fork.id for fork in store.runs(forked_from=run_id, last=5)]
            why += f", or one of its forks has superseded it ({', '.join(forks)})" if forks else ""
            raise JournalError(f"Run {run_id!r} can no longer resume: {why}. Fork it instead.")
        else:
            setup.check_handlers(flow.compiled, {visit.node for visit in recording.stored.visits})
            session = start_resume(flow, recording, answers or {}, setup)
            writer.recall(recording.entries)
            session.recorder = Recorder(writer, session.machine.log, 0, held.pop_all())
    session.journal = store
    return session


def _create(new: NewRun, setup: Setup, journal: Journal, held: ExitStack) -> Session:
    thread = new.rules.thread
    head = None if thread is None else journal.head(thread)
    session, packer = first_session(new, setup, journal, head)
    writer = held.enter_context(journal.create(session.started, head, packer))
    # The end of a turn reads the whole log, and a journal in memory is gone once it is closed.
    kind = ThinningRecorder if thread is None and not journal.database.in_memory else Recorder
    session.recorder, session.journal = kind(writer, session.machine.log, 1, held.pop_all()), journal
    return session


def first_session(new: NewRun, setup: Setup, journal: Journal, head: Head | None) -> tuple[Session, Packer]:
    """The session of a run that is not in the journal yet. In a thread, it comes after `head`."""
    if new.rules.thread is not None and isinstance(new.state, Patch):
        return _next_turn(new, setup, journal, head)
    if head is not None:
        raise not_a_patch(new)
    return start(new, setup), Packer()


def not_a_patch(new: NewRun) -> FlowError:
    return FlowError(
        f"Thread {new.rules.thread!r} has a state already, which a whole new one would wipe out. "
        f"Give the turn as a patch: Patch({type(new.state).__name__}, field=value)."
    )


def _next_turn(new: NewRun, setup: Setup, journal: Journal, head: Head | None) -> tuple[Session, Packer]:
    schema = named_schema(new.flow.compiled, new.state, head and (lambda: journal.recording(head.run_id)))
    changes, _ = schema.check(new.state, "The turn's patch")
    new, packer = new._replace(details={"patch": writes_of(changes)}), Packer()
    if head is None:
        return start(new._replace(state=schema.build(changes, "The thread's first patch")), setup, schema), packer
    turn = turns.pop(head, None)
    if turn is not None and type(turn.state) is schema.cls and turn.ended.forgotten is not None:
        state, data, forgotten, packer = turn.state, turn.ended.state, turn.ended.forgotten, turn.packer
    else:
        stored, forgotten = journal.last_state(head)
        state, data = read_state(schema, stored, head.run_id), {}
    new = new._replace(state=schema.apply(state, changes), rules=new.rules._replace(forgotten=forgotten))
    return start(new, setup, schema, like=(state, data)), packer


def check_same_input(new: NewRun, recording: Recording) -> type:
    """Refuse a run that has the id of a recorded one, but another input. Give the class of their state."""
    started, flow, thread = recording.started, new.flow, new.rules.thread
    if started.patch is not None and isinstance(new.state, Patch):
        schema = named_schema(flow.compiled, new.state, lambda: recording)
        changes, _ = schema.check(new.state, "The turn's patch")
        was, now = by_field(writes_now(schema, started.patch)), by_field(writes_of(changes))
    else:
        schema, state = first_state(flow.compiled, new.state)
        was, now = schema.encode(read_state(schema, started.input, started.run_id)), schema.encode(state)
    if not same_data([was, started.thread], [now, thread], started.edition):
        raise JournalError(
            f"The journal has a run {started.run_id!r} with another input. Give this one another id."
            + explain({**was, "(thread)": started.thread}, {**now, "(thread)": thread})
        )
    cls: type = schema.cls
    return cls


def _repeat(new: NewRun, setup: Setup, journal: JournalLike, recording: Recording) -> Session:
    flow, setup = new.flow, setup._replace(state_type=check_same_input(new, recording))
    if recording.status == "cancelled":
        return start_ended(flow, recording, None, setup)
    if recording.status == "failed":
        return start_replay(flow, recording, Setup(state_type=setup.state_type))
    return open_resume(flow, journal, recording.run_id, {}, setup)
