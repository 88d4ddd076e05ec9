"""What a client makes with its own copy of the flow: the check of a resume, and a `Run` from a recording."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

from flowcore.core import Divergence, Limits, Node
from flowcore.journal import Recording
from flowcore.runtime.engine.answers import waiting
from flowcore.runtime.entry import replay
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.result import Run
from flowcore.runtime.starting import rehearse
from flowcore.runtime.states import read_state, recorded_schema


def check_resume(
    flow: Node[Any, Any], recording: Recording, answers: Mapping[str, Any], limits: Limits | None, cls: type | None
) -> None:
    """Raise what would make a worker refuse to go on."""
    rehearse(flow, recording, answers, Setup(limits=limits, state_type=cls, find=any_but_built_ins))


def run_of(flow: Node[Any, Any], recording: Recording, cls: type | None) -> Run[Any]:
    schema, ended, status = recorded_schema(flow.compiled, recording, cls), recording.ended, recording.status
    state = read_state(schema, recording.stored.last_state, recording.run_id)
    run: Run[Any] = Run(recording.run_id, status, state, recording.entries)  # type: ignore[arg-type]
    if ended is not None and status == "paused":
        setup = Setup(state_type=schema.cls, clock=lambda: 0.0, find=any_but_built_ins)
        parked = {}
        with suppress(Divergence):  # The worker had other code, so the requests are given as JSON data.
            parked = {one.id: one.request for one in rehearse(flow, recording, {}, setup)}
        stored = waiting(recording.entries)
        run.pending = tuple(attrs.evolve(one, request=parked.get(one.id, one.request)) for one in stored)
        run.wake_at = ended.wake_at
    elif ended is not None and ended.error is not None:
        run.error = ended.error.error()
        with suppress(Divergence):  # A replay raises a node's own exception again, with its traceback.
            if not ended.cut_short:
                run.error = replay(flow, recording, raises=False, state_type=schema.cls).error
    return run


def run_that_never_began(recording: Recording) -> Run[Any]:
    """A turn that ended while it still waited for its input has no state."""
    run: Run[Any] = Run(recording.run_id, recording.status, None, recording.entries)  # type: ignore[arg-type]
    if recording.ended is not None and recording.ended.error is not None:
        run.error = recording.ended.error.error()
    return run
