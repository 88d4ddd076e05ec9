"""The journal that Temporal's clients and workers share. It admits a thread's turns, and keeps a copy of each run.

A run gets its row first, and then its workflow. A turn that waits for its thread has only its row, and so has a run
whose client died in between. Workers look for such rows, and give them to Temporal, which takes an id only once.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from flowcore.core import FlowcoreError, JournalError, Limits, Node, RunBusy, ThreadBusy
from flowcore.core.machine import Closed, Ended, Entry, Failure, Started
from flowcore.journal import Journal, Recording
from flowcore.journal.queue import adding, orders
from flowcore.journal.queue.adding import Place
from flowcore.journal.queue.copies import Copies, Copy
from flowcore.journal.queue.orders import Order
from flowcore.journal.runs import rows
from flowcore.journal.runs.summaries import ON_TEMPORAL, UNFINISHED
from flowcore.runtime.engine import steering, turns
from flowcore.runtime.engine.answers import Resumption, loads
from flowcore.runtime.engine.following import in_journal
from flowcore.runtime.engine.turns import Turn
from flowcore.runtime.starting import NewRun
from flowcore.runtime.temporal.executions import Executions, is_paused
from flowcore.runtime.temporal.messages import Terms
from flowcore.runtime.temporal.service import warn

T = TypeVar("T")

_POLL = 0.1
_TO_CLOSE = 5.0  # `cancel` waits so many seconds for a worker to end a run that is at rest.


class SharedJournal:
    def __init__(self, journal: Journal, server: Executions) -> None:
        self.journal, self.copies, self._server = journal, Copies(journal.database), server

    async def use(self, work: Callable[..., T], *arguments: Any) -> T:
        return await in_journal(self.journal, partial(work, *arguments))

    # Copying.

    async def add(
        self, run_id: str, started: float, start: int | None, entries: Sequence[Entry], asleep: float | None = None
    ) -> bool:
        """As `Copies.add`. Say whether there is a copy."""
        return await self.use(self.copies.add, run_id, started, start, entries, asleep) is not None

    async def keep(self, recording: Recording) -> None:
        """Bring the copy up to `recording`. A run that was started with no journal gets one only for reading.

        Any other run that has no copy was deleted, and must stay so.
        """
        if await self.add(recording.run_id, recording.started.time, 0, recording.entries):
            return
        if not await (await self._server.latest(recording.run_id)).memo_value("copied", False):
            await self.use(self.journal.copy, recording)

    async def catch_up(self, run_id: str) -> None:
        """Do not leave it to a worker to say that a run has gone on, since its caller may look at once."""
        if (copy := await self.use(self.copies.find, run_id)) is not None:
            await self.add(run_id, copy.started, 0, (await self._server.so_far(run_id)).entries)

    # Starting.

    async def enqueue(self, new: NewRun, limits: Limits | None, turn: Turn, queue: str, at: float | None) -> str:
        """Give a run its row, and then its id."""

        def add() -> str:
            # A flow with no name of its own has another queue after each edit.
            known = self.copies.find(new.run_id) if isinstance(new.run_id, str) else None
            place = Place(known.queue if known else ON_TEMPORAL + queue, time.time() if at is None else at)
            run_id, ahead = turns.enqueue(self.journal, new, limits, turn, place)
            steering.interrupt(self.journal, ahead)
            return run_id

        return await self.use(add)

    @asynccontextmanager
    async def reopening(self, run_id: str) -> AsyncIterator[None]:
        """No later turn can begin while a run that has ended is being started again."""
        await self.use(self.copies.reopen, run_id)
        try:
            yield
        except RunBusy:  # Whoever else is resuming it needs the same.
            raise
        except FlowcoreError:
            await self.use(self.copies.restore, run_id)
            raise

    async def reach(self, run_id: str) -> Copy | None:
        """A run's row, if it has one. Temporal has the run afterwards, unless it is a turn that has not begun."""
        copy = await self.use(self.copies.find, run_id)
        if copy is None or copy.copied or copy.unbegun or copy.is_final:
            return copy

        def read() -> tuple[Entry, bool]:
            with (database := self.journal.database).reading() as db:
                is_cancelled = any(order.kind == "cancel" for order in orders.of_run(db, copy.number))
                return rows.entries(database, db, run_id, copy.number)[0], is_cancelled

        started, is_cancelled = await self.use(read)
        assert isinstance(started, Started)
        at = copy.wake_at if (copy.wake_at or 0) > time.time() else None
        known = await self._server.create(started, copy.queue.removeprefix(ON_TEMPORAL), Terms(at, 1, is_cancelled))
        if known is None:
            await self.use(self.copies.mark_sent, copy.number)
            return copy
        await self.use(self.journal.delete, run_id)  # Temporal had an earlier run of this id, which stands.
        await self._server.check_input(known, started)
        return None

    async def begun(self, run_id: str) -> Copy | None:
        """Wait until Temporal has the run, or it has ended without that."""
        while (copy := await self.reach(run_id)) is not None and copy.unbegun and not copy.is_final:
            await asyncio.sleep(_POLL)
        return copy

    # Cancelling.

    async def cancel(self, run_id: str) -> None:
        if (copy := await self.reach(run_id)) is None:
            await self._server.cancel(run_id)
        elif copy.unbegun:
            try:
                await self.use(steering.cancel, self.journal, run_id)
            except JournalError:  # It may have begun just now.
                if await self.use(self.copies.find, run_id) == copy:
                    raise
                await self.cancel(run_id)
        elif copy.status in UNFINISHED:
            await self._cancel_on_temporal(run_id, copy)

    async def _cancel_on_temporal(self, run_id: str, copy: Copy) -> None:
        """A run that an operator has terminated, or that Temporal has lost, is closed here, which frees its thread."""
        try:
            was = await self._server.cancel(run_id)
            if was.status is WorkflowExecutionStatus.RUNNING:
                if await is_paused(was) or (copy.copied <= 1 and (copy.wake_at or 0) > time.time()):
                    await self._until_ended(run_id)
                return
            await self.keep(await self._server.so_far(run_id))
            await self.use(self.copies.restore, run_id)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND or "amespace" in error.message:
                raise
        if (now := await self.use(self.copies.find, run_id)) is not None and now.status in UNFINISHED:
            await self.add(run_id, now.started, None, [Closed(time.time())])

    async def _until_ended(self, run_id: str) -> None:
        give_up = time.monotonic() + _TO_CLOSE
        while time.monotonic() < give_up:
            if (copy := await self.use(self.copies.find, run_id)) is None or copy.status not in UNFINISHED:
                return
            await asyncio.sleep(_POLL / 4)

    # A worker's part.

    async def serve(self, flow: Node[Any, Any], queue: str, state_type: type | None) -> None:
        """Give Temporal the runs that are due to it, and the orders that an `Engine` left for them, until cancelled."""
        under_way: dict[str, asyncio.Task[None]] = {}

        async def attempt(key: str, work: Callable[[], Awaitable[object]]) -> None:
            try:
                with self._server.explaining():
                    await work()
            except FlowcoreError as error:
                warn(str(error))
                await asyncio.sleep(1)
            finally:
                del under_way[key]

        try:
            while True:
                try:
                    due, sent = await self.use(self._look, ON_TEMPORAL + queue)
                except JournalError as error:
                    warn(str(error))
                    await asyncio.sleep(1)
                    continue
                works: dict[str, Callable[[], Awaitable[object]]] = {
                    **{f"run:{name}": partial(self._begin, flow, name, state_type) for name in due},
                    **{order.id: partial(self._forward, name, number, order) for name, number, order in sent},
                }
                for key in works.keys() - under_way.keys():
                    under_way[key] = asyncio.create_task(attempt(key, works[key]))
                await asyncio.sleep(_POLL)
        finally:
            for task in under_way.values():
                task.cancel()

    def _look(self, queue: str) -> tuple[list[str], list[tuple[str, int, Order]]]:
        database = self.journal.database
        with database.reading() as db:
            if database.format(db) < 2:
                return [], []
            # Orders are few, so the query must start from them, and not from an index of the queue's runs.
            sent = db.execute(
                "SELECT runs.id, number, orders.id, kind, text, time FROM orders JOIN runs USING (number) "
                "WHERE refusal IS NULL AND queue || '' = ? AND unbegun = 0",
                (queue,),
            ).fetchall()
        adding.unblock(database, queue=queue)
        return self.copies.unsent(queue), [(run_id, number, Order(*order)) for run_id, number, *order in sent]

    async def _begin(self, flow: Node[Any, Any], run_id: str, state_type: type | None) -> None:
        def give_input() -> None:
            with suppress(RunBusy, ThreadBusy), self.journal.claim(run_id) as writer:
                if writer.status == "queued":
                    waited = self.journal.recording(run_id)
                    try:
                        turns.begin(self.journal, writer, NewRun(flow, None), waited, state_type)
                    except (ValueError, TypeError) as error:  # The state's own validators refuse the turn.
                        writer.write([Ended("failed", time.time(), {}, Failure.of(error))])

        if (copy := await self.use(self.copies.find, run_id)) is not None and copy.unbegun:
            try:
                await self.use(give_input)
            except JournalError:  # Another worker may have been quicker.
                if await self.use(self.copies.find, run_id) == copy:
                    raise
        await self.reach(run_id)

    async def _forward(self, run_id: str, number: int, order: Order) -> None:
        """Two workers may both do this. Temporal knows the answer again by the order's id."""
        refusal = None
        try:
            if order.kind == "cancel":
                await self.cancel(run_id)
            elif await self._server.tell(run_id, loads(Resumption, order.text), update=order.id) is None:
                refusal = f"Run {run_id!r} has ended. It is on Temporal, so resume it through Temporal."
        except JournalError:
            raise
        except FlowcoreError as error:
            refusal = str(error)
        await self.catch_up(run_id)
        await self.use(self.copies.restore, run_id)

        def close() -> None:
            with self.journal.database.writing() as db:
                orders.close(db, number, order.id, refusal)

        await self.use(close)
