"""What a client makes with its own copy of the flow: a run's first entry, and a `Run` from a recording."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flowcore.core import Divergence, Handlers, Limits, Node, Request
from flowcore.core.entries import Started, entry_of
from flowcore.core.events import Pending
from flowcore.journal import Recording
from flowcore.runtime.assembly import NO_HANDLERS
from flowcore.runtime.offline import replay
from flowcore.runtime.opening import begin
from flowcore.runtime.result import Run
from flowcore.runtime.revisiting import rehearsed, resuming
from flowcore.runtime.states import read_state, recorded_schema

_THE_WORKERS: Handlers[Any] = Handlers().on(Request, id)  # it stands for their handlers, and is never called


def first_entry(
    flow: Node[Any, Any], state: Any, run_id: str | None, meta: Mapping[str, Any] | None, limits: Limits | None
) -> Started:
    started = entry_of(begin(flow, state, _THE_WORKERS, run_id=run_id, meta=meta, limits=limits).machine.log[0])
    assert isinstance(started, Started)
    return started


def check_resume(
    flow: Node[Any, Any], recording: Recording, answers: Mapping[str, Any], limits: Limits | None, cls: type | None
) -> None:
    """Raise what would make a worker refuse to go on."""
    rehearsed(resuming(flow, recording, _THE_WORKERS, answers, limits, (), cls).machine)


def run_of(flow: Node[Any, Any], recording: Recording, cls: type | None) -> Run[Any]:
    schema, ended, status = recorded_schema(flow.compiled, recording, cls), recording.ended, recording.status
    state = read_state(schema, recording.last_state, recording.run_id)
    run: Run[Any] = Run(recording.run_id, status, state, recording.entries)  # type: ignore[arg-type]
    if ended is not None and status == "paused":
        machine = resuming(flow, recording, NO_HANDLERS, {}, None, (), schema.cls, lambda: 0.0).machine
        parked = {one.id: one.request for one in rehearsed(machine)}
        run.pending = tuple(Pending(one.id, one.kind, parked.get(one.id)) for one in ended.pending)
        run.wake_at = ended.wake_at
    elif ended is not None and ended.error is not None:
        run.error = ended.error.error()
        with suppress(Divergence):  # a replay raises a node's own exception again, with its traceback
            run.error = replay(flow, recording, raises=False, state_type=schema.cls).error
    return run
