"""A worker: a loop that claims the runs of one flow as they fall due, and passes on their orders."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count, groupby
from typing import NamedTuple

import anyio

from flowcore.core import JournalError
from flowcore.journal.queue import adding, bell, claiming, orders, pieces
from flowcore.journal.queue.claiming import Claim
from flowcore.journal.queue.orders import Order
from flowcore.journal.queue.pieces import Piece
from flowcore.runtime.engine.following import Feeds, in_journal
from flowcore.runtime.engine.hosting import Hosted, Served
from flowcore.runtime.engine.sigterm import ending_on_sigterm
from flowcore.runtime.tasks import Alarm, spawn

_SWEEP = 1.0  # Orphans, and turns whose thread has been freed by other means, are looked for this often.
_PASSED_FOR = 60.0  # A run that this worker had to leave is tried again after so many seconds.
# Runs that have lost this many workers are taken one at a time, so that one which kills takes no others down with it.
_SUSPECT = 2
# A worker that had room for all that was due waits before it claims again: so long for each run after the first, up to
# a limit. In a burst, one transaction then takes many runs, and a run that comes alone waits for nothing.
_BATCHING, _LONGEST_BATCHING = 0.01, 0.04
_FLUSH = 0.05
_FLUSHING_SHARE = 0.1  # Storing tokens takes no more than about this part of the time.

_log = logging.getLogger("flowcore")


class _Look(NamedTuple):
    claims: list[Claim]
    orders: list[tuple[int, Order]]
    due: float | None


class Worker:
    def __init__(self, served: Served, feeds: Feeds, concurrency: int, poll: float) -> None:
        self._served, self._feeds, self._concurrency, self._poll = served, feeds, concurrency, poll
        self.queue, self._database = served.queue, served.journal.database
        self._loop = asyncio.get_running_loop()
        self._hosted: dict[int, Hosted] = {}
        self._passed: dict[int, float] = {}
        self._over: list[tuple[int, int]] = []  # The pieces of these runs and lives are to be dropped.
        self._alarm, self._flush_alarm = Alarm(), Alarm()
        self._stopping = threading.Event()
        self._is_serving = True
        self._stopped = asyncio.Event()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """A second interruption stops the calls that are in flight, rather than wait for them."""
        await in_journal(self._served.journal, self._prepare)
        if self._database.remote:
            listen = partial(bell.listen, self._database, self.queue, self.wake, self._stopping)
            threading.Thread(target=listen, name="flowcore bell", daemon=True).start()
        spawn(self._serve, self._stop)
        spawn(self._flush, self._stop)
        async with ending_on_sigterm(self._stop):
            try:
                yield
            finally:
                self._stop()
                interruption = None
                with anyio.CancelScope(shield=True):
                    while not self._stopped.is_set():
                        try:
                            await self._stopped.wait()
                        except asyncio.CancelledError as again:
                            self._stop(at_once=True)
                            interruption = again
                if interruption is not None:
                    raise interruption

    def wake(self) -> None:
        """Any thread may call this."""
        with suppress(RuntimeError):  # The loop has gone.
            self._loop.call_soon_threadsafe(lambda: self._alarm.ring())

    def _stop(self, at_once: bool = False) -> None:
        self._stopping.set()
        for hosted in self._hosted.values():
            hosted.give_back(at_once)
        self._alarm.ring()

    # Claiming.

    async def _serve(self) -> None:
        swept, nap, trouble = -math.inf, 0.0, ""
        # A database that rings needs no polling. On one that does not, an idle worker looks less often.
        idle = _SWEEP if self._database.remote else 3 * self._poll
        while self._hosted or not self._stopping.is_set():
            self._alarm, now = Alarm(), time.monotonic()
            if sweeps := now - swept >= _SWEEP:
                swept, self._passed = now, {number: until for number, until in self._passed.items() if until > now}
            room = 0 if self._stopping.is_set() else self._concurrency - len(self._hosted)
            has_suspect = any(hosted.deaths >= _SUSPECT for hosted in self._hosted.values()) if sweeps else True
            try:
                look = partial(self._look, room, {*self._passed, *self._hosted}, sweeps, has_suspect)
                (claims, sent, due), trouble = await in_journal(self._served.journal, look), ""
            except Exception as error:
                if trouble != (trouble := str(error)):
                    _log.warning("The worker goes on trying. %s", error, exc_info=not isinstance(error, JournalError))
                await self._alarm.wait(min(0.25, idle))
                continue
            taken = len(claims)
            while claims:
                self._host(claims.pop(0))
            for number, order in sent:
                if number in self._hosted:
                    self._hosted[number].deliver(order)
            longest = min(idle, _SWEEP) if self._database.remote or not self._hosted else self._poll
            if due is None or len(self._hosted) >= self._concurrency or self._stopping.is_set():
                nap = longest
            elif due > time.time():
                nap = min(longest, due - time.time())
            else:  # What is due may be in another's hands for a while yet.
                nap = 0.0 if taken else min(self._poll, max(0.002, 2 * nap))
            if self._hosted or not self._stopping.is_set():
                await self._alarm.wait(nap)
            rest = now + min((taken - 1) * _BATCHING, _LONGEST_BATCHING) - time.monotonic()
            if taken < room and rest > 0 and not self._stopping.is_set():
                await Alarm().wait(rest)
        self._is_serving = False
        self._flush_alarm.ring()

    def _prepare(self) -> None:
        """A journal that cannot be written is refused now, and one of an earlier format is brought up to date."""
        with self._database.writing():
            pass

    def _look(self, room: int, passing: set[int], sweeps: bool, has_suspect: bool) -> _Look:
        database, queue = self._database, self.queue
        if sweeps:
            adding.unblock(database, queue=queue)
        with database.reading() as db:
            due, has_orders = claiming.peek(db, queue, passing)
            sent, missed = orders.undelivered(db, queue) if has_orders else ([], set())
            orphans = claiming.orphans(database, db, queue, passing) if sweeps and room else []
        if missed:
            orders.redeliver(database, missed)
            due = 0.0
        suspects = [] if has_suspect else [number for number, deaths in orphans if deaths >= _SUSPECT]
        lost = [*suspects[:1], *(number for number, deaths in orphans if deaths < _SUSPECT)][:room]
        if not (lost or (room and due is not None and due <= time.time())):
            return _Look([], sent, due)
        return _Look(claiming.claim(database, queue, time.time(), room, passing, lost), sent, due)

    def _host(self, claim: Claim) -> None:
        number = claim.writer.number
        hosted = self._hosted[number] = Hosted(self._served, claim, self._feeds.host(claim.run_id, number))
        if self._stopping.is_set():
            hosted.give_back()
        spawn(partial(self._carry, hosted), hosted.cancel)
        self._flush_alarm.ring()

    async def _carry(self, hosted: Hosted) -> None:
        number, ended = hosted.claim.writer.number, None
        try:
            ended = await hosted.carry()
        finally:
            # A run that has ended leaves nothing to look for, unless there was no room, or its thread has more turns.
            was_full = len(self._hosted) == self._concurrency
            if ended is None or hosted.claim.thread or was_full or self._stopping.is_set():
                self._alarm.ring()
            del self._hosted[number]
            self._feeds.unhost(hosted.feed, ended)
            if hosted.is_left:
                self._passed[number] = time.monotonic() + _PASSED_FOR
            if hosted.is_streaming or hosted.claim.was == "running":
                self._over.append((number, len(hosted.feed.entries)))

    # Tokens.

    async def _flush(self) -> None:
        """Store the text that has come since the last time, of all runs in one transaction."""
        keys, pause = count(), _FLUSH
        try:
            while self._is_serving or self._over:
                self._flush_alarm = Alarm()
                if not (self._hosted or self._over):
                    await self._flush_alarm.wait(None)
                    continue
                await Alarm().wait(pause if self._is_serving else 0)
                new, over, self._over = list(self._new_pieces(next(keys))), self._over, []
                began = time.monotonic()
                if new or over:
                    try:
                        await in_journal(self._served.journal, partial(pieces.store, self._database, new, over))
                    except JournalError:
                        self._try_again(new, over)
                pause = min(1.0, max(_FLUSH, (time.monotonic() - began) / _FLUSHING_SHARE))
        finally:
            self._stopped.set()

    def _new_pieces(self, count: int) -> Iterator[tuple[int, int, list[Piece]]]:
        for number, hosted in self._hosted.items():
            if hosted.pieces and (some := _joined(hosted.pieces, hosted)):
                hosted.is_streaming = True
                yield number, pieces.key_of(hosted.life, count), some
            hosted.pieces.clear()

    def _try_again(self, new: list[tuple[int, int, list[Piece]]], over: list[tuple[int, int]]) -> None:
        """It is not known whether these were stored, so each text is taken back and stored whole."""
        self._over += over if self._is_serving else []
        for number, _, _ in new:
            if (hosted := self._hosted.get(number)) is not None:
                hosted.pieces = [
                    Piece(address, live.node, *piece)
                    for address, live in hosted.feed.texts.items()
                    for piece in (("reset", ""), ("reasoning", live.reasoning), ("text", live.text))
                ]


def _joined(some: list[Piece], hosted: Hosted) -> list[Piece]:
    """Neighbours of one kind as one piece. An effect that has finished has its text in its outcome."""
    in_flight = sorted((piece for piece in some if piece.address in hosted.feed.texts), key=lambda piece: piece.address)
    alike = groupby(in_flight, lambda piece: piece._replace(text=""))
    return [kind._replace(text="".join(piece.text for piece in run)) for kind, run in alike]
