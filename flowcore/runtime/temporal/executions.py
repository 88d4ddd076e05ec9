"""A run as a client sees it: a chain of workflow executions under one id, of which only the latest counts."""

import asyncio
import math
import re
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import chain, repeat
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import (
    Client,
    WorkflowContinuedAsNewError,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from flowcore.core import AnswerError, Divergence, FlowError, JournalError, Node, RunBusy
from flowcore.core.machine import Closed, Started
from flowcore.core.values import canonical, in_format_1
from flowcore.journal import Recording
from flowcore.runtime.engine.answers import Resumption, dumps
from flowcore.runtime.engine.results import check_resume
from flowcore.runtime.temporal.chunks import INLINE, with_chunks
from flowcore.runtime.temporal.messages import NAME, NOT_NOW, REPEATED, Terms, Transcript, digest, task_timeout
from flowcore.runtime.temporal.service import arguments_of, patiently, query, warn

_TO_ANSWER = timedelta(seconds=15)
_WATCH = 0.25  # An update that is slow has its execution looked at this often, in seconds.
_SLOW = 5.0  # After this many seconds, a caller is told if its run is stuck.


class Executions:
    def __init__(self, server: str | Client, lease: float) -> None:
        self._client = with_chunks(server) if isinstance(server, Client) else None
        self.address = server if isinstance(server, str) else server.service_client.config.target_host
        self._lease = lease

    async def connected(self) -> Client:
        if self._client is None:
            try:
                config = ClientConfig.load_client_connect_config(disable_file=True)
                config["target_host"] = self.address
                self._client = with_chunks(await asyncio.wait_for(Client.connect(**config), _TO_ANSWER.seconds))
            except (RuntimeError, TimeoutError, ValueError) as error:
                raise self._unreachable(error) from None
            except OSError as error:
                raise JournalError(
                    f"Temporal's settings cannot be read: {error}. Check the TEMPORAL_ variables."
                ) from None
        return self._client

    async def handle(self, run_id: str, execution: str | None = None) -> WorkflowHandle[Any, Any]:
        return (await self.connected()).get_workflow_handle(run_id, run_id=execution)

    async def latest(self, run_id: str) -> WorkflowExecutionDescription:
        describe = partial((await self.handle(run_id)).describe, rpc_timeout=_TO_ANSWER)
        while (latest := await describe()).status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            pass
        if latest.workflow_type != NAME:
            raise JournalError(f"On Temporal, {run_id!r} is some other program's workflow. Choose another id.")
        return latest

    async def create(self, started: Started, queue: str, terms: Terms) -> WorkflowExecutionDescription | None:
        """Give Temporal a new run, unless it has it. If it has another of this id, give that."""
        memo = {"input": _mark(started), "paused": False, "started": started.time, "copied": terms.copied is not None}
        try:
            await self._begin(started.run_id, queue, Resumption(), Transcript().plus([started]), memo, terms)
        except WorkflowAlreadyStartedError:
            known = await self.latest(started.run_id)
            return None if await known.memo_value("started", None) == started.time else known
        return None

    async def check_input(self, known: WorkflowExecutionDescription, started: Started) -> None:
        if await known.memo_value("input", None) != _mark(started):
            raise JournalError(f"Temporal has a run {known.id!r} with another input. Give this one another id.")

    async def cancel(self, run_id: str) -> WorkflowExecutionDescription:
        """Give the execution as it was."""
        if (latest := await self.latest(run_id)).status is WorkflowExecutionStatus.RUNNING:
            await (await self.handle(run_id)).cancel()
        return latest

    async def _begin(
        self, run_id: str, queue: str, order: Resumption, transcript: bytes, memo: Any, terms: Terms, entries: int = 0
    ) -> None:
        """Start a new run, or go on with one that has so many `entries`."""
        if len(transcript) > INLINE // 2:
            await self.has_worker(queue)  # This fails if the server is down, where storing chunks would wait.
        reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE if entries else WorkflowIDReusePolicy.REJECT_DUPLICATE
        await (await self.connected()).start_workflow(
            NAME,
            args=[dumps(order), transcript, *([] if terms == Terms() else [dumps(terms)])],
            id=run_id,
            task_queue=queue,
            memo=memo,
            task_timeout=task_timeout(self._lease, entries),
            id_reuse_policy=reuse,
            rpc_timeout=_TO_ANSWER,
        )

    async def outcome(self, run_id: str) -> Recording | None:
        """None if the run has not come to rest yet."""
        latest = await self.latest(run_id)
        if not await is_paused(latest):
            transcript = await self._result(latest)
            return None if transcript is None else transcript.recording
        recording = (await self.transcript(latest)).recording
        assert recording.ended is not None
        wake_at = recording.ended.wake_at
        if not latest.raw_description.workflow_extended_info.cancel_requested and (wake_at or math.inf) > time.time():
            return recording
        await asyncio.sleep(0.2)
        return None

    async def _result(self, execution: WorkflowExecutionDescription) -> Transcript | None:
        handle = await self.handle(execution.id, execution.run_id)
        try:
            data = await handle.result(follow_runs=False)
        except WorkflowContinuedAsNewError:
            return None
        except WorkflowFailureError as error:
            own = isinstance(error.cause, ApplicationError) and error.cause.details
            data = own[0] if own else await query(handle, "transcript")  # Else an operator terminated it.
        return await asyncio.to_thread(Transcript, data)

    async def transcript(self, execution: WorkflowExecutionDescription) -> Transcript:
        handle = await self.handle(execution.id, execution.run_id)
        if await is_paused(execution):
            _, data, *_ = await arguments_of(await self.connected(), handle)
        elif execution.status is WorkflowExecutionStatus.RUNNING:
            data = await query(handle, "transcript")
        else:
            return await self._result(execution) or await self.transcript(await self.latest(execution.id))
        return await asyncio.to_thread(Transcript, data)

    async def so_far(self, run_id: str) -> Recording:
        """A recording that every later one begins with."""
        latest = await self.latest(run_id)
        if latest.status is not WorkflowExecutionStatus.RUNNING or await is_paused(latest):
            return (await self.transcript(latest)).recording
        data = await query(await self.handle(run_id, latest.run_id), "so_far")
        return (await asyncio.to_thread(Transcript, data)).recording

    async def tell(
        self, run_id: str, order: Resumption, token: str | None = None, update: str | None = None
    ) -> bool | None:
        """Send `order` to the run exactly once. Only one execution knows an `update`'s id.

        This gives None if the run has ended, and False if the pause that `token` names has had these answers.
        """
        arguments, update = [dumps(order), *([] if token is None else [token])], update or str(uuid.uuid4())
        while (latest := await self.latest(run_id)).status is WorkflowExecutionStatus.RUNNING:
            if order == Resumption():
                return token is None
            handle = await self.handle(run_id, latest.run_id)
            try:
                if (refusal := await patiently(partial(_update, handle, arguments, update))) != NOT_NOW:
                    return refusal is None
                await asyncio.sleep(0.05)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
        return None

    async def reopen(self, flow: Node[Any, Any], queue: str, run_id: str, order: Resumption, cls: type | None) -> None:
        """Start a run that has ended again, from its recording."""
        async with self._alone(run_id):
            latest = await self.latest(run_id)
            if latest.status is WorkflowExecutionStatus.RUNNING:
                raise RunBusy(f"Run {run_id!r} has just been resumed by someone else. Wait for it to pause or end.")
            transcript = await self.transcript(latest)
            recording = transcript.recording
            if isinstance(recording.entries[-1], Closed):
                raise JournalError(f"Run {run_id!r} can no longer resume: it was cancelled for good. Fork it instead.")
            if recording.status == "done" and order.all_answers:
                raise AnswerError(f"Run {run_id!r} is done, and its questions have been answered already.")
            if recording.status != "done":
                await asyncio.to_thread(check_resume, flow, recording, order.all_answers, order.limits, cls)
                memo = {**await latest.memo(), "paused": False}
                size = len(recording.entries)
                terms = Terms(copied=size if memo.get("copied") else None)
                await self._begin(run_id, queue, order, transcript.data, memo, terms, size)

    @asynccontextmanager
    async def _alone(self, run_id: str) -> AsyncIterator[None]:
        """Two callers must not both go on from one recording. The lock is a workflow that no worker runs."""
        try:
            lock = await (await self.connected()).start_workflow(
                "flowcore.lock",
                id=f"flowcore-lock-{digest(ascii(run_id))}",
                task_queue="flowcore-locks",
                execution_timeout=timedelta(minutes=5),
            )
        except WorkflowAlreadyStartedError:
            raise RunBusy(f"Run {run_id!r} is being resumed by someone else. Wait for it to pause or end.") from None
        try:
            yield
        finally:
            with suppress(RPCError):
                await lock.terminate()

    async def has_worker(self, queue: str) -> bool:
        client = await self.connected()
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        return bool((await client.workflow_service.describe_task_queue(request, timeout=_TO_ANSWER)).pollers)

    @asynccontextmanager
    async def telling_if_stuck(self, run_id: str) -> AsyncIterator[None]:
        """Temporal waits for ever for a worker that can go on with a run, so the caller is told why."""

        async def look() -> None:
            for seconds in chain([_SLOW], repeat(60)):
                await asyncio.sleep(seconds)
                with suppress(RPCError, JournalError):
                    latest = await self.latest(run_id)
                    if not await self.has_worker(queue := latest.task_queue):
                        warn(f"No worker serves the queue {queue} yet. Start one for this flow: flowcore worker")
                    elif latest.raw_description.pending_workflow_task.attempt > 1:
                        warn(f"Workers of {queue} fail to go on with a run. If its code has changed, put that back.")

        looking = asyncio.create_task(look())
        try:
            yield
        finally:
            looking.cancel()

    @contextmanager
    def explaining(self, run_id: str | None = None) -> Iterator[None]:
        where = f"Temporal at {self.address}"
        try:
            yield
        except WorkflowQueryFailedError as error:
            raise JournalError(f"No worker can read run {run_id!r}: {error.message}. See their logs.") from None
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND and run_id and "amespace" not in error.message:
                raise JournalError(f"There is no run {run_id!r} on {where}, or it is past its retention.") from None
            again = f" Trying again with the id {run_id!r} repeats nothing." if run_id else ""
            raise JournalError(
                f"{where} failed: {error.message.rstrip('.')}. Check the server, the namespace and the workers.{again}"
            ) from None
        except RuntimeError as error:
            if not str(error).startswith("Failed client connect"):  # A lazy client says this.
                raise
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> JournalError:
        cause = re.findall(r'(?:message: |Unauthenticated, )"([^"]*)"', str(error)) or [str(error)]
        return JournalError(
            f"Temporal at {self.address} cannot be reached: {cause[-1] or 'it does not answer'}. "
            "Check the address, or start a server: temporal server start-dev"
        )


async def is_paused(execution: WorkflowExecutionDescription) -> bool:
    return execution.status is WorkflowExecutionStatus.RUNNING and bool(await execution.memo_value("paused", False))


def _mark(started: Started) -> str:
    return digest(canonical([in_format_1(started.input), started.state_type.partition(":")[2]]))


async def _is_taken(handle: WorkflowHandle[Any, Any], arguments: list[str], update: str) -> bool:
    """Say whether the execution took the update.

    Temporal tells an update to try again for ever if its execution has continued as new, so that is watched for.
    """
    sending = asyncio.create_task(handle.execute_update("answer", args=arguments, id=update))
    try:
        while not (await asyncio.wait([sending], timeout=_WATCH))[0]:
            if (await handle.describe(rpc_timeout=_TO_ANSWER)).status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
                async for event in handle.fetch_history_events():
                    if event.workflow_execution_update_accepted_event_attributes.protocol_instance_id == update:
                        return True
                return False
        sending.result()
        return True
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)


async def _update(handle: WorkflowHandle[Any, Any], arguments: list[str], update: str) -> str | None:
    """Give the type of a refusal that is no error."""
    try:
        return None if await _is_taken(handle, arguments, update) else NOT_NOW
    except WorkflowUpdateRPCTimeoutOrCancelledError as error:
        raise error.__cause__ or error from None
    except WorkflowUpdateFailedError as error:
        kind, message = getattr(error.cause, "type", None), getattr(error.cause, "message", str(error.cause))
        if kind in (REPEATED, NOT_NOW):
            return str(kind)
        raise {"AnswerError": AnswerError, "Divergence": Divergence}.get(kind or "", FlowError)(message) from None
