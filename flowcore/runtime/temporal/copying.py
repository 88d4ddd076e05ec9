"""Copying a run to a journal: the workflow's side, which sends its entries out, and the activities that store them.

An activity starts only once its workflow task is in the history, so the copy never has what Temporal might take back.
These activities have a task queue of their own, where effects cannot keep them waiting.
"""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

import attrs
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from flowcore.core import JournalError
from flowcore.core.machine import Entry, Event, Started
from flowcore.journal.queue.copies import Behind
from flowcore.journal.queue.pieces import Piece
from flowcore.runtime.engine.answers import dumps, loads
from flowcore.runtime.engine.telling import piece_of
from flowcore.runtime.temporal.messages import Transcript
from flowcore.runtime.temporal.service import patiently, query, warn
from flowcore.runtime.temporal.shared import SharedJournal

_UNTIL_DONE = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5))
_TO_SEAL = timedelta(seconds=5)  # A journal that is down holds up a cancellation for no longer than this.
_BEAT = 0.03  # Live text is stored this often, in seconds.
_LONGEST_HELD = 30.0


def queue_beside(queue: str) -> str:
    return f"{queue}-journal"


@attrs.frozen
class _Place:
    """Where some entries go. `Copies.add` describes the fields."""

    run_id: str
    started: float
    start: int
    asleep: float | None


class Sender:
    """A workflow's. It has one activity under way at most, and the next takes all that has come meanwhile."""

    def __init__(self, started: Started, copied: int, lease: float) -> None:
        self._started, self.copied, self._lease = started, copied, lease
        self._asleep: float | None = None
        self._is_busy = self._has_sent = False
        self._is_wanted = True  # It is not if the copy was deleted, or if the worker has no journal.

    def send(
        self,
        since: Callable[[int], Sequence[Entry]],
        asleep: float | None = None,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """`since` gives the run's entries from a position on. `then` is called once they have been stored."""
        if self._is_busy or not self._is_wanted:
            return
        if not (entries := since(self.copied)) and asleep in (None, self._asleep) and self._has_sent:
            return
        place = _Place(self._started.run_id, self._started.time, self.copied, asleep)
        call = workflow.start_activity(
            "flowcore.copy",
            args=[dumps(place), Transcript().plus(entries)],
            task_queue=queue_beside(workflow.info().task_queue),
            start_to_close_timeout=timedelta(seconds=max(5, self._lease)),
            retry_policy=_UNTIL_DONE,
        )

        def stored(_: object) -> None:
            self._is_busy, self._is_wanted = False, not (call.cancelled() or call.exception()) and call.result()
            self.copied += len(entries) * self._is_wanted
            then()

        self._is_busy, self._has_sent, self._asleep = True, True, asleep
        call.add_done_callback(stored)

    async def finish(self, entries: Sequence[Entry]) -> None:
        """Wait until the journal has all of a run's `entries`."""
        self.send(lambda start: entries[start:])
        while self._is_busy:
            try:
                await workflow.wait_condition(lambda: not self._is_busy)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:  # The worker is only dropping it from its cache.
                    raise
            self.send(lambda start: entries[start:])

    async def seen(self, life: int) -> dict[str, str]:
        """Stop the live text of a run that is being cancelled, and give what its followers have of it."""
        with suppress(ActivityError):
            text = await workflow.execute_activity(
                "flowcore.seal",
                args=[self._started.run_id, life],
                task_queue=queue_beside(workflow.info().task_queue),
                schedule_to_close_timeout=_TO_SEAL,
            )
            return dict(json.loads(text))
        return {}


class Receiver:
    """A worker's activities. Every worker has them, so that one with no journal holds up no run."""

    def __init__(self, shared: SharedJournal | None) -> None:
        self._shared = shared

    @activity.defn(name="flowcore.copy")
    async def copy(self, where: str, transcript: bytes) -> bool:
        """Say whether the journal has a copy of the run."""
        if (shared := self._shared) is None:
            warn("This worker has no journal, so runs are copied only as they end. Give it the clients' journal.")
            return False
        place, entries = loads(_Place, where), Transcript(transcript).recording.entries
        try:
            return await shared.add(place.run_id, place.started, place.start, entries, place.asleep)
        except Behind:  # The journal has been restored from a backup.
            run = activity.client().get_workflow_handle(place.run_id, run_id=activity.info().workflow_run_id)
            entries = Transcript(await patiently(partial(query, run, "so_far"))).recording.entries
            return await shared.add(place.run_id, place.started, 0, entries)

    @activity.defn(name="flowcore.seal")
    async def seal(self, run_id: str, life: int) -> str:
        shared = self._shared
        return json.dumps({} if shared is None else await shared.use(shared.copies.seal, run_id, life))


class LiveText:
    """The tokens of a worker's calls, on their way to the journal. What is lost of them comes with the outcome."""

    def __init__(self, shared: SharedJournal) -> None:
        self._shared = shared
        self._unsent: dict[tuple[str, int], list[Piece]] = {}
        self._since: dict[tuple[str, int], float] = {}
        self._storing: asyncio.Task[None] | None = None

    def watcher(self, run_id: str, life: int, address: str, node: str) -> Callable[[Event], None]:
        """The observer of one call. Its first piece takes back what a lost worker streamed of the same call."""
        opening = [Piece(address, node, "reset")]

        def watch(event: Event) -> None:
            if piece := piece_of(event):
                piece = piece._replace(address=address, node=node)  # The event's are those of a lone effect.
                self._unsent.setdefault((run_id, life), []).extend([*opening, piece])
                opening.clear()
                self._storing = self._storing or asyncio.create_task(self._store())

        return watch

    async def _store(self) -> None:
        try:
            while self._unsent:
                sent, self._unsent, now = self._unsent, {}, time.monotonic()
                try:
                    waiting = await self._shared.use(self._shared.copies.publish, sent)
                except JournalError:
                    waiting = list(sent)
                self._since = {key: self._since.get(key, now) for key in waiting}
                for key in waiting:
                    if now - self._since[key] < _LONGEST_HELD:
                        self._unsent[key] = sent[key] + self._unsent.get(key, [])
                await asyncio.sleep(_BEAT)
        finally:
            self._storing = None
