"""The SDK's workers, set up for a flow."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.worker import Interceptor, UnsandboxedWorkflowRunner, Worker, WorkflowInterceptorClassInput

from flowcore.runtime.options import DEFAULT_LIMITS
from flowcore.runtime.temporal import chunks, runs
from flowcore.runtime.temporal.activity import Performer, Served
from flowcore.runtime.temporal.copying import Receiver, queue_beside
from flowcore.runtime.temporal.messages import NAME
from flowcore.runtime.temporal.shared import SharedJournal


@asynccontextmanager
async def working(
    client: Client, queue: str, served: Served, shared: SharedJournal | None, options: dict[str, Any]
) -> AsyncIterator[None]:
    beat = timedelta(seconds=min(2.0, served.lease / 4))  # A heartbeat is what brings a cancellation.
    settings: dict[str, Any] = {
        "max_heartbeat_throttle_interval": beat,
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=max(1.0, min(5.0, served.lease / 2))),
        "graceful_shutdown_timeout": timedelta(seconds=DEFAULT_LIMITS.grace),
        **options,
        "interceptors": [_Provider(served), *options.get("interceptors", ())],
    }
    worker = Worker(
        client,
        task_queue=queue,
        workflows=[runs.FlowRun],
        activities=[Performer(served, shared).perform],
        workflow_runner=UnsandboxedWorkflowRunner(),
        **settings,
    )
    # The SDK takes two seconds of computing for a deadlock, which catching up with a long run exceeds. Its one public
    # switch for that, debug_mode, would run workflows on the event loop, and so stop the heartbeats.
    worker._workflow_worker._deadlock_timeout_seconds = 120  # type: ignore[union-attr]
    keeper = Worker(
        client,
        task_queue=chunks.QUEUE,
        workflows=[chunks.Chunk],
        activities=[chunks.is_open],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
        build_id=os.urandom(8).hex(),  # A client may have only one worker of a queue and a build.
    )
    receiver = Receiver(shared)
    copier = Worker(
        client,
        task_queue=queue_beside(queue),
        activities=[receiver.copy, receiver.seal],
        graceful_shutdown_timeout=settings["graceful_shutdown_timeout"],
        build_id=os.urandom(8).hex(),
    )
    async with keeper, copier, worker:
        serving = asyncio.create_task(shared.serve(served.flow, queue, served.state_type)) if shared else None
        try:
            yield
        finally:
            if serving is not None:
                serving.cancel()


class _Provider(Interceptor):
    """The SDK's way of giving a workflow something of its worker's."""

    def __init__(self, served: Served) -> None:
        self._served = served

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> None:
        input.unsafe_extern_functions[NAME] = lambda: self._served
