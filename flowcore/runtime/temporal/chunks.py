"""Large payloads, kept out of a run's history with no store but Temporal itself.

A payload is cut into chunks, and each is the input of a workflow of its own, named by its hash. That stays open for as
long as the run does, since Temporal deletes what has been closed for longer than the namespace's retention.

The names that Temporal knows them by say "parcel", and are kept for the runs that it has already.
"""

import asyncio
import dataclasses
import zlib
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from hashlib import blake2b

from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.converter import (
    ExternalStorage,
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
)
from temporalio.service import RPCError, RPCStatusCode

from flowcore.runtime.temporal.service import arguments_of, patiently

QUEUE = "flowcore-parcels"
INLINE = 32 * 1024
"""The most bytes of one payload that a history holds."""

_CHUNK = 500_000  # Temporal refuses a payload of over 2 MB
_FIRST_LOOK, _LONGEST_WAIT = timedelta(hours=1), timedelta(days=7)


def with_chunks(client: Client) -> Client:
    """`client` with a place for large payloads. One that has a store of its own, such as S3, keeps that."""
    storage = client.data_converter.external_storage or ExternalStorage([ChunkStorage(client)])
    storage = dataclasses.replace(storage, payload_size_threshold=min(INLINE, storage.payload_size_threshold))
    config = client.config()
    config["data_converter"] = dataclasses.replace(client.data_converter, external_storage=storage)
    return Client(**config)


class ChunkStorage(StorageDriver):
    def __init__(self, client: Client) -> None:
        self._client = client

    def name(self) -> str:
        return "flowcore.parcels"

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        owner = (context.target and context.target.id) or ""
        claims = []
        for payload in payloads:
            data = payload.SerializeToString(deterministic=True)
            names = [await self._put(owner, data[at : at + _CHUNK]) for at in range(0, len(data), _CHUNK)]
            claims.append(StorageDriverClaim({"parcels": " ".join(names)}))
        return claims

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return [
            Payload.FromString(b"".join([await self._get(name) for name in claim.claim_data["parcels"].split()]))
            for claim in claims
        ]

    async def _put(self, owner: str, data: bytes) -> str:
        name = blake2b(ascii(owner).encode() + data, digest_size=16).hexdigest()
        start = partial(
            self._client.start_workflow,
            Chunk.run,
            args=[owner, await asyncio.to_thread(zlib.compress, data, 1)],
            id=f"flowcore-parcel-{name}",
            task_queue=QUEUE,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_delay=_FIRST_LOOK,
        )
        await patiently(start)
        return name

    async def _get(self, name: str) -> bytes:
        handle = self._client.get_workflow_handle(f"flowcore-parcel-{name}")
        _, data = await patiently(partial(arguments_of, self._client, handle))
        return zlib.decompress(data)


@workflow.defn(name="flowcore.parcel", sandboxed=False)
class Chunk:
    @workflow.run
    async def run(self, owner: str, data: bytes) -> None:
        wait = _FIRST_LOOK
        while await workflow.execute_activity(is_open, owner, start_to_close_timeout=timedelta(minutes=1)):
            await workflow.sleep(wait := min(2 * wait, _LONGEST_WAIT))


@activity.defn(name="flowcore.is_open")
async def is_open(workflow_id: str) -> bool:
    try:
        status = (await activity.client().get_workflow_handle(workflow_id).describe()).status
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    return status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
