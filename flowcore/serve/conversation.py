"""Reading a chat from the journal: a turn as it happens, and a thread's messages so far."""

import logging
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any

import attrs

from flowcore import events
from flowcore.core import Usage
from flowcore.core.machine import Failure
from flowcore.core.values import untagged
from flowcore.journal import Recording, RunSummary
from flowcore.serve.exposure import Exposure
from flowcore.serve.messages import Said, visible
from flowcore.serve.runs import EARLIER, Runs, explained
from flowcore.serve.transcript import Ended, Fields, Paused, Transcript, Update, last_turn, message_id

_log = logging.getLogger("flowcore.serve")


async def updates(runs: Runs, stored: str) -> AsyncGenerator[Update, None]:
    """All that a run shows, from its beginning until it ends or waits. The last is always an `Ended`."""
    exposure, run = runs.exposure, runs.id_of(stored)
    transcript = Transcript(exposure, run)
    try:
        async with runs.following(stored) as followed:
            async for event in followed:
                if isinstance(event, events.RunEnded):
                    for update in await _ending(runs, event, transcript):
                        yield update
                    return
                for update in transcript.on(event):
                    yield update
                if (values := await fields_after(runs, event)) is not None:
                    yield Fields(values)
    except Exception:  # The response has begun, so it can only end with an error in its own protocol.
        _log.exception("Run %s could not be followed.", stored)
    yield Ended("failed", Usage(), f"The server lost sight of the run, which may be going on. Its id is {run}.")


async def fields_after(runs: Runs, event: events.Event) -> dict[str, Any] | None:
    """The listed fields, if `event` changed any. A patch does not tell what a reducer made of it."""
    exposure = runs.exposure
    if not (isinstance(event, events.NodeFinished) and event.patch is not None and exposure.fields):
        return None
    if not (any(field in event.patch for field in exposure.fields) and exposure.is_own(event.address)):
        return None
    recording = await runs.engine.recording(event.run_id)
    stands = any(visit.address == event.address for visit in recording.stored.visits)
    return exposure.shown(recording.state_after(event.address)) if stands else None


async def _ending(runs: Runs, event: events.RunEnded, transcript: Transcript) -> list[Update]:
    exposure, final, fields = runs.exposure, [], []
    if event.status == "done" or exposure.fields:
        recording = await runs.engine.recording(event.run_id)
        final = replies_in(exposure, recording)
        fields = [Fields(exposure.shown(recording.last_state))] if exposure.fields else []
    return [*fields, *transcript.end(event, final, error_of(runs, event))]


def error_of(runs: Runs, event: events.RunEnded) -> str:
    failed = event.status == "failed" and event.error is not None
    return explained(Failure.of(event.error), runs.id_of(event.run_id)) if failed and event.error else ""


async def encoded(
    source: AsyncGenerator[Update, None],
    encode: Callable[[Update], Iterable[str]],
    since: str | None = None,
    catch_up: Callable[[], Iterable[str]] = tuple,
) -> AsyncGenerator[str, None]:
    """The updates in a protocol. A client that has answered the pause `since` is sent only what came after it.

    What came before is encoded all the same, so that the encoder knows what is on the client's screen.
    """
    async with aclosing(source):
        async for update in source:
            if since is not None and isinstance(update, Ended):
                since = None
                yield "".join(catch_up())
            text = "".join(encode(update))
            if since is None:
                yield text
            elif isinstance(update, Paused) and any(one.ticket.token == since for one in update.questions):
                since = None
                yield "".join(catch_up())


async def history(runs: Runs, thread: str, last: RunSummary) -> tuple[list[Said], list[Said]]:
    """A thread's messages through its user's last one, and then those of the reply so far. Each has an id."""
    exposure, run = runs.exposure, runs.id_of(last.id)
    recording = await runs.engine.recording(last.id)
    replies = replies_in(exposure, recording)
    if exposure.keeps_messages:
        asked = visible(_first_messages(recording))
    else:
        asked = [*await _earlier_turns(runs, thread, last), Said("user", str(last.meta.get("text", "")))]
    own_ids = [last.meta.get("previous"), last.meta.get("message")]
    users = [place for place, said in enumerate(asked) if said.role == "user"]
    ids = dict(zip(reversed(users), reversed(own_ids), strict=False))
    return (
        [attrs.evolve(said, id=ids.get(place) or f"{EARLIER}{place}") for place, said in enumerate(asked)],
        [attrs.evolve(said, id=message_id(run, place)) for place, said in enumerate(replies)],
    )


async def _earlier_turns(runs: Runs, thread: str, last: RunSummary) -> list[Said]:
    """The conversation of a flow that keeps none in its state."""
    turns, said = await runs.turns(thread), []
    left_out = {last.id, *(turn.meta.get("replaces") for turn in turns)}
    for turn in (turn for turn in turns if turn.id not in left_out and "text" in turn.meta):
        recording = await runs.engine.recording(turn.id)
        said += [Said("user", turn.meta["text"]), *replies_in(runs.exposure, recording)]
    return said


def replies_in(exposure: Exposure, recording: Recording) -> list[Said]:
    """What a turn has added to the conversation."""
    state, cut_short = recording.last_state, _cut_short(exposure, recording)
    if exposure.keeps_messages:
        return _after_the_question(state["messages"], _first_messages(recording)) + cut_short
    field = exposure.spoken or ""
    written = any(write.field == field for visit in recording.stored.visits for write in visit.writes)
    has_reply = written and recording.status == "done" and isinstance(state[field], str) and state[field]
    return [Said("assistant", state[field])] if has_reply else cut_short


def _after_the_question(now: list[Any], before: list[Any]) -> list[Said]:
    """A node may add a message in the user's name, or rewrite the whole list."""
    if now[: len(before)] == before:
        return [said for said in visible(now[len(before) :]) if said.role != "user"]
    return last_turn(visible(now))


def _cut_short(exposure: Exposure, recording: Recording) -> list[Said]:
    """The text that the user had seen when they stopped a turn."""
    if recording.status != "cancelled":
        return []
    spoken = (effect for effect in recording.effects if exposure.speaks(effect.address, effect.node))
    cut = [effect.error.partial for effect in spoken if effect.cancelled and effect.error and effect.error.partial]
    return [Said("assistant", cut[-1])] if cut else []


def _first_messages(recording: Recording) -> list[Any]:
    return list(untagged(recording.started.input["messages"], attributes=False))
