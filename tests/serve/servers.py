"""Servers on loopback for the tests: the app with a worker in a thread, and `flowcore serve` in a process."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import uvicorn

from flowcore import Engine, Handlers, Journal
from flowcore.serve import app
from flowcore.serve.listening import listen, url_of

ROOT = Path(__file__).parents[2]


def until(condition):
    """What `condition` gives, once that is true."""
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.005)
    return found


def data_of(lines):
    """The JSON of each server-sent event."""
    return (json.loads(line[6:]) for line in lines if line.startswith("data: ") and line != "data: [DONE]")


class Client(httpx2.Client):
    """Speaks each protocol by hand, for what no real client would send."""

    def __init__(self, url, journal=None, **options):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False, **options)
        self.url, self.journal = url, journal

    def as_user(self, name):
        return Client(self.url, self.journal, headers={"x-user": name})

    def events(self, path, body=None, **options):
        response = self.request("GET" if body is None else "POST", path, json=body, **options)
        assert response.status_code == 200, response.text
        return list(data_of(response.text.splitlines()))

    def start(self, **body):
        response = self.post("/runs", json=body)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def settled(self, run):
        """The run, once it has ended or paused."""
        self.events(f"/runs/{run}/events")
        return self.get(f"/runs/{run}").json()

    def said(self, thread):
        return [message["content"] for message in self.get(f"/threads/{thread}/messages").json()["messages"]]


@contextmanager
def serving(flow, handlers=None, *, journal=None, engine=None, around=lambda served: served, **options):
    """A client of a server that has a worker beside it."""
    journal = journal or Journal()
    engine = engine or Engine(journal)
    server = uvicorn.Server(uvicorn.Config(around(app(engine, flow, **options)), log_config=None, lifespan="off"))
    stop = threading.Event()

    async def serve():
        async with engine.worker(flow, handlers or Handlers(), state_type=options.get("state_type")):
            running = asyncio.create_task(server.serve([listening]))
            await asyncio.to_thread(stop.wait)
            for run in journal.runs(status="unfinished"):
                await engine.cancel(run.id)
            running.cancel()  # A graceful stop would take a fifth of a second in each test.
            for one in getattr(server, "servers", ()):
                one.close()

    with listen("127.0.0.1", 0) as listening, Client(url_of(listening), journal) as client:
        thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        thread.start()
        try:
            yield client
        finally:
            stop.set()
            thread.join(60)


class Process:
    """`flowcore serve`, which keeps its port and its journal when it is started again."""

    def __init__(self, folder, *words, env=None):
        self.folder, self.words, self.port = folder, words, 0
        self.env = os.environ | {"SHOP": str(folder), "PYTHONPATH": str(ROOT)} | (env or {})

    def start(self):
        self.log = self.folder / f"log-{time.monotonic_ns()}"
        command = [sys.executable, "-m", "flowcore", "serve", *self.words, f"--port={self.port}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stderr=log)

        def address():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"http://127.0.0.1:(\d+),", self.log.read_text())

        self.port = int(until(address)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
