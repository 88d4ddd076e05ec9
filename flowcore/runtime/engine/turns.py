"""Starting a run for a worker to take, and a thread's turn whenever its time comes."""

import os
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import attrs

from flowcore.core import FlowError, JournalError, Limits, Patch, ThreadBusy
from flowcore.core.flow import recorded_patch
from flowcore.core.machine import Forgotten, Outcome, Started, StartedDraft, Visit, forgotten_after, writes_of
from flowcore.core.values import encode, ops_of
from flowcore.effects import Chat, Message
from flowcore.journal import Journal, Recording
from flowcore.journal.queue import adding
from flowcore.journal.queue.adding import Place
from flowcore.journal.runs import rows
from flowcore.journal.runs.rows import RunExists
from flowcore.journal.runs.threads import Head
from flowcore.journal.sharing import Packer
from flowcore.journal.writer import Writer
from flowcore.runtime.options import DEFAULT_LIMITS, Setup, any_but_built_ins, check_id
from flowcore.runtime.starting import NewRun
from flowcore.runtime.states import named_schema, recorded_schema
from flowcore.runtime.stored import check_same_input, first_session, not_a_patch

IfBusy: TypeAlias = Literal["reject", "queue", "interrupt"]


class Turn(NamedTuple):
    """How a run takes its place in a thread."""

    thread: str | None = None
    if_busy: IfBusy = "reject"
    replaces: str | None = None


def enqueue(journal: Journal, new: NewRun, limits: Limits | None, turn: Turn, place: Place) -> tuple[str, list[str]]:
    """Give the run's id, and those of the turns that it is to interrupt.

    A call that is repeated gives those again, since the first may have been cut off before it cancelled them.
    """
    if turn.if_busy not in get_args(IfBusy):
        raise FlowError(f"if_busy is 'reject', 'queue' or 'interrupt', not {turn.if_busy!r}.")
    if turn.thread is not None:
        new = new._replace(rules=new.rules._replace(thread=check_id(turn.thread, "thread")))
    elif turn.replaces is not None:
        raise FlowError("replaces= names a turn of a thread, so give thread= too.")
    run_id = os.urandom(8).hex() if new.run_id is None else check_id(new.run_id, "run_id")
    is_known = new.run_id is not None and journal.summary(run_id) is not None
    if is_known or not _add(journal, run_id, new, limits, turn, place):
        _check_is_repeat(journal, run_id, new, place)
    if turn.if_busy != "interrupt" or turn.thread is None:
        return run_id, []
    return run_id, adding.ahead_of(journal.database, run_id, turn.thread)


def _check_is_repeat(journal: Journal, run_id: str, new: NewRun, place: Place) -> None:
    recording = journal.recording(run_id)
    check_same_input(new, _as_given(recording, new))
    if (summary := journal.summary(run_id)) is not None and summary.queue != place.queue:
        raise JournalError(f"The journal has a run {run_id!r} that is not this flow's. Give this one another id.")


def _add(journal: Journal, run_id: str, new: NewRun, limits: Limits | None, turn: Turn, place: Place) -> bool:
    """Say whether the run was added, or else another caller was quicker to use its id."""
    setup = Setup(limits=limits, find=any_but_built_ins)
    has_random_id, new = new.run_id is None, new._replace(run_id=run_id)
    with suppress(RunExists):
        try:
            head = None if turn.thread is None else journal.head(turn.thread)
            started, packer = first_entry(journal, new, setup, head, turn.replaces)
            adding.add(journal.database, started, place, head, packer, has_random_id=has_random_id)
        except ThreadBusy:
            if journal.summary(run_id) is not None:  # The thread is busy with this very run.
                return False
            if turn.if_busy == "reject":
                raise
            adding.add_behind(journal.database, provisional(journal, new, setup, turn.replaces), place)
        return True
    return False


def first_entry(
    journal: Journal, new: NewRun, setup: Setup, head: Head | None, replaces: str | None
) -> tuple[Started, Packer]:
    """The entry of a run that comes after `head`, or else in its place."""
    lost = None
    if replaces is not None:
        if head is None or head.run_id != replaces:
            raise ThreadBusy(f"Run {replaces!r} is not the last turn of thread {new.rules.thread!r}, so it stays.")
        head, lost = _before(journal, head)
    if head is not None and isinstance(new.state, Patch):
        new = new._replace(state=_text_seen(journal, head, new) + new.state)
    session, packer = first_session(new, setup, journal, head)
    started = session.started
    return started if replaces is None else attrs.evolve(started, replaces=replaces, forgotten=lost), packer


