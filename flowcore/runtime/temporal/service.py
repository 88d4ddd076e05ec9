"""Talking to a Temporal server that may go away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowHandle
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")

log = logging.getLogger("flowcore")

_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)


async def patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """Wait out a server that is down. Only for what is harmless to ask twice."""
    warned = False
    while True:
        try:
            return await ask()
        except RPCError as error:
            if error.status not in _PASSING:
                raise
            if not warned:
                log.warning("Temporal does not answer (%s). Waiting for it.", error.message)
            warned = True
        await asyncio.sleep(0.5)


async def arguments_of(client: Client, handle: WorkflowHandle[Any, Any]) -> list[Any]:
    """What a workflow was started with. This needs no worker."""
    first = await anext(handle.fetch_history_events(page_size=1))
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=handle.id)
    payloads = first.workflow_execution_started_event_attributes.input.payloads
    return await client.data_converter.with_context(context).decode(payloads)
