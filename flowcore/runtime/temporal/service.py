"""Talking to a Temporal server that may go away."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowHandle
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

T = TypeVar("T")

_PASSING = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.RESOURCE_EXHAUSTED,
)

_warned: dict[str, float] = {}


def warn(message: str) -> None:
    """Once a minute, however many runs are waiting for the same reason."""
    if time.monotonic() - _warned.get(message, -math.inf) > 60:
        _warned[message] = time.monotonic()
        logging.getLogger("flowcore").warning("%s", message)


async def patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """Wait out a server that is down. Only for what is harmless to ask twice."""
    while True:
        try:
            return await ask()
        except RPCError as error:
            if error.status not in _PASSING:
                raise
            warn(f"Temporal does not answer ({error.status.name}). Waiting for it.")
        await asyncio.sleep(0.5)


async def query(handle: WorkflowHandle[Any, Any], name: str) -> Any:
    """A worker that is frozen still takes queries for up to a minute, so a slow one is put again."""
    for seconds in (8, 8, 16, 16):
        try:
            return await handle.query(name, rpc_timeout=timedelta(seconds=seconds))
        except RPCError as error:
            if error.status not in (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED):
                raise
    return await handle.query(name, rpc_timeout=timedelta(seconds=120))


async def arguments_of(client: Client, handle: WorkflowHandle[Any, Any]) -> list[Any]:
    """What a workflow was started with. This needs no worker."""
    first = await anext(handle.fetch_history_events(page_size=1))
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=handle.id)
    payloads = first.workflow_execution_started_event_attributes.input.payloads
    return await client.data_converter.with_context(context).decode(payloads)
