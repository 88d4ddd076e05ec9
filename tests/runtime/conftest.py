import asyncio
import threading

import anyio
import pytest


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def on_loop(anyio_backend):
    """Run a coroutine function, and check that it leaves no task behind, and no thread at work."""

    def tasks():
        return asyncio.all_tasks() if anyio_backend == "asyncio" else {task.id for task in anyio.get_running_tasks()}

    async def watched(fn):
        before = tasks()
        with anyio.fail_after(30):
            await fn()
        await anyio.wait_all_tasks_blocked()
        assert tasks() <= before

    def run(fn):
        before = set(threading.enumerate())
        anyio.run(watched, fn, backend=anyio_backend)
        for thread in set(threading.enumerate()) - before:
            if not thread.name.startswith("Trio"):  # trio keeps idle workers for ten seconds
                thread.join(20)  # An idle worker of anyio may take ten seconds to end.
                assert not thread.is_alive()

    return run
