"""One run in a worker, from its claim until it ends, pauses or is put aside.

This is a resume by the live driver. What it adds is that orders reach the run as it goes, and that the run can be put
aside in the middle. That writes no end: the recording just stops, as after a crash with nothing in flight.
"""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from flowcore.core import AnswerError, Cancelled, FlowcoreError, Handlers, JournalError, Node, RunBusy, ThreadBusy
from flowcore.core.machine import (
    Ended,
    Entry,
    Event,
    Failure,
    Job,
    Outcome,
    Resumed,
    RunEnded,
    entry_of,
)
from flowcore.journal import Journal, Recording, RunSummary, RunUsage, batches
from flowcore.journal.database import Connection, Setback, persist
from flowcore.journal.queue import adding, claiming, orders
from flowcore.journal.queue.claiming import Claim
from flowcore.journal.queue.orders import Order
from flowcore.journal.queue.pieces import Glance, Piece
from flowcore.journal.runs import rows
from flowcore.runtime.driver import LONGEST_NAP, Driver
from flowcore.runtime.engine import turns
from flowcore.runtime.engine.answers import Resumption, loads, waiting
from flowcore.runtime.engine.following import Feed, in_journal
from flowcore.runtime.engine.telling import piece_of
from flowcore.runtime.options import Setup
from flowcore.runtime.recorder import Recorder
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun, start_resume

HandlersFor: TypeAlias = Callable[[RunSummary], Handlers[Any] | Awaitable[Handlers[Any]]]

MOST_DEATHS = 5
# A run stays in memory through a wait that is shorter than this, and than resuming it would be worth.
_SHORT_WAIT, _WAIT_AN_ENTRY = 1.0, 0.002

_log = logging.getLogger("flowcore")


class Served(NamedTuple):
    """What a worker serves. With `handlers_for`, each run gets the handlers that it gives, in place of `setup`'s."""

    journal: Journal
    flow: Node[Any, Any]
    queue: str
    setup: Setup
    handlers_for: HandlersFor | None


class _Aside(BaseException):
    """The run goes no further here, and is to wait as the arguments of `Rest` say."""

    def __init__(self, *how: Any, **more: Any) -> None:
        self.rest = claiming.Rest(*how, **more)


class _Over(BaseException):
    """The run has been ended without a session."""


