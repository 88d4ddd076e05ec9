"""Going through a recording again, with no handlers."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import attrs

from flowcore.core import Node
from flowcore.core.entries import Ended, entry_of
from flowcore.core.redacting import Redaction
from flowcore.journal import Recording
from flowcore.journal.recording import RecordingLike, as_recording
from flowcore.runtime.assembly import Observer
from flowcore.runtime.driver import Driver
from flowcore.runtime.entry import checked
from flowcore.runtime.result import Run
from flowcore.runtime.revisiting import begin_replay

S = TypeVar("S")


def replay(
    flow: Node[S, Any],
    recording: RecordingLike,
    *,
    raises: bool = True,
    observers: Iterable[Observer] = (),
    state_type: type | None = None,
) -> Run[S]:
    """Run all of `flow`'s code against the recorded outcomes, as far as the recording goes.

    Any other request, patch or decision raises `Divergence`. A run that failed fails again, unless `raises=False`.
    """
    return checked(Driver(partial(begin_replay, flow, as_recording(recording), observers, state_type)).block(), raises)


def redact(
    flow: Node[Any, Any], recording: RecordingLike, fn: Callable[[str], str], *, state_type: type | None = None
) -> Recording:
    """A recording with `fn` applied to each string of the input and of the replies, and all else made again from those.

    If that changes which requests the flow makes, `Divergence` says where.
    """
    original = as_recording(recording)
    past = Redaction(original.entries, fn)
    session = begin_replay(flow, original, (), state_type, past)
    root = session.machine.root
    started = attrs.evolve(
        original.started,
        input=root.schema.encode(root.state),
        patch=None,
        forgotten=session.machine.forgotten,
        fork_patch=(at := past.fork_patch) and attrs.evolve(at, writes=past.writes(root.schema, at.writes)),
        meta=past.mapped(Any, original.started.meta),
        thread=original.started.thread and fn(original.started.thread),
    )
    Driver(lambda: session).block()
    *entries, ended = map(entry_of, session.machine.log)
    if past.ended is not None and isinstance(ended, Ended):
        entries.append(attrs.evolve(ended, time=past.ended.time))
    return Recording([started, *entries], root.schema.cls)