def provisional(journal: Journal, new: NewRun, setup: Setup, replaces: str | None) -> Started:
    """The first entry of a turn that must wait for its input. All that can be checked without that is checked now."""
    flow, thread = new.flow.compiled, new.rules.thread
    if not isinstance(new.state, Patch):
        raise not_a_patch(new)
    schema = named_schema(flow, new.state, lambda: journal.recording(journal.runs(thread=thread, last=1)[0].id))
    if not isinstance(limits := setup.limits or DEFAULT_LIMITS, Limits):
        raise FlowError(f"limits must be a Limits(...), not a {type(limits).__name__}.")
    patch, meta = writes_of(schema.check(new.state, "The turn's patch")[0]), encode(dict[str, Any], new.meta or {})
    details = {"patch": patch, "meta": meta, "replaces": replaces}
    draft = StartedDraft(str(new.run_id), setup.clock(), flow.shape, schema, None, limits, new.rules, details, data={})
    return draft.entry()


def begin(journal: Journal, writer: Writer, new: NewRun, waited: Recording, state_type: type | None) -> Started:
    """Give a turn that has `waited` its input. This raises `ThreadBusy` if the turn before it is under way again."""
    was, database = waited.started, journal.database
    schema = recorded_schema(new.flow.compiled, waited, state_type)
    patch = Patch(schema.cls) + recorded_patch(schema, Visit("", "", writes=was.patch or ()))
    with database.reading() as db:
        head = adding.follows(database, db, str(was.thread), writer.number)
    new = new._replace(state=patch, run_id=was.run_id, rules=new.rules._replace(thread=was.thread))
    # The turn that this one was to replace may itself have been cancelled before it began.
    replaces = was.replaces if head is not None and head.run_id == was.replaces else None
    started, writer.packer = first_entry(journal, new, Setup(limits=was.limits, find=any_but_built_ins), head, replaces)
    started = attrs.evolve(started, time=was.time, meta=was.meta)
    adding.begin(writer, started, head)
    return started


def _before(journal: Journal, head: Head) -> tuple[Head | None, tuple[Forgotten, ...]]:
    """The turn whose state `head` began from, and all that the thread forgets when it loses `head`'s writes."""
    recording = journal.recording(head.run_id)
    started = recording.started
    lost = forgotten_after(recording.entries, started.forgotten, kept=())
    with journal.database.reading() as db:
        while found := adding.turn_before(db, str(started.thread), head.number):
            head = found[0]
            if head.run_id != started.replaces:
                return head, lost
            started = Recording(rows.entries(journal.database, db, head.run_id, head.number)).started
    return None, lost


def _text_seen(journal: Journal, head: Head, new: NewRun) -> Patch[Any]:
    """The patch that adds the reply that the turn before was cut off in, as far as it had been streamed."""
    fields = [op.name for op in ops_of(new.state) if op.verb == "write" and _are_messages(op.value)]
    if not fields or (summary := journal.summary(head.run_id)) is None or summary.status != "cancelled":
        return Patch()
    recording = journal.recording(head.run_id)
    if recording.started.reducers.get(fields[0]) not in ("append", "custom"):
        return Patch()
    said = recording.last_state.get(fields[0]) or [None]
    speakers = recording.started.meta.get("speakers")
    texts = [text for effect in recording.effects if (text := _cut_off(effect, said[-1], speakers))]
    return Patch(**{fields[0]: (Message("assistant", texts[-1]),)}) if texts else Patch()


def _cut_off(effect: Outcome, last_said: Any, speakers: Any) -> str:
    """The text of a cancelled call, if that was a reply to the conversation, and no step of a node's own.

    Whoever started the turn may have listed the nodes whose text its user sees. Otherwise the prompt has to tell.
    """
    if effect.kind != Chat.request_tag or not effect.cancelled or not isinstance(last_said, dict):
        return ""
    prompt = effect.request["prompt"]
    asked = prompt if isinstance(prompt, str) else prompt[-1].get("content") if prompt else None
    if isinstance(speakers, list):
        was_shown = effect.node in speakers and "/arm:" not in effect.address
    else:
        was_shown = asked == last_said.get("content")
    return str(effect.error.partial if effect.error else effect.reply.get("text", "")) if was_shown else ""


def _are_messages(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(one, Message) for one in value)


def _as_given(recording: Recording, new: NewRun) -> Recording:
    """A turn's recording without the write that `_text_seen` may have put before its caller's own."""
    started = recording.started
    if started.patch is None or not isinstance(new.state, Patch):
        return recording
    own = sum(op.verb != "for" for op in ops_of(new.state))
    kept = len(started.patch) == own + 1 and any(write.field == started.patch[0].field for write in started.patch[1:])
    return Recording([attrs.evolve(started, patch=started.patch[1:])]) if kept else recording
