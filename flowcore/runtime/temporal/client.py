"""Starting, answering and reading runs on Temporal, and serving them."""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError

from flowcore.core import AnswerError, FlowError, Handlers, JournalError, Limits, Node, Patch, did_you_mean
from flowcore.core.flow import check_node
from flowcore.core.machine import Pending
from flowcore.core.values import canonical, in_format_1
from flowcore.journal import Recording
from flowcore.runtime.engine.answers import Resumption
from flowcore.runtime.engine.results import first_entry, run_of
from flowcore.runtime.entry import checked
from flowcore.runtime.options import NO_HANDLERS, Setup
from flowcore.runtime.result import Run
from flowcore.runtime.tasks import on_a_loop
from flowcore.runtime.temporal.activity import Served
from flowcore.runtime.temporal.executions import Executions
from flowcore.runtime.temporal.messages import Transcript, digest
from flowcore.runtime.temporal.service import patiently, query
from flowcore.runtime.temporal.workers import working

S = TypeVar("S")

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):\d{1,5}")


class StartOptions(TypedDict, total=False):
    run_id: str | None
    meta: Mapping[str, Any] | None
    limits: Limits | None


class ResumeOptions(TypedDict, total=False):
    answers: Mapping[str, Any] | None
    limits: Limits | None
    state_type: type | None


def _check(options: Mapping[str, Any], known: type) -> None:
    for name in options:
        if name not in known.__annotations__:
            hint = "Temporal has no threads." if name == "thread" else did_you_mean(name, known.__annotations__)
            raise TypeError(f"A run on Temporal takes no option {name!r} here. {hint}")


class Temporal:
    """A Temporal service, at "host:port" or through a `Client` of your own. Its async methods need asyncio.

    With an address, the SDK's variables apply: TEMPORAL_NAMESPACE, TEMPORAL_API_KEY, TEMPORAL_TLS and the like.
    `queue` replaces the task queue of `queue_for`. A worker that is silent for `lease` seconds counts as lost.
    """

    def __init__(self, server: str | Client, *, queue: str | None = None, lease: float = 30.0) -> None:
        if not isinstance(server, Client) and not (isinstance(server, str) and _ADDRESS.fullmatch(server)):
            raise FlowError("Temporal's address is host:port, as in localhost:7233. A key goes in TEMPORAL_API_KEY.")
        if not (isinstance(lease, int | float) and 1 <= lease < math.inf):
            raise FlowError(f"lease takes a number of seconds, at least 1, not {lease!r}.")
        self._server = Executions(server, lease)
        self.address = self._server.address
        self._queue, self._lease = queue, lease

    def queue_for(self, flow: Node[Any, Any]) -> str:
        """A named flow keeps its queue as it is edited. Any other gets one for its shape and its state's class."""
        shape = check_node(flow, "Temporal").compiled.shape
        mark = digest(canonical([shape, sorted(cls.__qualname__ for cls in flow.compiled.states)]))
        return self._queue or f"flowcore-{shape['name'] if shape.get('type') == 'group' else mark}"

    @asynccontextmanager
    async def worker(
        self,
        flow: Node[Any, Any],
        handlers: Handlers[Any] = NO_HANDLERS,
        *,
        state_type: type | None = None,
        **options: Any,
    ) -> AsyncIterator[None]:
        """Serve `flow` inside this block. Leaving it lets effects in flight finish. `options` are the SDK Worker's."""
        queue = self.queue_for(flow)
        Setup(handlers).check_handlers(flow.compiled)
        with self._server.explaining():
            client = await self._server.connected()
            await self._server.has_worker(queue)  # A wrong namespace or key is then told now.
        async with working(client, queue, Served(flow, handlers, state_type, self._lease), options):
            yield

    def run(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
        """Run `flow` on its workers, until it ends or pauses. If the caller goes away, the run goes on."""
        return on_a_loop(partial(self.arun, flow, state, raises=raises, **options))

    async def arun(
        self, flow: Node[S, Any], state: S | Patch[S], *, raises: bool = True, **options: Unpack[StartOptions]
    ) -> Run[S]:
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
        _check(options, ResumeOptions)
        order, cls = Resumption.of(options.get("answers") or {}, options.get("limits")), options.get("state_type")
        with self._server.explaining(run_id):
            async with self._server.telling_if_stuck(run_id):
                if not await self._server.tell(run_id, order):
                    await self._server.reopen(flow, self.queue_for(flow), run_id, order, cls)
        return await self.wait(flow, run_id, raises=raises, state_type=cls)

    async def start(self, flow: Node[S, Any], state: S | Patch[S], **options: Unpack[StartOptions]) -> str:
        """Start a run and give its id. An id that Temporal has, with the same input, starts nothing."""
        _check(options, StartOptions)
        started = first_entry(flow, state, options.get("run_id"), options.get("meta"), options.get("limits"))
        run_id, queue = started.run_id, self.queue_for(flow)
        memo = {
            "input": digest(canonical([in_format_1(started.input), started.state_type.partition(":")[2]])),
            "paused": False,
        }
        with self._server.explaining(run_id):
            try:
                await self._server.begin(run_id, queue, Resumption(), Transcript().plus([started]), memo)
            except WorkflowAlreadyStartedError:
                if await (await self._server.latest(run_id)).memo_value("input", None) != memo["input"]:
                    raise JournalError(
                        f"Temporal has a run {run_id!r} with another input. Give this one another id."
                    ) from None
        return run_id

    async def wait(
        self, flow: Node[S, Any], run_id: str, *, raises: bool = True, state_type: type | None = None
    ) -> Run[S]:
        """The run, once it has ended or paused. This waits out a server that goes away."""
        with self._server.explaining(run_id):
            async with self._server.telling_if_stuck(run_id):
                while (recording := await patiently(partial(self._server.outcome, run_id))) is None:
                    pass
        return checked(await asyncio.to_thread(run_of, flow, recording, state_type), raises)

    async def answer(self, run_id: str, answers: Mapping[str, Any]) -> None:
        """Answer by the ids of `pending`, and do not wait for what follows."""
        with self._server.explaining(run_id):
            async with self._server.telling_if_stuck(run_id):
                if not await self._server.tell(run_id, Resumption.of(answers, None)):
                    raise AnswerError(f"Run {run_id!r} has ended, so it waits for no answer.")

    async def pending(self, run_id: str) -> tuple[Pending, ...]:
        """What waits for a person, also while other branches run on. Each `request` is JSON data."""
        with self._server.explaining(run_id):
            latest = await self._server.latest(run_id)
            if latest.status is not WorkflowExecutionStatus.RUNNING:
                return ()
            return tuple(Pending(**one) for one in await query(await self._server.handle(run_id), "pending"))

    async def recording(self, run_id: str) -> Recording:
        """All that the run has done so far. Only a run that is under way needs a worker for this."""
        with self._server.explaining(run_id):
            return (await self._server.transcript(await self._server.latest(run_id))).recording

    async def cancel(self, run_id: str) -> None:
        """Cancel a run. Its clean-up effects run, unless it is paused: then it just ends, for good."""
        with self._server.explaining(run_id):
            await self._server.latest(run_id)
            await (await self._server.handle(run_id)).cancel()

    def __repr__(self) -> str:
        return f"<Temporal: {self.address}>"