class Hosted(Driver):
    """`pieces` has the text that is not in the journal yet. A run `is_left` if this code cannot resume it."""

    is_steered = True
    worth_a_write = 0.25  # Among many runs even an instant call seems to take a while, as it waits for the event loop.
    is_left = is_streaming = False

    _leave_by = math.inf
    _is_shutting_down = _is_disowned = False
    _given: Order | None = None  # The resume began with this order's answers.
    _earlier: Sequence[Entry] = ()

    def __init__(self, served: Served, claim: Claim, feed: Feed) -> None:
        super().__init__(self._resume, served.journal)
        self._served, self._setup, self.claim, self.feed = served, served.setup, claim, feed
        self.reader_is_behind = lambda: self._leave_by < math.inf  # This holds back all calls that have not started.
        self.deaths, self.life = claim.deaths, 0
        self.pieces: list[Piece] = []
        self._orders: list[Order] = []
        self._known: set[str] = set()
        self._spent: list[str] = []  # These orders go with the next write.
        self._written: list[Entry] = []

    # For the worker.

    async def carry(self) -> Glance | None:
        """Take the run as far as it goes, and let go of it. Say how it stands, if it has ended."""
        self._has_loop = True
        try:
            await self._choose_handlers()
            if self._is_at_hand:
                self._open()
            await self._drive()
        except (Exception, _Aside) as error:
            self._crash = error
        if self._is_disowned and self._is_stored and self._crash is None:
            self.claim.writer.lease = None
        if self.claim.writer.lease is not None or self.claim.thread is not None:
            await in_journal(self._served.journal, self._let_go)
        self._crash = self.claim.writer.also = None  # These are cycles, which would keep the run in memory for a while.
        last = self.feed.entries[-1] if self.run is not None else None
        has_ended = isinstance(last, Ended) and last.status != "paused" and self.session.recorder is not None
        return Glance(self.claim.writer.size, -1, False, True) if has_ended and self._is_stored else None

    def deliver(self, order: Order) -> None:
        if order.id not in self._known:
            self._known.add(order.id)
            self._orders.append(order)
            self.wake()

    def give_back(self, at_once: bool = False) -> None:
        """Start no more calls, and put the run aside once those in flight have ended or have had `Limits.grace`."""
        grace = 0 if at_once or self.session is None else self.session.machine.limits.grace
        self._leave_by = min(self._leave_by, time.monotonic() + grace)
        self.wake()

    def cancel(self, interruption: BaseException | None = None) -> None:
        """The event loop is shutting down, which is no reason to cancel a run."""
        self._is_shutting_down = True
        self.give_back()

    # Opening.

    async def _choose_handlers(self) -> None:
        journal, choose = self._served.journal, self._served.handlers_for
        if choose is not None and (summary := await in_journal(journal, partial(journal.summary, self.claim.run_id))):
            handlers = choose(summary)
            if inspect.isawaitable(handlers):
                handlers = await self._unless_leaving(handlers)
            self._setup = self._setup._replace(handlers=handlers)

    async def _unless_leaving(self, handlers: Awaitable[Handlers[Any]]) -> Handlers[Any]:
        """A look-up that hangs does not keep the worker from stopping."""
        choosing = asyncio.ensure_future(handlers)
        choosing.add_done_callback(lambda _: self.wake())
        while not choosing.done() and self._leave_by == math.inf:
            await self._sleep(None)
        if choosing.cancel() or choosing.cancelled():
            raise _Aside("queued", time.time())
        return choosing.result()

    def _resume(self) -> Session:
        claim, (journal, flow, *_), writer = self.claim, self._served, self.claim.writer
        entries, sent = self._read()
        self._earlier = entries
        writer.recall(entries)
        if claim.deaths >= MOST_DEATHS:
            message = f"{claim.deaths} workers in a row died while they had this run. See their logs, and resume it."
            raise self._fail(Failure(message, "worker_lost"))
        if claim.is_unbegun:
            self._earlier = entries = [self._begin()]
        how = self._first_of(sent)
        # The time is the order's, so that an answer which came in time counts even if no worker did.
        now = time.time() if self._given is None else self._given.time
        setup = self._setup._replace(
            limits=how.limits, clock=lambda: now, observers=[self._note, *self._setup.observers]
        )
        recording = Recording(entries)
        setup.check_handlers(flow.compiled, {visit.node for visit in recording.stored.visits})
        session = start_resume(flow, recording, how.all_answers, setup)
        resumed = entry_of(session.machine.log[0])
        has_new_code = isinstance(resumed, Resumed) and (resumed.flow or resumed.restated)
        # Such a run resumes nothing.
        is_new = len(entries) == 1 and claim.was == "queued" and how.limits is None and not has_new_code
        session.clock, session.journal, self.life = time.time, journal, 0 if is_new else len(entries)
        session.recorder = Recorder(writer, session.machine.log, int(is_new), ExitStack())
        session.recorder.copy, writer.also = self._written, self._along_with
        self._sent = [order for order in sent if order is not self._given]
        return session

    @property
    def _is_at_hand(self) -> bool:
        """Whether the claim brought all of a new run along, so that opening it needs no journal and no thread."""
        claim = self.claim
        return claim.entries is not None and len(claim.entries) == 1 and not claim.is_unbegun

    def _read(self) -> tuple[list[Entry], list[Order]]:
        """The run's entries and orders. One that has never started is cancelled with no order, so it has none."""
        claim, writer = self.claim, self.claim.writer
        if self._is_at_hand:
            writer.size = 1
            return claim.entries or [], []
        with writer.database.reading() as db:
            entries = claim.entries or rows.entries(writer.database, db, claim.run_id, writer.number)
            writer.size = 1 if len(entries) == 1 else batches.count(db, writer.number)
            is_untouched = len(entries) == 1 and claim.was == "queued" and not claim.is_unbegun
            return entries, [] if is_untouched else orders.of_run(db, writer.number)

    def _begin(self) -> Entry:
        (journal, flow, _, setup, _), waited = self._served, Recording(self._earlier)
        try:
            return turns.begin(journal, self.claim.writer, NewRun(flow, None), waited, setup.state_type)
        except ThreadBusy:
            raise _Aside("queued", time.time() + 0.05, blocked=True) from None
        except (ValueError, TypeError) as error:  # The state's own validators refuse the turn.
            raise self._fail(Failure.of(error)) from None

    def _first_of(self, sent: list[Order]) -> Resumption:
        """How the run is to go on. If nothing is left of the orders that woke it, it goes back to rest."""
        last, now = self._earlier[-1], time.time()
        pending = {one.id for one in waiting(self._earlier)} if sent else set()
        for order in sent:
            how = Resumption() if order.kind == "cancel" else loads(Resumption, order.text)
            how = how if order.kind == "resume" else how.only(pending)
            if order.kind == "resume" or how.all_answers:
                self._given = order
                return how
        if not isinstance(last, Ended):
            return Resumption()
        is_wanted = any(order.kind == "cancel" for order in sent) or (last.wake_at is not None and last.wake_at <= now)
        if last.status == "paused" and is_wanted:
            return Resumption()
        self._close([order.id for order in sent])
        raise _Aside(last.status, last.wake_at)

    def _fail(self, failure: Failure) -> _Over:
        state = Recording(self._earlier).stored.last_state
        self.claim.writer.write([Ended("failed", time.time(), state, failure, cut_short=True)])
        return _Over()

    # Running.

    async def _take_turns(self) -> bool:
        self.feed.restart(self._earlier)
        self.feed.notify()
        machine = self.session.machine
        if self._given is not None:
            self._known.add(self._given.id)
            self._orders = [order for order in self._orders if order.id != self._given.id]
            self._spent.append(self._given.id)
        for order in self._sent:
            self.deliver(order)
        if self._orders:  # A run that is to be cancelled must not start anything first.
            machine.advance(release=False)
            if machine.halted_by is None:
                await self._obey()
        return await super()._take_turns()

    async def _wait(self, at_most: float = LONGEST_NAP) -> None:
        session, left = self.session, self._leave_by - time.monotonic()
        if self._orders:
            return await self._obey()
        if not self._outcomes:
            is_idle = not (session.running or session.starting)
            if left <= 0 or (left < math.inf and is_idle and not session.is_cancelled):
                await self._put_aside("queued", time.time())
            due, worth_staying = session.due or 0, _SHORT_WAIT + len(self.feed.entries) * _WAIT_AN_ENTRY
            if is_idle and not session.machine.stopped_by and due - time.time() > worth_staying:
                await self._put_aside("sleeping", due if due < math.inf else None)
        await super()._wait(max(0.0, min(at_most, left)))

    async def _obey(self) -> None:
        machine, order = self.session.machine, self._orders.pop(0)
        if order.kind == "cancel":
            self.session.cancel()
        else:
            try:
                machine.answer(loads(Resumption, order.text).only(machine.pending).all_answers)
                self._spent.append(order.id)
            except AnswerError as refusal:
                with suppress(JournalError):
                    await self._use_journal(partial(self._close, [order.id], str(refusal)))
        if self._orders:
            await self._obey()

    async def _put_aside(self, status: str, wake_at: float | None) -> None:
        session = self.session
        session.keep_timers()
        await self._write(sync=False)
        log = session.machine.log
        log.tell(RunEnded, "paused", RunUsage.of(item for item in log if isinstance(item, Job)), None)
        log.watch = None
        raise _Aside(status, wake_at, pending=waiting(self.feed.entries) if session.machine.pending else ())

    async def _await(self, job: Job, begun: Any) -> None:
        """A call that the event loop's shutdown cut off has no outcome, as in a crash."""
        await super()._await(job, begun)
        if self._is_shutting_down and isinstance(self._outcomes[-1][2], Cancelled) and not self.session.running[job]:
            self._outcomes[-1] = (job, None, _Aside("queued", time.time()))

    def _note(self, event: Event) -> None:
        if piece := piece_of(event):
            self.pieces.append(piece)
            self.feed.add(piece)
            self.feed.notify()

    # The journal.

    async def _use_journal(self, work: Callable[[], object]) -> None:
        await super()._use_journal(work)
        if self._written:
            self.feed.extend(self._written)
            self.feed.notify()
            self._written.clear()
            self._spent.clear()

    def _along_with(self, db: Connection, entries: list[Entry]) -> None:
        number = self.claim.writer.number
        is_over = isinstance(entries[-1], Ended) and entries[-1].status != "paused"
        for order_id in [*self._known] if is_over else self._spent:  # A cancellation stays until the run has ended.
            orders.close(db, number, order_id)
        if self.deaths and any(isinstance(entry, Outcome) and entry.source == "handler" for entry in entries):
            claiming.acquit(db, number)
            self.deaths = 0
        if isinstance(entries[-1], Ended):  # This spares a transaction.
            self._is_disowned = self._served.journal.database.disown_with(db, number, self.claim.writer.lease)

    def _close(self, order_ids: list[str], refusal: str | None = None) -> None:
        def transact() -> None:
            with self._served.journal.database.writing() as db:
                for order_id in order_ids:
                    orders.close(db, self.claim.writer.number, order_id, refusal)

        persist(transact)

    @property
    def _is_stored(self) -> bool:
        recorder = self.session.recorder
        return recorder is not None and recorder.written == len(self.session.machine.log)

    def _let_go(self) -> None:
        """If the journal cannot be told how the run stands, it is an orphan, and any worker takes it again."""
        claim, database = self.claim, self._served.journal.database
        with suppress(JournalError):
            with claim.writer:
                if (aside := self._how_it_waits()) is not None:
                    claiming.put_back(claim.writer, self._served.queue, aside.rest)
            if claim.thread is not None:
                adding.unblock(database, thread=claim.thread)

    def _how_it_waits(self) -> _Aside | None:
        claim, error = self.claim, self._crash
        if error is None and self.run is not None and not self._is_stored:
            error = self.run.error
            if not isinstance(error, Setback | RunBusy):  # Another try would end the same way.
                with suppress(JournalError):
                    self._earlier = self._served.journal.recording(claim.run_id).entries
                    error = self._fail(Failure.of(error or JournalError("The run could not be stored.")))
        if error is None or isinstance(error, _Aside | _Over):
            return error if isinstance(error, _Aside) else None
        if isinstance(error, AnswerError) and self._given is not None:
            self._close([self._given.id], str(error))
            last = self._earlier[-1]
            status, wake_at = (last.status, last.wake_at) if isinstance(last, Ended) else ("queued", time.time())
            return _Aside(status, wake_at, f"An answer was refused: {error}")
        if isinstance(error, Setback):
            return _Aside("queued", time.time())
        is_own = isinstance(error, FlowcoreError)  # The text of any other error might hold a user's key.
        why = str(error) if is_own else f"{type(error).__name__} was raised in the worker. See its log."
        _log.warning("This worker leaves run %s. %s", claim.run_id, why, exc_info=None if is_own else error)
        had_gone_on = self.session and self.session.recorder and self.feed.entries[len(self._earlier) :]
        if isinstance(error, RunBusy) or had_gone_on:
            return None  # This counts as the death of its worker.
        self.is_left = True
        return _Aside("queued", time.time(), why) if claim.was == "running" else _Aside(claim.was, claim.wake_at, why)
