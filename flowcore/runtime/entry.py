"""The entry points. Each gets a session from `stored` or `starting`, and hands it to the driver."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import attrs
from typing_extensions import TypeVar

from flowcore.core import Builtin, Handlers, Limits, Node, NotDone, Patch, Work
from flowcore.core.flow import check_node
from flowcore.core.history import Redaction
from flowcore.core.machine import Ended, Rules, entry_of
from flowcore.journal import Recording
from flowcore.journal.recording import RecordingLike, as_recording
from flowcore.runtime.driver import Driver
from flowcore.runtime.options import NO_HANDLERS, JournalLike, Observer, Setup
from flowcore.runtime.result import Run
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun, fork_of, recorded_input, start_effect, start_replay
from flowcore.runtime.stored import open_resume, open_run
from flowcore.runtime.superseding import open_superseding

S = TypeVar("S")
N = TypeVar("N")
T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    """The keywords of `run`, for its overloads."""

    journal: JournalLike | None
    run_id: str | None
    thread: str | None
    meta: Mapping[str, Any] | None
    limits: Limits | None
    observers: Iterable[Observer]
    raises: bool


@overload
def run(flow: Node[S, Builtin], state: S | Patch[S], **options: Unpack[RunOptions]) -> Run[S]: ...
@overload
def run(flow: Node[S, N], state: S | Patch[S], handlers: Handlers[N], **options: Unpack[RunOptions]) -> Run[S]: ...
def run(
    flow: Any,
    state: Any,
    handlers: Any = NO_HANDLERS,
    *,
    journal: JournalLike | None = None,
    run_id: str | None = None,
    thread: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[Any]:
    """Run `flow` from `state`, with `handlers` performing its requests.

    With a `journal` (a `Journal`, a path or a URL), the run survives its process. A `run_id` that the journal has gives
    that run, and repeats nothing. With a `thread`, `state` is a patch to the last state of the thread. `meta` is for
    finding the run again, and `observers` are called with each event. A failure raises, unless `raises=False`.
    """
    opening = partial(open_run, NewRun(flow, state, run_id, meta), Setup(handlers, limits, observers), journal, thread)
    return checked(Driver(opening, journal).block(), raises)


@overload
async def arun(flow: Node[S, Builtin], state: S | Patch[S], **options: Unpack[RunOptions]) -> Run[S]: ...
@overload
async def arun(
    flow: Node[S, N], state: S | Patch[S], handlers: Handlers[N], **options: Unpack[RunOptions]
) -> Run[S]: ...
async def arun(
    flow: Any,
    state: Any,
    handlers: Any = NO_HANDLERS,
    *,
    journal: JournalLike | None = None,
    run_id: str | None = None,
    thread: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[Any]:
    """`run`, on asyncio or trio."""
    opening = partial(open_run, NewRun(flow, state, run_id, meta), Setup(handlers, limits, observers), journal, thread)
    return checked(await Driver(opening, journal).drive(), raises)


def resume(
    flow: Node[S, N],
    journal: JournalLike,
    run_id: str,
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    answers: Mapping[str, Any] | None = None,
    upgrade: bool = False,
    renamed: Mapping[str, str] | None = None,
    state_type: type | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[S]:
    """Go on with a run that paused, failed, was cancelled or lost its process. No finished effect is repeated.

    `answers` are by the ids of `Run.pending`. `limits` default to those that the run had.

    With `upgrade`, the flow may have changed: the run's past stands, and its future follows the new code. `renamed`
    maps nodes' old names to their new ones. `Run.upgrade` says what was skipped and what was removed.
    """
    setup = Setup(handlers, limits, observers, state_type, upgrade=upgrade, renamed=renamed)
    opening = partial(open_resume, flow, journal, run_id, answers, setup)
    return checked(Driver(opening, journal).block(), raises)


async def aresume(
    flow: Node[S, N],
    journal: JournalLike,
    run_id: str,
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    answers: Mapping[str, Any] | None = None,
    upgrade: bool = False,
    renamed: Mapping[str, str] | None = None,
    state_type: type | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[S]:
    """`resume`, on asyncio or trio."""
    setup = Setup(handlers, limits, observers, state_type, upgrade=upgrade, renamed=renamed)
    opening = partial(open_resume, flow, journal, run_id, answers, setup)
    return checked(await Driver(opening, journal).drive(), raises)


def fork(
    flow: Node[S, Any],
    recording: RecordingLike,
    handlers: Handlers[Any] = NO_HANDLERS,
    *,
    state: S | None = None,
    at: str | None = None,
    patch: Patch[S] | None = None,
    replies: Mapping[str, Any] | None = None,
    live: Collection[type] = (),
    allow_unsafe: bool = False,
    supersede: bool = False,
    state_type: type | None = None,
    journal: JournalLike | None = None,
    run_id: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[S]:
    """A new run that reuses each successful outcome of `recording` whose address and request still match.

    `state` is another input. `at` is a node's name or an address from which all goes live, after `patch` is written.
    `replies` are what-ifs by address, and `live` the kinds of request never to reuse. An unsafe effect that would go
    live pauses the fork, unless `allow_unsafe`.

    With `supersede`, the fork takes the original's place in `journal`, with its thread, and the original is closed.
    It reuses every unsafe effect that happened, or else is refused with a `Divergence`. Further ones go live.
    """
    new = NewRun(flow, state, run_id, meta)
    of = partial(fork_of, new, at=at, patch=patch, replies=replies, live=live, allow_unsafe=allow_unsafe)
    driver = _fork(of, as_recording(recording), supersede, Setup(handlers, limits, observers, state_type), journal)
    return checked(driver.block(), raises)


async def afork(
    flow: Node[S, Any],
    recording: RecordingLike,
    handlers: Handlers[Any] = NO_HANDLERS,
    *,
    state: S | None = None,
    at: str | None = None,
    patch: Patch[S] | None = None,
    replies: Mapping[str, Any] | None = None,
    live: Collection[type] = (),
    allow_unsafe: bool = False,
    supersede: bool = False,
    state_type: type | None = None,
    journal: JournalLike | None = None,
    run_id: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Run[S]:
    """`fork`, on asyncio or trio."""
    new = NewRun(flow, state, run_id, meta)
    of = partial(fork_of, new, at=at, patch=patch, replies=replies, live=live, allow_unsafe=allow_unsafe)
    driver = _fork(of, as_recording(recording), supersede, Setup(handlers, limits, observers, state_type), journal)
    return checked(await driver.drive(), raises)


def _fork(
    of: Callable[..., NewRun], recording: Recording, supersede: bool, setup: Setup, journal: JournalLike | None
) -> Driver:
    of = partial(of, state_type=setup.state_type, supersede=supersede)
    if supersede:
        return Driver(partial(open_superseding, of, recording, setup, journal), journal)
    return Driver(partial(open_run, of(recording), setup, journal), journal)


def perform(
    effect: Work[T, N],
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
) -> T:
    """The result of one effect or request, outside any flow."""
    session = start_effect(effect, Setup(handlers, limits, observers))
    return value_of(session, Driver(lambda: session).block())  # type: ignore[no-any-return]


async def aperform(
    effect: Work[T, N],
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
) -> T:
    """`perform`, on asyncio or trio."""
    session = start_effect(effect, Setup(handlers, limits, observers))
    return value_of(session, await Driver(lambda: session).drive())  # type: ignore[no-any-return]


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
    setup = Setup(observers=observers, state_type=state_type)
    return checked(Driver(partial(start_replay, flow, as_recording(recording), setup)).block(), raises)


def redact(
    flow: Node[Any, Any], recording: RecordingLike, fn: Callable[[str], str], *, state_type: type | None = None
) -> Recording:
    """A recording with `fn` applied to each string of the input and of the replies, and all else made again from those.

    If that changes which requests the flow makes, `Divergence` says where.
    """
    original, setup = as_recording(recording), Setup(state_type=state_type)
    past = Redaction(original.entries, fn)
    schema, state = recorded_input(check_node(flow, "redact"), original, setup)
    started = past.first_entry(schema, state)
    session = start_replay(flow, original, setup, past, Rules.of(started))
    Driver(lambda: session).block()
    *entries, ended = map(entry_of, session.machine.log)
    if past.ended is not None and isinstance(ended, Ended):
        entries.append(attrs.evolve(ended, time=past.ended.time))
    return Recording([started, *entries], schema.cls)


def value_of(session: Session, run: Run[Any]) -> Any:
    if checked(run, True).pending:
        raise NotDone("perform cannot pause for a question. Answer it with a handler, such as fake(AskHuman, ...).")
    return session.ending.value


def checked(run: Run[S], raises: bool) -> Run[S]:
    if raises and run.status == "failed" and run.error is not None:
        raise run.error
    return run
