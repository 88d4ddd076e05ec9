"""A run's events, with a pause wherever a client needs one.

A run whose question waits beside a `Sleep` does not pause: it sleeps. But a client can answer only once its response
has ended, so it is told of a pause all the same.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from flowcore import events
from flowcore.core import AskHuman, Pending, Usage
from flowcore.effects import ToolCall
from flowcore.journal import Opened
from flowcore.serve.questions import Ticket
from flowcore.serve.runs import Runs

_FIRST_LOOK, _LAST_LOOK = 0.25, 8.0  # After so many seconds of silence, this looks at whether the run sleeps.


async def with_pauses(
    runs: Runs, stored: str, answered: Ticket | None = None, after: str | None = None
) -> AsyncGenerator[events.Event, None]:
    """If the client has `answered` a pause that the run did not make, that is put in again, before the answer.

    One that follows from `after` a cursor may have missed a question being asked.
    """
    asked: dict[str, Any] = {}
    cursor, patience = after, _FIRST_LOOK
    while True:
        with suppress(TimeoutError):
            async with runs.following(stored, cursor) as followed:
                while event := await _next(followed, patience if asked or after else None):
                    cursor = event.cursor
                    if isinstance(event, events.EffectStarted) and _is_question(event.request):
                        asked[event.address] = event.request
                    elif isinstance(event, events.RunPaused) and _has_token(event.pending, answered):
                        answered = None
                    elif isinstance(event, events.EffectFinished) and event.address in asked:
                        if answered and answered.pending == event.address:
                            yield await _pause_at(runs, stored, asked, answered.token)
                            answered = None
                        del asked[event.address]
                    yield event
                return
        run = await asyncio.to_thread(runs.journal.summary, stored)
        if run and run.status == "sleeping" and (pending := await runs.engine.pending(stored)):
            yield events.RunPaused(stored, pending, run.wake_at)
            yield events.RunEnded(stored, "paused", Usage(), None)
            return
        patience = min(2 * patience, _LAST_LOOK)


async def _pause_at(runs: Runs, stored: str, asked: Mapping[str, Any], token: str) -> events.RunPaused:
    """The pause at the questions that were `asked`. Only the recording has the call that an approval is for."""
    recording = await runs.engine.recording(stored)
    calls = {entry.address: ToolCall(**entry.call) for entry in recording.standing(Opened) if entry.call}
    pending = (Pending(id, "question", one, token=token, call=calls.get(id)) for id, one in asked.items())
    return events.RunPaused(stored, tuple(pending), None)


async def _next(followed: AsyncIterator[events.Event], seconds: float | None) -> events.Event | None:
    async with asyncio.timeout(seconds):
        return await anext(followed, None)


def _is_question(request: Any) -> bool:
    return bool(request["kind"] == AskHuman.request_tag)


def _has_token(pending: Sequence[Pending], ticket: Ticket | None) -> bool:
    return ticket is not None and any(one.token == ticket.token for one in pending)
