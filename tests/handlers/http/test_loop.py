"""The shared loop, and the connections that it keeps."""

import os
import subprocess
import sys
import threading
from functools import partial

import anyio
import pytest

from flowcore import perform
from flowcore.effects import std
from flowcore.handlers import toolbox
from flowcore.handlers.http import clients, loop
from flowcore.handlers.stores.remote import fetch
from tests.handlers.asgi_server import serving


async def own_port(scope, receive, send):
    if scope["type"] == "http":
        cookie = dict(scope["headers"]).get(b"cookie", b"")
        await send({"type": "http.response.start", "status": 200, "headers": [(b"set-cookie", b"user=ada")]})
        await send({"type": "http.response.body", "body": b"%d%s" % (scope["client"][1], cookie)})


def test_stores_and_tools_keep_their_connection_and_no_cookie():
    with serving(lambda _: own_port) as url:
        tools = toolbox([std.fetch_page], allow={"net:127.0.0.1"})
        assert len({int(fetch("The service", "GET", url).body) for _ in range(3)}) == 1
        assert len({int(perform(std.fetch_page(url), tools)["text"]) for _ in range(3)}) == 1


def test_two_names_never_share_a_client_and_few_are_kept():
    async def client_for(host):
        async with clients.direct(host) as client:
            return client

    made = [loop.run_blocking(partial(client_for, f"host{n}")) for n in range(clients.MOST_IDLE + 1)]
    assert len(set(made)) == len(made)
    assert (made[0].is_closed, made[-1].is_closed) == (True, False)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_the_caller_cancels_the_work(backend):
    ended = threading.Event()

    async def work(emit):
        try:
            emit("begun")
            await anyio.sleep_forever()
        finally:
            ended.set()

    async def main():
        with anyio.CancelScope() as scope:
            await loop.relay(work, lambda _: scope.cancel())

    anyio.run(main, backend=backend)
    assert ended.wait(10)


def test_a_caller_that_blocks_holds_up_no_other():
    async def count(emit):
        for number in range(3):
            emit(number)
            await anyio.sleep(0)

    taken = []

    def take(number):
        loop.run_blocking(partial(anyio.sleep, 0.01))
        taken.append(number)

    anyio.run(loop.relay, count, take)
    assert taken == [0, 1, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_a_forked_child_has_a_connection_of_its_own_and_both_exit():
    program = """
import os, sys
from flowcore.handlers.stores.remote import fetch
port = lambda: fetch("The service", "GET", sys.argv[1]).body
before = port()
if not os.fork():
    sys.exit(port() == before)
sys.exit(os.wait()[1] != 0 or port() != before)
"""
    with serving(lambda _: own_port) as url:
        assert subprocess.run([sys.executable, "-c", program, url], timeout=60).returncode == 0


def test_a_thread_that_outlives_the_main_one_still_looks_up_names():
    script = """
import threading, anyio
from flowcore.handlers.http import loop

def late():
    threading.main_thread().join()
    print(bool(loop.run_blocking(lambda: anyio.getaddrinfo("localhost", 80))))

loop.run_blocking(lambda: anyio.sleep(0))
threading.Thread(target=late).start()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ended.stdout, ended.stderr) == ("True\n", "")
