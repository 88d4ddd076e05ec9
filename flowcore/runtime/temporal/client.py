"""Starting, answering and reading runs on Temporal, and serving them."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar, Unpack, cast

from temporalio.client import Client, WorkflowExecutionStatus

from flowcore.core import AnswerError, FlowError, Handlers, Node, Patch, did_you_mean
from flowcore.core.flow import check_node
from flowcore.core.machine import Event, Pending
from flowcore.core.values import canonical
from flowcore.effects import ToolCall
from flowcore.journal import Journal, Recording
from flowcore.runtime.engine.answers import Resumption, resolve, waiting
from flowcore.runtime.engine.client import Engine, ResumeOptions, StartOptions, due_at
from flowcore.runtime.engine.hosting import HandlersFor
from flowcore.runtime.engine.names import DEFAULT_NAMES
from flowcore.runtime.engine.results import run_of
from flowcore.runtime.engine.sigterm import ending_on_sigterm
from flowcore.runtime.engine.turns import Turn
from flowcore.runtime.entry import checked
from flowcore.runtime.options import NO_HANDLERS, JournalLike, Setup, any_but_built_ins, check_concurrency
from flowcore.runtime.result import Run
from flowcore.runtime.starting import NewRun, start
from flowcore.runtime.tasks import on_a_loop
from flowcore.runtime.temporal.activity import Served
from flowcore.runtime.temporal.executions import Executions, is_paused
from flowcore.runtime.temporal.messages import Terms, digest
from flowcore.runtime.temporal.service import patiently, query, warn
from flowcore.runtime.temporal.shared import SharedJournal
from flowcore.runtime.temporal.workers import working

S = TypeVar("S")

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5}")
_COMBINATIONS = {"flow", "graph", "loop", "parallel", "branch"}

_OLD_CODE = "Keep a worker with the old code until its runs have ended."
_ONLY_ON_AN_ENGINE = {"observers": "Use follow() for a run's events.", "upgrade": _OLD_CODE, "renamed": _OLD_CODE}


def _check(options: Mapping[str, Any], known: type) -> None:
    for name in options:
        if name not in known.__annotations__:
            hint = did_you_mean(name, known.__annotations__)
            raise TypeError(f"A run on Temporal takes no option {name!r} here. {hint}")


class _NeedsJournal(FlowError, TypeError):
    """It is a `TypeError` too, like any other option that cannot be taken."""

    def __init__(self, what: str) -> None:
        super().__init__(f"Temporal has no threads or events. {what} in a journal: add journal= to Temporal().")


class Temporal:
    """A Temporal service, at "host:port" or through a `Client` of your own. Its async methods need asyncio.

    With an address, the SDK's variables apply: TEMPORAL_NAMESPACE, TEMPORAL_API_KEY, TEMPORAL_TLS and the like.
    `queue` replaces the task queue of `queue_for`. A worker that is silent for `lease` seconds counts as lost.
    With a `journal` that all clients and workers share, runs are copied there, which gives them threads and `follow`.
    """

    def __init__(
        self, server: str | Client, *, journal: JournalLike | None = None, queue: str | None = None, lease: float = 30.0
    ) -> None:
        if not isinstance(server, Client) and not (isinstance(server, str) and _ADDRESS.fullmatch(server)):
            raise FlowError("Temporal's address is host:port, as in localhost:7233. A key goes in TEMPORAL_API_KEY.")
        if not (isinstance(lease, int | float) and 1 <= lease < math.inf):
            raise FlowError(f"lease takes a number of seconds, at least 1, not {lease!r}.")
        self._server = Executions(server, lease)
        self.address = self._server.address
        self._queue, self._lease = queue, lease
        self.journal = journal if isinstance(journal, Journal | None) else Journal(journal)
        self._shared = SharedJournal(self.journal, self._server) if self.journal else None
        self._reader = Engine(self.journal) if self.journal else None

    def queue_for(self, flow: Node[Any, Any]) -> str:
        """A named flow keeps its queue as it is edited. Any other gets one for its shape and its state's class."""
        shape = check_node(flow, "Temporal").compiled.shape
        mark = digest(canonical([shape, sorted(cls.__qualname__ for cls in flow.compiled.states)]))
        # An unnamed combination of nodes is told from others by its shape, but one agent has the shape of the next.
        if not self._queue and flow.name in DEFAULT_NAMES - _COMBINATIONS:
            warn(
                f"{flow.name!r} is a default name, so flows that have it share a task queue, and may be given each "
                'other\'s runs. Give this one a name of your own, as in flow.named("support").'
            )
        return self._queue or f"flowcore-{shape['name'] if shape.get('type') == 'group' else mark}"

    @asynccontextmanager
    async def worker(
        self,
        flow: Node[Any, Any],
        handlers: Handlers[Any] | HandlersFor = NO_HANDLERS,
        *,
        concurrency: int | None = None,
        state_type: type | None = None,
        **options: Any,
    ) -> AsyncIterator[None]:
        """Serve `flow` inside this block. Leaving it, as SIGTERM and Ctrl-C do, lets effects in flight finish.

        `handlers` may be a function of a run's summary. `concurrency` is how many effects it performs at once.
        `options` are those of the SDK's `Worker`.
        """
        for name, instead in _ONLY_ON_AN_ENGINE.items():
            if options.pop(name, None):
                raise FlowError(f"A worker on Temporal takes no {name}=. {instead}")
        queue, given = self.queue_for(flow), cast(Handlers[Any], handlers)
        if isinstance(handlers, Handlers) or not callable(handlers):
            Setup(given).check_handlers(flow.compiled)
        if concurrency is not None:
            check_concurrency(concurrency)
            options["max_concurrent_activities"] = concurrency
        with self._server.explaining():
            client = await self._server.connected()
            await self._server.has_worker(queue)  # A wrong namespace or key is then told now.
        served = Served(flow, handlers, state_type, self._lease)
        async with ending_on_sigterm(), working(client, queue, served, self._shared, options):
            yield

    def run(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
        """Run `flow` on its workers, until it ends or pauses. If the caller goes away, the run goes on."""
        return on_a_loop(partial(self.arun, flow, state, raises=raises, **options))

    async def arun(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
        """As `run`, for async code."""
        cls = None if isinstance(state, Patch) else type(state)
        return await self.wait(flow, await self.start(flow, state, **options), raises=raises, state_type=cls)

    def resume(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, **options: Unpack[ResumeOptions]
    ) -> Run[S]:
        """Answer a run, or go on with one that failed or was cancelled, and wait until it ends or pauses."""
        return on_a_loop(partial(self.aresume, flow, run_id, raises=raises, **options))

    async def aresume(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, **options: Unpack[ResumeOptions]
    ) -> Run[S]:
        """As `resume`, for async code."""
        _check(options, ResumeOptions)
        order, cls = Resumption.of(options.get("answers") or {}, options.get("limits")), options.get("state_type")
        with self._server.explaining(run_id):
            async with self._server.telling_if_stuck(run_id):
                await self._go_on(flow, run_id, order, cls)
        return await self.wait(flow, run_id, raises=raises, state_type=cls)

    async def start(self, flow: Node[S, Any], state: S | Patch[S], **options: Unpack[StartOptions]) -> str:
        """Start a run, now or at the time `at`, and give its id. A known id with the same input starts nothing.

        `thread`, `if_busy` and `replaces` are as `Engine.start` has them, and need a journal.
        """
        _check(options, StartOptions)
        new, limits = NewRun(flow, state, options.get("run_id"), options.get("meta")), options.get("limits")
        turn = Turn(options.get("thread"), options.get("if_busy", "reject"), options.get("replaces"))
        queue, at = self.queue_for(flow), None if options.get("at") is None else due_at(options["at"])
        if self._shared is not None:
            with self._server.explaining(new.run_id):
                await self._server.connected()  # A wrong address then leaves nothing in the journal.
            run_id = await self._shared.enqueue(new, limits, turn, queue, at)
            with self._server.explaining(run_id):
                await self._shared.reach(run_id)
            return run_id
        if turn.thread is not None or turn.replaces is not None:
            raise _NeedsJournal("A thread's turns are")
        started = start(new, Setup(limits=limits, find=any_but_built_ins)).started
        with self._server.explaining(started.run_id):
            if (known := await self._server.create(started, queue, Terms(at))) is not None:
                await self._server.check_input(known, started)
        return started.run_id

    async def wait(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, state_type: type | None = None
    ) -> Run[S]:
        """The run, once it has ended or paused. This waits out a server that goes away."""
        with self._server.explaining(run_id):
            copy = await self._shared.begun(run_id) if self._shared else None
            if self._reader is not None and copy is not None and copy.is_final:
                return await self._reader.wait(flow, run_id, raises=raises, state_type=state_type)
            async with self._server.telling_if_stuck(run_id):
                while (recording := await patiently(partial(self._server.outcome, run_id))) is None:
                    pass
        run = await asyncio.to_thread(run_of, flow, recording, state_type)
        if self._shared is not None:
            with self._server.explaining(run_id):
                await self._shared.keep(recording)
            run.journal = self._shared.journal
        return checked(run, raises)

    def follow(self, run_id: str, after: str | None = None) -> AsyncIterator[Event]:
        """A run's events, as `Engine.follow` gives them. They are read from the journal."""
        if self._reader is None:
            raise _NeedsJournal("The events that follow gives are")
        return self._reader.follow(run_id, after)

    async def answer(self, run_id: str, answers: Mapping[str, Any], *, token: str | None = None) -> bool:
        """Answer by the ids or keys of `pending`, and do not wait for what follows.

        With the `token` of a pause, the answers are for that pause alone. Repeating them does nothing, and gives False.
        """
        order = Resumption.of(answers, None)
        if not isinstance(token, str | None):
            raise AnswerError(f"A {type(token).__name__} is not the token of a pause. Take it from `pending`.")
        with self._server.explaining(run_id):
            async with self._server.telling_if_stuck(run_id):
                taken = await self._server.tell(run_id, order, token) if await self._is_there(run_id) else None
                if taken is not None and self._shared is not None:
                    await self._shared.catch_up(run_id)
        if taken is None:
            recording = await self.recording(run_id)
            if token is None:
                how = "has not started" if recording.status == "queued" else "has ended"
                raise AnswerError(f"Run {run_id!r} {how}, so it waits for no answer.")
            resolve(recording.entries, answers, token)
        return bool(taken)

    async def pending(self, run_id: str) -> tuple[Pending, ...]:
        """What waits for a person, also while other branches run on. Each `request` is JSON data."""
        with self._server.explaining(run_id):
            if not await self._is_there(run_id):
                return ()
            latest = await self._server.latest(run_id)
            if latest.status is not WorkflowExecutionStatus.RUNNING:
                return ()
            if await is_paused(latest):
                return waiting((await self._server.transcript(latest)).recording.entries)
            found = await query(await self._server.handle(run_id), "pending")
        return tuple(Pending(**one | {"call": one.get("call") and ToolCall(**one["call"])}) for one in found)

    async def recording(self, run_id: str) -> Recording:
        """All that the run has done so far. Only a run that is under way needs a worker for this."""
        with self._server.explaining(run_id):
            if self._reader is not None and not await self._is_there(run_id):
                return await self._reader.recording(run_id)
            return (await self._server.transcript(await self._server.latest(run_id))).recording

    async def cancel(self, run_id: str) -> None:
        """Cancel a run. Its clean-up effects run, unless it is paused or not started: then it just ends, for good."""
        with self._server.explaining(run_id):
            await (self._shared or self._server).cancel(run_id)

    async def _is_there(self, run_id: str) -> bool:
        """Whether Temporal is to be asked about a run. The journal knows all of one that has not begun, or is over."""
        copy = await self._shared.reach(run_id) if self._shared else None
        return copy is None or not (copy.unbegun or copy.is_final)

    async def _go_on(self, flow: Node[Any, Any], run_id: str, order: Resumption, cls: type | None) -> None:
        shared = self._shared
        copy = await shared.begun(run_id) if shared else None
        if copy is not None and copy.status in ("failed", "cancelled") and not copy.is_final:
            await self._server.outcome(run_id)  # The copy has a run's end a moment before Temporal does.
        if (copy is not None and copy.is_final and copy.status != "done") or not await self._server.tell(run_id, order):
            async with shared.reopening(run_id) if shared else nullcontext():
                await self._server.reopen(flow, self.queue_for(flow), run_id, order, cls)

    def __repr__(self) -> str:
        return f"<Temporal: {self.address}>"
