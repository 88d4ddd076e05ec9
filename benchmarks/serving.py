"""`flowcore serve` beside `langgraph dev`: the time to the first token, turns a second, and many streams at once.

    python -m benchmarks.serving --langgraph .venv-peers/bin/langgraph

Each server is one process, on loopback, and serves a chat whose model streams 20 words with no delay. So all the time
is the server's. flowcore keeps every turn in SQLite, and `langgraph dev` keeps them in memory. Every reply is checked.
The client is a bare socket, since an HTTP library would take as much of the machine as the servers do.
"""

import argparse
import asyncio
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORDS = " ".join(f"word{number}" for number in range(19))
USERS = 50


class Flowcore:
    name = "flowcore serve"

    def command(self, folder, port):
        return [sys.executable, "-m", "flowcore", "serve", str(HERE / "serving_flowcore.py"), f"--port={port}"]

    def request(self, thread, text):
        message = {"id": uuid.uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}
        return "/api/chat", {"id": thread, "messages": [message]}

    def text_of(self, data):
        return data.get("delta", "")


class LangGraph:
    name = "langgraph dev"

    def __init__(self, program):
        self.program = os.path.abspath(program)

    def command(self, folder, port):
        """It gets a job for each user, and none of the checks and logging that slow a development server."""
        shutil.copy(HERE / "serving_langgraph.py", folder)
        config = {"dependencies": ["."], "graphs": {"echo": "./serving_langgraph.py:graph"}}
        Path(folder, "langgraph.json").write_text(json.dumps(config))
        quick = ["--no-browser", "--no-reload", "--allow-blocking", "--server-log-level=ERROR"]
        return [self.program, "dev", *quick, f"--n-jobs-per-worker={USERS}", "--host=127.0.0.1", f"--port={port}"]

    def request(self, thread, text):
        given = {"messages": [{"role": "user", "content": text}]}
        body = {"assistant_id": "echo", "input": given, "stream_mode": ["messages-tuple"], "if_not_exists": "create"}
        return f"/threads/{thread}/runs/stream", body

    def text_of(self, data):
        return data[0]["content"] if isinstance(data, list) else ""


@contextmanager
def running(server):
    """The server's port, once it takes connections."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}
    env = os.environ | quiet | {"LOG_LEVEL": "ERROR", "FLOWCORE_JOURNAL": "runs.db", "FLOWCORE_TOKEN": ""}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(server.command(folder, port), cwd=folder, env=env, stdout=log, stderr=log)
        try:
            while not _is_open(port):
                assert process.poll() is None, Path(log.name).read_text()
                time.sleep(0.1)
            yield port
        finally:
            process.kill()
            process.wait()


def _is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


async def turn(server, port, thread, text):
    """The seconds until the first token. The reply must be whole."""
    path, body = server.request(thread, text)
    sent, began, first, reply = json.dumps(body), time.perf_counter(), None, ""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\nContent-Type: application/json"
    writer.write(f"{head}\r\nContent-Length: {len(sent)}\r\n\r\n{sent}".encode())
    async for line in reader:  # Neither server parts an event between two chunks.
        if line.startswith((b"data: {", b"data: [{")):
            reply += server.text_of(json.loads(line[6:]))
            first = first or (time.perf_counter() if reply else None)
    writer.close()
    assert reply == f"{text} ", f"{server.name} replied {reply!r} to {text!r}."
    return first - began


async def conversation(server, port, turns):
    thread = str(uuid.uuid4())
    return [await turn(server, port, thread, f"{WORDS} {number}") for number in range(turns)]


async def measure(server, port, turns, users):
    """The median seconds to the first token for one user, and the turns a second for many."""
    await conversation(server, port, 2)
    alone = statistics.median(await conversation(server, port, 2 * turns))
    began = time.perf_counter()
    await asyncio.gather(*(conversation(server, port, turns) for _ in range(users)))
    return alone, users * turns / (time.perf_counter() - began)


async def at_once(port, count):
    """How many of `count` streams were lost. The model ends none of them until all are open."""
    turns = (turn(Flowcore(), port, str(number), f"hold {count} {WORDS} {number}") for number in range(count))
    outcomes = await asyncio.gather(*(asyncio.wait_for(one, 120) for one in turns), return_exceptions=True)
    return sum(isinstance(outcome, BaseException) for outcome in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--langgraph", help="the langgraph command, with langgraph-cli[inmem] installed")
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--users", type=int, default=USERS)
    parser.add_argument("--turns", type=int, default=10)
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(most[0], min(most[1], 8192)), most[1]))
    figures = []
    for server in [Flowcore(), *([LangGraph(args.langgraph)] if args.langgraph else [])]:
        with running(server) as port:
            figures.append(asyncio.run(measure(server, port, args.turns, args.users)))
        first, rate = figures[-1]
        print(f"{server.name}: first token in {first * 1000:.1f} ms; {rate:.1f} turns a second for {args.users} users")
    if args.langgraph:
        (first, rate), (peers_first, peers_rate) = figures
        print(f"flowcore is {peers_first / first:.1f}x as quick to a token, with {rate / peers_rate:.1f}x the turns")
    with running(Flowcore()) as port:
        began = time.perf_counter()
        lost = asyncio.run(at_once(port, args.streams))
        print(f"{args.streams:,} streams at once: {lost} lost, in {time.perf_counter() - began:.1f} s")
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main())
