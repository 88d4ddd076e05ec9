"""Watching runs from any process.

A process keeps one feed for each run that it follows, however many followers that has, and one task polls the journal
for all its feeds together. A feed whose run a worker of this process has is not polled: the worker fills it directly.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, TypeVar

from flowcore.core import FlowError, JournalError
from flowcore.core.machine import Entry, Event, Outcome, Resumed, RunEnded
from flowcore.journal import Journal
from flowcore.journal.database import Connection, Setback
from flowcore.journal.queue import pieces
from flowcore.journal.queue.pieces import Glance, Piece
from flowcore.journal.runs import rows
from flowcore.runtime.engine.telling import Live, Teller
from flowcore.runtime.tasks import Alarm, on_journals_thread

T = TypeVar("T")

_UNREAD = Glance(0, -1, False, False)
_OUTAGE_NAP = 0.25


async def in_journal(journal: Journal, work: Callable[[], T]) -> T:
    """Do `work` with the event loop free."""
    result: T = await on_journals_thread(journal.database.name, work)
    return result


class _News(NamedTuple):
    """What a feed lacks. If the news are `whole`, they take the place of all that it has."""

    glance: Glance
    whole: bool
    entries: list[Entry]
    pieces: list[tuple[int, Piece]]


class Feed:
    """What this process knows of one run."""

    def __init__(self, run_id: str, number: int) -> None:
        self.run_id, self.number = run_id, number
        self.entries: list[Entry] = []
        self.texts: dict[str, Live] = {}
        self.glance = _UNREAD
        self.error: JournalError | None = None
        self.users = 0
        self.is_hosted = False
        self.version = 0  # A reading that began under another version is out of date.
        self.life = 0
        self._finished: set[str] = set()
        self._waiters: list[asyncio.Future[None]] = []

    def restart(self, entries: Sequence[Entry]) -> None:
        """Followers hold the list of entries, so it is changed in place. Only a provisional first entry can differ."""
        if entries and len(entries) >= len(self.entries):
            self.entries[:1] = entries[:1]
            self.extend(entries[len(self.entries) :])

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Resumed):
                self.life, self.texts, self._finished = len(self.entries), {}, set()
            elif isinstance(entry, Outcome):
                self._finished.add(entry.address)
                self.texts.pop(entry.address, None)
            self.entries.append(entry)

    def add(self, piece: Piece) -> None:
        if piece.address not in self._finished:
            live = self.texts.get(piece.address) or self.texts.setdefault(piece.address, Live(piece.node))
            if piece.kind == "reset":
                live.text, live.reasoning, live.resets = "", "", live.resets + 1
            elif piece.kind == "text":
                live.text += piece.text
            else:
                live.reasoning += piece.text

    def notify(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def change(self) -> None:
        if self.error is None:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            await waiter
        if self.error is not None:
            raise self.error


class Feeds:
    """The feeds of one journal on one event loop."""

    def __init__(self, journal: Journal, poll: float) -> None:
        self._journal, self._poll = journal, poll
        self._feeds: dict[str, Feed] = {}
        self._poller: asyncio.Task[None] | None = None
        self._alarm: Alarm | None = None
        self._is_urgent = False

    # For followers.

    async def follow(self, run_id: str, after: str | None = None) -> AsyncIterator[Event]:
        teller = Teller(run_id, after)
        async with self._watching(run_id) as feed:
            while True:
                for event in teller.of_entries(feed.entries, lambda: feed.glance.settled):
                    yield event
                    if isinstance(event, RunEnded):
                        return
                if feed.glance.settled and teller.position > len(feed.entries):
                    raise FlowError(f"{after!r} is not a cursor of run {run_id!r}, which has not got so far.")
                if feed.glance.settled:
                    return
                if teller.position != len(feed.entries) or not (events := teller.of_live(feed.texts)):
                    await feed.change()
                    continue
                for event in events:
                    yield event

    async def settled(self, run_id: str) -> tuple[list[Entry], bool]:
        """A run's entries once it has ended or paused, and whether it never began."""
        async with self._watching(run_id) as feed:
            while not feed.glance.settled:
                await feed.change()
            return list(feed.entries), feed.glance.unbegun

    # For a worker, or whoever else changes a run.

    def host(self, run_id: str, number: int) -> Feed:
        """From now until `unhost`, the caller fills this feed."""
        feed = self._use(run_id, number)
        feed.is_hosted, feed.version, feed.glance = True, feed.version + 1, _UNREAD
        return feed

    def unhost(self, feed: Feed, ended: Glance | None) -> None:
        """Unless the worker knows how the run has `ended`, that is read from the journal."""
        feed.is_hosted, feed.version, feed.glance = False, feed.version + 1, ended or _UNREAD
        self._drop(feed)
        if feed.users and ended is None:
            self.hurry()
        feed.notify()

    def unsettle(self, run_id: str) -> None:
        """This process has just sent the run an order, so what was read of it before is out of date."""
        if (feed := self._feeds.get(run_id)) is not None and not feed.is_hosted:
            feed.version, feed.glance = feed.version + 1, feed.glance._replace(settled=False)
            self.hurry()

    def hurry(self) -> None:
        self._is_urgent = True
        if self._poller is None:
            self._poller = asyncio.create_task(self._keep_up())
        elif self._alarm is not None:
            self._alarm.ring()

    # Inside.

    @asynccontextmanager
    async def _watching(self, run_id: str) -> AsyncIterator[Feed]:
        """A feed that others hold may be older than this call, so it is not settled until it is read again."""
        number, news = await self._find(run_id)
        feed = self._use(run_id, number)
        if news is not None and feed.users == 1:
            self._take(feed, news)
        else:
            self.unsettle(run_id)
        if not feed.glance.settled:
            self._poller = self._poller or asyncio.create_task(self._keep_up())
        try:
            yield feed
        finally:
            self._drop(feed)

    async def _find(self, run_id: str) -> tuple[int, _News | None]:
        while (feed := self._feeds.get(run_id)) is None or feed.error is not None:
            with suppress(Setback):
                return await in_journal(self._journal, partial(self._first_reading, run_id))
            await asyncio.sleep(_OUTAGE_NAP)
        return feed.number, None

    def _use(self, run_id: str, number: int) -> Feed:
        if (feed := self._feeds.get(run_id)) is None or feed.number != number or feed.error:
            feed = self._feeds[run_id] = Feed(run_id, number)
        feed.users += 1
        return feed

    def _drop(self, feed: Feed) -> None:
        feed.users -= 1
        if not feed.users and self._feeds.get(feed.run_id) is feed:
            del self._feeds[feed.run_id]
        if not self._feeds and self._alarm is not None:
            self._alarm.ring()

    async def _keep_up(self) -> None:
        try:
            while self._feeds:
                if not self._is_urgent:
                    self._alarm = Alarm()
                    await self._alarm.wait(self._poll)
                self._is_urgent = False
                with suppress(Setback):  # Followers wait out a server that has gone away.
                    await self._refresh([feed for feed in self._feeds.values() if not feed.is_hosted])
        finally:
            self._poller = self._alarm = None  # Either would keep the event loop alive.

    async def _refresh(self, feeds: list[Feed]) -> None:
        known = [(feed, feed.version, feed.glance) for feed in feeds]
        found = await in_journal(self._journal, lambda: list(self._readings(known))) if known else []
        for feed, version, news in found:
            if isinstance(news, JournalError):
                feed.error = news
                feed.notify()
            elif feed.version == version:
                self._take(feed, news)

    def _take(self, feed: Feed, news: _News) -> None:
        if news.whole:
            feed.restart(news.entries)
            feed.texts = {}
        else:
            feed.extend(news.entries)
        for life, piece in news.pieces:
            if life == feed.life:
                feed.add(piece)
        feed.glance, feed.version = news.glance, feed.version + 1
        feed.notify()

    # These run on the journal's threads.

    def _first_reading(self, run_id: str) -> tuple[int, _News]:
        database = self._journal.database
        with database.reading() as db:
            number = rows.find(database, db, run_id).number
            return number, self._news(db, run_id, number, _UNREAD, pieces.glance(database, db, [number])[number])

    def _readings(self, known: list[tuple[Feed, int, Glance]]) -> Iterator[tuple[Feed, int, _News | JournalError]]:
        database = self._journal.database
        try:
            with database.reading() as db:
                glances = pieces.glance(database, db, [feed.number for feed, _, _ in known])
                for feed, version, was in known:
                    try:
                        if (now := glances.get(feed.number)) is None:
                            raise JournalError(f"Run {feed.run_id!r} has been deleted.")
                        if now != was:
                            yield feed, version, self._news(db, feed.run_id, feed.number, was, now)
                    except Setback:
                        raise
                    except JournalError as error:
                        yield feed, version, error
        except Setback:
            raise
        except JournalError as error:
            yield from ((feed, version, error) for feed, version, _ in known)

    def _news(self, db: Connection, run_id: str, number: int, was: Glance, now: Glance) -> _News:
        whole = not was.batches or was.unbegun != now.unbegun
        start = 0 if whole else was.batches
        entries = rows.entries(self._journal.database, db, run_id, number, start) if now.batches > start else []
        after = -1 if whole else was.last_key
        return _News(now, whole, entries, pieces.read(db, number, after) if now.last_key > after else [])
