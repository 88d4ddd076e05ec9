"""A thread's messages so far, read from its turns' recordings."""

from typing import Any

import attrs

from flowcore.core.values import untagged
from flowcore.journal import Recording, RunSummary
from flowcore.journal.runs.summaries import ENDED
from flowcore.serve.exposure import Exposure
from flowcore.serve.messages import Said, visible
from flowcore.serve.runs import EARLIER, Runs, has_begun
from flowcore.serve.transcript import last_turn, message_id


async def history(runs: Runs, thread: str, last: RunSummary) -> tuple[list[Said], list[Said]]:
    """A thread's messages through its user's last one, and then those of the reply so far. Each has an id."""
    exposure, recording = runs.exposure, await runs.engine.recording(last.id)
    if exposure.keeps_messages and has_begun(recording):
        asked = visible(_plain(recording.started.input["messages"]))
    else:
        asked = [*await _before(runs, thread, last), *_question(exposure, last, recording)]
    users = [place for place, said in enumerate(asked) if said.role == "user"]
    ids = dict(zip(reversed(users), (last.meta.get("message"), last.meta.get("previous")), strict=False))
    run, replies = runs.id_of(last.id), replies_in(exposure, recording)
    return (
        [attrs.evolve(said, id=ids.get(place) or f"{EARLIER}{place}") for place, said in enumerate(asked)],
        [attrs.evolve(said, id=message_id(run, place)) for place, said in enumerate(replies)],
    )


async def _before(runs: Runs, thread: str, last: RunSummary) -> list[Said]:
    """The conversation before the `last` turn, put together from the newest back, until a turn's state has the rest."""
    exposure, said = runs.exposure, list[Said]()
    replaced = {last.meta.get("replaces")}
    for turn in reversed(await runs.turns(thread, older_than=last.id)):
        replaced.add(turn.meta.get("replaces"))
        if turn.id not in replaced:
            recording = await runs.engine.recording(turn.id)
            if exposure.keeps_messages and has_begun(recording):
                return visible(recording.last_state["messages"]) + _cut_short(exposure, recording) + said
            said[:0] = _question(exposure, turn, recording) + replies_in(exposure, recording)
    return said


def _question(exposure: Exposure, turn: RunSummary, recording: Recording) -> list[Said]:
    """The user's message of a turn whose state does not have it. One that was cancelled as it waited has none."""
    if turn.status in ENDED and not has_begun(recording):
        return []
    if not exposure.keeps_messages:
        return [Said("user", turn.meta["text"])] if "text" in turn.meta else []
    writes = (write for write in recording.started.patch or () if write.field == "messages")
    return [said for write in writes for said in visible(_plain(write.value))][-1:]


def replies_in(exposure: Exposure, recording: Recording) -> list[Said]:
    """What a turn has added to the conversation."""
    if not has_begun(recording):
        return []
    state, cut_short = recording.last_state, _cut_short(exposure, recording)
    if exposure.keeps_messages:
        return _after_the_question(state["messages"], _plain(recording.started.input["messages"])) + cut_short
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


def _plain(messages: Any) -> list[Any]:
    return list(untagged(messages, attributes=False))
