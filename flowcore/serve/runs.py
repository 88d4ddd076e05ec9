"""One user's runs of one flow. Every route goes through here, so this is the one place that keeps users apart."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, cast

import attrs
from starlette.exceptions import HTTPException

from flowcore import events
from flowcore.core import AnswerError, CodecError, JournalError, Patch, PatchError, ThreadBusy
from flowcore.core.machine import Failure
from flowcore.effects import Message
from flowcore.journal import Journal, Recording, RunSummary
from flowcore.journal.runs.summaries import ENDED
from flowcore.runtime import Engine
from flowcore.runtime.engine.answers import resolve, token_of, waiting
from flowcore.serve.bodies import problems_of
from flowcore.serve.exposure import Exposure
from flowcore.serve.questions import Question

MAX_ID = 200
EARLIER = "earlier-"
"""How the id of a message begins if the server gave it that id, and it is from before the thread's last turn."""


class Sent(NamedTuple):
    """A user's message, with the client's ids for it and for the user's message before it.

    It may take the place of the last turn's message of the same id if it `edits`. A request that comes twice has the
    same `request` both times.
    """

    message: Message
    id: str
    previous: str | None
    edits: bool
    request: str


@attrs.define
class Starts:
    """How many of a user's new runs have been admitted, and how many of those have been written or have failed."""

    admitted: int = 0
    written: int = 0


