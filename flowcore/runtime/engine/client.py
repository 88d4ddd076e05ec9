"""Starting, answering, following and cancelling runs in a journal, and serving them."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack
from weakref import WeakKeyDictionary

from flowcore.core import AnswerError, FlowError, Handlers, JournalError, Limits, Node, Patch
from flowcore.core.machine import Event, Pending
from flowcore.core.values import brief
from flowcore.journal import Journal, Recording
from flowcore.journal.queue import orders
from flowcore.journal.queue.adding import Place
from flowcore.runtime.engine import steering, turns
from flowcore.runtime.engine.following import Feeds, in_journal
from flowcore.runtime.engine.hosting import HandlersFor, Served
from flowcore.runtime.engine.names import queue_of
from flowcore.runtime.engine.results import run_of, run_that_never_began
from flowcore.runtime.engine.turns import IfBusy, Turn
from flowcore.runtime.engine.worker import Worker
from flowcore.runtime.entry import checked
from flowcore.runtime.options import NO_HANDLERS, JournalLike, Observer, Setup, broadcast, check_concurrency
from flowcore.runtime.result import Run
from flowcore.runtime.starting import NewRun, check_upgrade
from flowcore.runtime.tasks import on_a_loop

S = TypeVar("S")
T = TypeVar("T")

_STUCK = 10.0  # A caller who has waited so many seconds for a run that no worker takes is told so.
_VERDICT = 2.0  # An answer that could not be checked here waits so many seconds for a worker to take or refuse it.
_YEAR_10000 = 253_402_300_800  # A later time than this was most likely given in milliseconds.

_log = logging.getLogger("flowcore")


class StartOptions(TypedDict, total=False):
    """The keywords of `start`."""

    run_id: str | None
    thread: str | None
    meta: Mapping[str, Any] | None
    limits: Limits | None
    if_busy: IfBusy
    replaces: str | None
    at: float | datetime | None


class ResumeOptions(TypedDict, total=False):
    """The keywords of `aresume`."""

    answers: Mapping[str, Any] | None
    limits: Limits | None
    state_type: type | None


def due_at(at: float | datetime | None) -> float:
    """When a run is to start, in seconds since the epoch. A datetime with no time zone is local."""
    if at is None or isinstance(at, datetime):
        return time.time() if at is None else at.timestamp() if at.year >= 1970 else 0.0
    if isinstance(at, bool) or not isinstance(at, int | float) or not abs(at) < _YEAR_10000:
        raise FlowError(f"at= takes a datetime, or seconds since the epoch such as time.time() + 60, not {brief(at)}.")
    return float(at)


class Engine:
    """Runs that go on with nobody holding them, in a journal that a few workers share. Its async methods need asyncio.

    A process needs only one. Its followers then share one look at the journal every `poll` seconds, and hear of the
    runs of its own workers at once.
    """

    def __init__(self, journal: JournalLike, *, poll: float = 0.05) -> None:
        if isinstance(poll, bool) or not (isinstance(poll, int | float) and 0 < poll < math.inf):
            raise FlowError(f"poll takes a number of seconds above 0, not {poll!r}.")
        self.journal = journal if isinstance(journal, Journal) else Journal(journal)
        self._poll = poll
        self._flows: dict[str, tuple[Node[Any, Any], type | None]] = {}
        self._workers: list[Worker] = []
        self._feeds_by_loop: WeakKeyDictionary[asyncio.AbstractEventLoop, Feeds] = WeakKeyDictionary()

    @asynccontextmanager
    async def worker(
        self,
        flow: Node[Any, Any],
        handlers: Handlers[Any] | HandlersFor = NO_HANDLERS,
        *,
        concurrency: int = 100,
        state_type: type | None = None,
        observers: Iterable[Observer] = (),
        upgrade: bool = False,
        renamed: Mapping[str, str] | None = None,
    ) -> AsyncIterator[None]:
        """Serve `flow` inside this block, with up to `concurrency` runs at once.

        `handlers` may be a function of a run's summary, which is called each time that the run is taken. Leaving the
        block, as SIGTERM and Ctrl-C do, lets effects in flight finish, and gives the runs back for another worker.
        `upgrade` and `renamed` are as `resume` has them, for every run that this worker takes.
        """
        queue, chooses = queue_of(flow), callable(handlers) and not isinstance(handlers, Handlers)
        check_concurrency(concurrency)
        given: Any = handlers
        setup = Setup(NO_HANDLERS if chooses else given, None, [broadcast(observers)] if observers else (), state_type)
        check_upgrade(flow, setup := setup._replace(upgrade=upgrade, renamed=renamed))
        if not chooses:
            setup.check_handlers(flow.compiled)
        served = Served(self.journal, flow, queue, setup, given if chooses else None)
        worker, self._flows[queue] = Worker(served, self._feeds, concurrency, self._poll), (flow, state_type)
        self._workers.append(worker)
        try:
            async with worker.working():
                yield
        finally:
            self._workers.remove(worker)

    def run(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
        """Run `flow` on its workers, until it ends or pauses. If the caller goes away, the run goes on."""
        return on_a_loop(partial(self.arun, flow, state, raises=raises, **options))

    async def arun(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
        """`start` a run and `wait` for it. Cancelling this call does not cancel the run."""
        cls = None if isinstance(state, Patch) else type(state)
        return await self.wait(flow, await self.start(flow, state, **options), raises=raises, state_type=cls)

    def resume(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, **options: Unpack[ResumeOptions]
    ) -> Run[S]:
        """Answer a run, or go on with one that failed or was cancelled, and wait until it ends or pauses."""
        return on_a_loop(partial(self.aresume, flow, run_id, raises=raises, **options))

    async def aresume(
        self,
        flow: Node[S, Any],
        run_id: str,
        *,
        raises: bool = True,
        answers: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        state_type: type | None = None,
    ) -> Run[S]:
        """`resume`, for async code."""
        send = partial(steering.resume, self.journal, flow, run_id, answers or {}, limits, state_type)
        await self._confirm(await self._steer(run_id, send), math.inf)
        return await self.wait(flow, run_id, raises=raises, state_type=state_type)

    async def start(
        self,
        flow: Node[S, Any],
        state: S | Patch[S],
        *,
        run_id: str | None = None,
        thread: str | None = None,
        meta: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        if_busy: IfBusy = "reject",
        replaces: str | None = None,
        at: float | datetime | None = None,
    ) -> str:
        """Queue a run, for now or for the time `at`, and give its id. A known id with the same input starts nothing.

        `if_busy` says what to do if the thread has a turn that has not ended: raise `ThreadBusy`, `"queue"` behind it,
        or `"interrupt"` it. A turn that `replaces` the thread's last starts from the state that that one started from.
        """
        place, new = Place(queue_of(flow), due_at(at)), NewRun(flow, state, run_id, meta)
        self._flows.setdefault(place.queue, (flow, None))

        def enqueue() -> str:
            run_id, ahead = turns.enqueue(self.journal, new, limits, Turn(thread, if_busy, replaces), place)
            steering.interrupt(self.journal, ahead)
            self._wake_workers()
            return run_id

        return await in_journal(self.journal, enqueue)

    async def wait(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, state_type: type | None = None
    ) -> Run[S]:
        """The run, once it has ended or paused. This waits out a database that goes away."""
        telling = asyncio.create_task(self._tell_if_stuck(run_id))
        try:
            entries, never_began = await self._feeds.settled(run_id)
        finally:
            telling.cancel()
        recording = Recording(entries)
        if never_began:
            run = run_that_never_began(recording)
        elif recording.status == "done":
            run = run_of(flow, recording, state_type)
        else:  # The flow's code goes through the recording, which may take a while.
            run = await asyncio.to_thread(run_of, flow, recording, state_type)
        run.journal = self.journal
        return checked(run, raises)

    def follow(self, run_id: str, after: str | None = None) -> AsyncIterator[Event]:
        """A run's events, from its start or `after` the one with this cursor, until it has ended or paused.

        Requests, replies and patches are JSON data. Leaving the loop cancels nothing.
        """
        return self._feeds.follow(run_id, after)

    async def answer(self, run_id: str, answers: Mapping[str, Any], *, token: str | None = None) -> bool:
        """Answer by the ids or keys of `pending`, and do not wait for what follows.

        With the `token` of a pause, the answers are for that pause alone. Repeating them does nothing, and gives False.
        """
        sent = await self._steer(run_id, partial(steering.answer, self.journal, run_id, answers, token, self._flows))
        await self._confirm(sent, _VERDICT)
        return sent is not None

    async def pending(self, run_id: str) -> tuple[Pending, ...]:
        """What waits for a person, also while other branches run on. Each `request` is JSON data."""
        return await in_journal(self.journal, partial(steering.pending, self.journal, run_id))

    async def recording(self, run_id: str) -> Recording:
        """All that the run has done so far."""
        return await in_journal(self.journal, partial(self.journal.recording, run_id))

    async def cancel(self, run_id: str) -> None:
        """Cancel a run, whichever worker has it, and do not wait for that.

        Its clean-up effects run, unless it is paused or has not started: then it just ends, for good.
        """
        await self._steer(run_id, partial(steering.cancel, self.journal, run_id))

    def __repr__(self) -> str:
        return f"<Engine: {self.journal.database.name}>"

    @property
    def _feeds(self) -> Feeds:
        loop = asyncio.get_running_loop()
        return self._feeds_by_loop.get(loop) or self._feeds_by_loop.setdefault(loop, Feeds(self.journal, self._poll))

    def _wake_workers(self) -> None:
        for worker in tuple(self._workers):
            worker.wake()

    async def _tell_if_stuck(self, run_id: str) -> None:
        await asyncio.sleep(_STUCK)
        with suppress(JournalError):
            run = await in_journal(self.journal, partial(self.journal.summary, run_id))
            if run and run.status == "queued" and (run.note or not self._workers) and (run.wake_at or 0) < time.time():
                why = run.note or f"Is a worker serving the flow {run.queue!r}?"
                _log.warning("Run %s is still queued. %s", run_id, why)
            elif run and run.status == "interrupted" and run.queue is None:
                _log.warning("Run %s was interrupted, and no worker takes a plain run. Resume or cancel it.", run_id)

    async def _steer(self, run_id: str, work: Callable[[], T]) -> T:
        result = await in_journal(self.journal, work)
        self._feeds.unsettle(run_id)
        self._wake_workers()
        return result

    async def _confirm(self, sent: steering.Sent | None, seconds: float) -> None:
        """Raise a worker's refusal of an order that could not be checked here, if it comes within `seconds`."""
        give_up = time.monotonic() + seconds
        while sent is not None and not sent.are_checked and time.monotonic() < give_up:
            await asyncio.sleep(self._poll)
            ask = partial(orders.verdict, self.journal.database, sent.number, sent.order.id)
            if isinstance(verdict := await in_journal(self.journal, ask), str):
                raise AnswerError(verdict)
            if verdict:
                return
