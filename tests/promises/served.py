"""What a release left on PostgreSQL and on Temporal. Those of a released format are never written again.

python -m tests.promises.served NEW_FOLDER
"""

import asyncio
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client

from flowcore import Handlers, Journal, run
from flowcore.effects import Chat
from flowcore.runtime.temporal import Temporal
from tests import postgres, temporal
from tests.promises import built_ins, stored
from tests.promises.built_ins import RUNS, SHOP, says

QUEUE = "promises"


def write_postgres(folder):
    with postgres.running_server() as server:
        with Journal(server.url()) as journal:
            stored.write_runs(journal)
            for name, (flow, state) in RUNS.items():
                run(flow, state, built_ins.handlers(), journal=journal, run_id=name, thread=name, raises=False)
        options = ["--inserts", "--no-owner", "--no-privileges", "--schema=flowcore_journal"]
        dump = subprocess.check_output(["pg_dump", *options, server.url()], text=True)
    # The lines that begin with a backslash are for psql, and not SQL.
    (folder / "postgres.sql").write_text("".join(line for line in dump.splitlines(True) if line[0] != "\\"))


async def write_temporal(folder, address):
    """The running one was approved, has refunded, and waits for the model's last reply."""
    service, client, waiting = Temporal(address, queue=QUEUE), await Client.connect(address), asyncio.Event()

    async def hang(request):
        if request.messages[-1].role == "tool":
            waiting.set()
            await asyncio.Event().wait()
        return built_ins.answer(request)

    handlers = built_ins.handlers() | Handlers().on(Chat, hang)
    async with service.worker(SHOP, handlers, identity="worker", graceful_shutdown_timeout=timedelta(0)):
        for name in ("paused", "running"):
            [pending] = (await service.arun(SHOP, says("refund"), run_id=name)).pending
        while len((await client.get_workflow_handle("paused").fetch_history()).events) < 4:
            await asyncio.sleep(0.1)  # A history can be replayed only once a worker has finished a task of it.
        await service.answer("running", {pending.id: True})
        await waiting.wait()
        for name in ("paused", "running"):
            history = await client.get_workflow_handle(name).fetch_history()
            (folder / f"temporal-{name}.json").write_text(history.to_json())


if __name__ == "__main__":
    write_postgres(Path(sys.argv[1]))
    with temporal.running_server() as server:
        asyncio.run(write_temporal(Path(sys.argv[1]), server.address))