@attrs.frozen
class Runs:
    """The ids that go in and come out are the client's. In the journal, the user's name comes before each.

    `starts` has each user who is starting a run in this process just now.
    """

    engine: Engine
    exposure: Exposure
    user: str
    max_waiting: int
    starts: MutableMapping[str, Starts]

    async def find(self, run: str, thread: str | None = None) -> RunSummary:
        """A program may have started a run for this user, under an id that lacks the user's name."""
        for run_id in (self.stored_id(run), run):
            found = await asyncio.to_thread(self.journal.summary, run_id)
            if found and self._owns(found) and (thread is None or found.thread == self._scoped(thread, "A thread's")):
                return found
        raise HTTPException(404, "There is no such run." if thread is None else "The thread has no such run.")

    async def turns(self, thread: str, **filters: Any) -> list[RunSummary]:
        found = await asyncio.to_thread(self.journal.runs, thread=self._scoped(thread, "A thread's"), **filters)
        if not all(map(self._owns, found)):
            raise HTTPException(409, "That thread is not of this flow. Choose another id.")
        return found

    async def last_turn(self, thread: str) -> RunSummary | None:
        return next(iter(await self.turns(thread, last=1)), None)

    async def unfinished(self) -> list[RunSummary]:
        return await asyncio.to_thread(partial(self.journal.runs, last=self.max_waiting, **self._unfinished))

    def id_of(self, stored: str) -> str:
        return stored.removeprefix(self._prefix)

    async def start(
        self, patch: Patch[Any], *, run: str | None = None, thread: str | None = None, **options: Any
    ) -> str:
        """Start a run and give its id. A thread must have been looked at with `turns` first."""
        run = run or uuid.uuid4().hex
        options |= {"run_id": self.stored_id(run), "meta": {**options.get("meta", {}), "user": self.user}}
        if thread is not None:
            options["thread"] = self._scoped(thread, "A thread's")
            options["meta"]["speakers"] = sorted(self.exposure.speakers)  # An interrupted turn keeps their text.
        async with self._place(options):
            try:
                await self.engine.start(self.exposure.flow, patch, **options)
            except ThreadBusy:
                raise HTTPException(409, "The thread has a turn that has not ended. Wait, or cancel it.") from None
            except JournalError:
                if await asyncio.to_thread(self.journal.summary, options["run_id"]) is None:
                    raise
                raise HTTPException(409, "You have another run of that id. Give this one another.") from None
            except (PatchError, CodecError, ValueError) as error:  # The last comes from the state's validators.
                raise HTTPException(400, f"The input does not fit the flow's state. {problems_of(error)}") from None
        return run

    async def say(self, thread: str, sent: Sent) -> str:
        """Start the thread's next turn, or one in place of its last, and give its id."""
        check_id(sent.id, "A message's")
        mark = ascii((thread, sent.id, sent.request, attrs.astuple(sent.message)))
        run, last = hashlib.sha256(mark.encode()).hexdigest()[:32], await self.last_turn(thread)
        if last and await asyncio.to_thread(self.journal.summary, self.stored_id(run)):
            return run
        meta = {"message": sent.id, "previous": sent.previous and sent.previous[:MAX_ID]}
        options: dict[str, Any] = {"if_busy": "interrupt"}
        if last and _takes_the_place(sent, last):
            meta["previous"], meta["replaces"], options["replaces"] = last.meta.get("previous"), last.id, last.id
        elif last and sent.edits and await self._was_said(thread, sent.id):
            raise HTTPException(409, "Only a thread's last message can be edited, or answered again.")
        if not self.exposure.keeps_messages:
            meta["text"] = sent.message.text
        patch = self.exposure.patch_for(sent.message, await self.carried(thread, last, "replaces" in options))
        return await self.start(patch, run=run, thread=thread, meta=meta, **options)

    async def answer(self, run: RunSummary, token: str, answers: Mapping[str, Any]) -> bool:
        """Whether that changed anything. To decline an unsafe effect is to cancel the run, which cannot go on."""
        _check_steerable(run)
        entries = (await self.engine.recording(run.id)).stored.entries
        asked = {pending.id: Question.of(run.id, pending) for pending in waiting(entries)}
        try:
            given = {id: asked[id].taken(answer) for id, answer in resolve(entries, answers, token).items()}
            if declined := [id for id in given if asked[id].is_about_an_unsafe_effect and not given[id]]:
                return await self.abandon(run, declined)
            return bool(given) and await self.engine.answer(run.id, given, token=token_of(entries))
        except AnswerError as error:
            raise HTTPException(409 if run.status in ENDED else 400, str(error).replace(self._prefix, "")) from None

    async def abandon(self, run: RunSummary, ids: Collection[str]) -> bool:
        """Cancel a run if it still waits for any of these `ids`."""
        if waits := any(pending.id in ids for pending in await self.engine.pending(run.id)):
            await self.cancel(run)
        return waits

    async def cancel(self, run: RunSummary) -> None:
        _check_steerable(run)
        await self.engine.cancel(run.id)

    async def stop(self, thread: str) -> None:
        if await self.last_turn(thread) is None:
            raise HTTPException(404, "There is no such thread.")
        for turn in reversed(await self.turns(thread, status="unfinished")):
            await self.cancel(turn)

    async def questions(self, run: RunSummary) -> list[Question]:
        pending = () if run.status in ENDED else await self.engine.pending(run.id)
        return [Question.of(self.id_of(run.id), one) for one in pending]

    def following(
        self, stored: str, after: str | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[events.Event]]:
        """`stored` is the id of a run that `find` gave, or the `stored_id` of one that was just started."""
        return aclosing(cast(AsyncGenerator[events.Event, None], self.engine.follow(stored, after)))

    def stored_id(self, run: str) -> str:
        return self._scoped(run, "A run's")

    @property
    def journal(self) -> Journal:
        return self.engine.journal

    @property
    def _prefix(self) -> str:
        """No user's prefix begins with another's, so no choice of ids makes two users meet."""
        return self.user.replace("%", "%25").replace(":", "%3A") + ":"

    @property
    def _unfinished(self) -> dict[str, Any]:
        return {"status": "unfinished", "flow": self.exposure.flow.name, "meta": {"user": self.user}}

    def _scoped(self, given: str, whose: str) -> str:
        return self._prefix + check_id(given, whose)

    def _owns(self, run: RunSummary) -> bool:
        return run.meta.get("user") == self.user and run.flow == self.exposure.flow.name

    @asynccontextmanager
    async def _place(self, options: Mapping[str, Any]) -> AsyncIterator[None]:
        """A place among the user's unfinished runs. The journal's count may lack those that are being started now."""
        starts = self.starts.setdefault(self.user, Starts())
        while True:
            written = starts.written
            count = await asyncio.to_thread(self.journal.count, **self._unfinished)
            has_room = count + starts.admitted - written < self.max_waiting
            if has_room or await asyncio.to_thread(self._adds_none, options):
                break
            if starts.admitted == written or count >= self.max_waiting:
                raise HTTPException(
                    429,
                    f"You have {self.max_waiting:,} runs that have not ended, which is the limit. "
                    "Wait, or answer or cancel some: GET /runs lists them.",
                    {"retry-after": "5"},
                )
        starts.admitted += 1
        try:
            yield
        finally:
            starts.written += 1

    def _adds_none(self, options: Mapping[str, Any]) -> bool:
        """A request that is repeated adds no run, nor does a turn that ends the one before it."""
        if self.journal.summary(options["run_id"]):
            return True
        interrupts = options.get("if_busy") == "interrupt"
        return interrupts and self.journal.count(thread=options["thread"], status="unfinished") == 1

    async def _was_said(self, thread: str, message: str) -> bool:
        return message.startswith(EARLIER) or bool(await self.turns(thread, meta={"message": message}, last=1))

    async def carried(self, thread: str | None, last: RunSummary | None, replaces: bool = False) -> tuple[Message, ...]:
        """The conversation so far, if the next patch would otherwise write over it."""
        if thread is None or last is None or not self.exposure.overwrites_messages:
            return ()
        recording = (await self.engine.recording(last.id)).stored
        if has_begun(recording):
            data = recording.started.input["messages"][:-1] if replaces else recording.last_state["messages"]
        else:
            data = [write.value for write in recording.started.patch or () if write.field == "messages"][-1]
            data = data[:-1] if replaces or last.status in ENDED else data
        return tuple(self.exposure.schema.slots["messages"].read(data))


def has_begun(recording: Recording) -> bool:
    """A turn that waits behind another has no state yet."""
    return bool(recording.started.input)


def check_id(given: str, whose: str) -> str:
    if not (0 < len(given) <= MAX_ID and given.isprintable()):
        raise HTTPException(400, f"{whose} id must be printable text of 1 to {MAX_ID} characters.")
    return given


def _check_steerable(run: RunSummary) -> None:
    if run.queue is None:
        raise HTTPException(409, "That run is its program's own, and no worker's, so it cannot be changed from here.")


def explained(failure: Failure, run: str) -> str:
    """An error's own words may hold a prompt, a path or a key, so they stay in the journal."""
    cause = failure.kind if failure.type == "EffectError" else "limit" if failure.type == "LimitExceeded" else "error"
    return f"The run failed{f' ({cause})' if cause != 'error' and cause.isidentifier() else ''}. Its id is {run}."


def _takes_the_place(sent: Sent, last: RunSummary) -> bool:
    """Some clients give an edited message a new id. It then follows the same message as the last turn's does."""
    if sent.edits and sent.id == last.meta.get("message"):
        return True
    return sent.previous is not None and sent.previous == last.meta.get("previous") != last.meta.get("message")
