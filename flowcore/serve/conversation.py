"""Following a turn as it happens, and sending it in a protocol."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any

from flowcore import events
from flowcore.core import Usage
from flowcore.core.machine import Failure
from flowcore.journal import Recording
from flowcore.serve.history import replies_in
from flowcore.serve.pauses import with_pauses
from flowcore.serve.questions import Ticket
from flowcore.serve.runs import Runs, explained
from flowcore.serve.transcript import Ended, Fields, Paused, Transcript, Update

_log = logging.getLogger("flowcore.serve")

_LATEST_CHANGES = 50


async def updates(runs: Runs, stored: str, answered: Ticket | None = None) -> AsyncGenerator[Update, None]:
    """All that a run shows, from its beginning until it ends or waits. The last is always an `Ended`."""
    exposure, run = runs.exposure, runs.id_of(stored)
    transcript, fields = Transcript(exposure, run), ListedFields(runs)
    try:
        async with aclosing(with_pauses(runs, stored, answered)) as followed:
            async for event in followed:
                if isinstance(event, events.RunEnded):
                    for update in await _ending(runs, event, transcript):
                        yield update
                    return
                for update in transcript.on(event):
                    yield update
                if (values := await fields.after(event)) is not None:
                    yield Fields(values)
    except Exception:  # The response has begun, so it can only end with an error in its own protocol.
        _log.exception("Run %s could not be followed.", stored)
    yield Ended("failed", Usage(), f"The server lost sight of the run, which may be going on. Its id is {run}.")


class ListedFields:
    """The listed fields as one run changes them. A patch does not tell what a reducer made of it, so the run is read.

    Each state costs a pass over the run. So a follower that is far behind gets only those after the latest changes.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._recording: Recording | None = None
        self._is_recent: dict[str, bool] = {}  # This has the address of each change in that recording.

    async def after(self, event: events.Event) -> dict[str, Any] | None:
        """None, unless `event` changed them."""
        exposure = self._runs.exposure
        if not (isinstance(event, events.NodeFinished) and event.patch is not None):
            return None
        if not (any(field in event.patch for field in exposure.fields) and exposure.is_own(event.address)):
            return None
        if self._recording is None or event.address not in self._is_recent:
            self._recording = await self._runs.engine.recording(event.run_id)
            visits = (visit for visit in self._recording.stored.visits if exposure.is_own(visit.address))
            changes = [one.address for one in visits if any(write.field in exposure.fields for write in one.writes)]
            self._is_recent = dict.fromkeys(changes, False) | dict.fromkeys(changes[-_LATEST_CHANGES:], True)
        is_shown = self._is_recent.get(event.address)
        return exposure.shown(self._recording.state_after(event.address)) if is_shown else None


async def _ending(runs: Runs, event: events.RunEnded, transcript: Transcript) -> list[Update]:
    exposure, final, fields = runs.exposure, None, []
    if (event.status == "done" and exposure.may_drop_writes) or exposure.fields:
        recording = await runs.engine.recording(event.run_id)
        final = replies_in(exposure, recording)
        fields = [Fields(exposure.shown(recording.last_state))] if exposure.fields else []
    return [*fields, *transcript.end(event, final, error_of(runs, event))]


def error_of(runs: Runs, event: events.RunEnded) -> str:
    if event.status != "failed" or event.error is None:
        return ""
    return explained(Failure.of(event.error), runs.id_of(event.run_id))


async def encoded(
    source: AsyncGenerator[Update, None],
    encode: Callable[[Update], Iterable[str]],
    since: str | None,
    catch_up: Callable[[], str],
) -> AsyncGenerator[str, None]:
    """The updates in a protocol. A client that has answered the pause `since` is sent only what came after it.

    What came before is encoded all the same, so that the encoder knows what is on the client's screen.
    """
    async with aclosing(source):
        async for update in source:
            if since is not None and isinstance(update, Ended):
                since = None
                yield catch_up()
            text = "".join(encode(update))
            if since is None:
                yield text
            elif isinstance(update, Paused) and any(one.ticket.token == since for one in update.questions):
                since = None
                yield catch_up()
