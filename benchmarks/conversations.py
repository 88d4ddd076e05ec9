"""What a conversation costs as it grows: a real agent beside its peers, and flowcore against itself.

Every figure is the CPU time of the process that does the work, and every result is checked. `speed.py` prints them.
"""

import gc
import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import Handlers, Journal, Patch, append, loop, node, replay, resume, run
from flowcore.effects import AskHuman, Chat, Message, Reply, ToolCall, tool
from flowcore.handlers import toolbox
from flowcore.nodes import agent
from flowcore.steps import compact

FRAMEWORKS = {"langgraph": "LangGraph", "openai_agents": "OpenAI Agents", "pydantic_ai": "Pydantic AI"}


@attrs.frozen
class Talk:
    messages: Annotated[tuple[Message, ...], append] = ()


def text(number):
    """1 kB that no other number gives, so that a journal cannot share it."""
    return f"{number:04} " * 200


def cpu(function, *arguments, **options):
    """The seconds that a call takes, and what it gives."""
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def times(large, small):
    return f"{large / small:.1f} times ({large * 1e3:,.1f} against {small * 1e3:,.1f} ms)"


# A real agent.


class Model(BaseHTTPRequestHandler):
    """Chat Completions. Under /N/, it asks for a tool N times and then answers in 50 pieces."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def setup(self):
        super().setup()
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        done = len(results)
        assert request["stream"]
        assert [(int(result[:4]), len(result)) for result in results] == [(n, 1000) for n in range(done)]
        if done < int(self.path.split("/")[1]):
            function = {"name": "page", "arguments": json.dumps({"n": done})}
            call = {"index": 0, "id": f"c{done}", "type": "function", "function": function}
            deltas, reason = [{"role": "assistant", "tool_calls": [call]}], "tool_calls"
        else:
            deltas, reason = [{"role": "assistant", "content": "word "}] * 50, "stop"
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": reason})
        head = {"id": f"r{done}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        events = [*(json.dumps(head | {"choices": [choice]}) for choice in choices), "[DONE]"]
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def real_agent(options):
    """Each library has a process of its own. They take turns run by run, since a machine's speed drifts."""
    script = Path(__file__).parent / "peers" / "real_agent.py"
    libraries = ["sdk", "flowcore", "flowcore_in_memory", *FRAMEWORKS]

    def start(library):
        python = options.peers if library in FRAMEWORKS else sys.executable
        command = [python, script, library, f"http://127.0.0.1:{server.server_port}"]
        return held.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def measure(client, calls):
        print(calls, file=client.stdin, flush=True)
        return float(client.stdout.readline())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server, ExitStack() as held:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        held.callback(server.shutdown)
        clients = list(map(start, libraries))
        for client in clients:
            measure(client, 2)  # This pays for all that a process does once.
        for calls, runs in ((20, 10 * options.passes), (200, options.passes)):
            passes = [[measure(client, calls) for client in clients] for _ in range(runs)]
            floor, ours, in_memory, *theirs = map(statistics.median, zip(*passes, strict=True))
            peers = [f"{name} {peer / floor:.2f}" for name, peer in zip(FRAMEWORKS.values(), theirs, strict=True)]
            peers.append(f"flowcore with no journal {in_memory / floor:.2f}")
            yield (
                f"an agent over HTTP, {calls} tool calls: a model call against the bare SDK loop's",
                "; ".join([f"{ours / floor:.2f} times ({ours * 1e3:.1f} against {floor * 1e3:.1f} ms)", *peers]),
                "1.25 times, and ahead of every framework",
                ours <= 1.25 * floor and all(ours < peer for peer in theirs),
            )


# An agent with a fake model.


@tool(safe_to_repeat=True)
async def page(n: int) -> str:
    """Read a page."""
    return text(n)


def run_and_replay(calls, folder):
    """The seconds for a run with a journal, and for replaying what that stored."""

    def model(chat):
        done = len(chat.messages) // 2
        return Reply(tool_calls=(ToolCall(f"c{done}", "page", {"n": done}),)) if done < calls else Reply("Done.")

    flow, handlers = agent([page], max_turns=calls + 2), Handlers().on(Chat, model, inline=True) | toolbox(page)
    with Journal(Path(tempfile.mkdtemp(dir=folder), "runs.db")) as journal:
        gc.collect()
        running, done = cpu(run, flow, Talk((Message("user", "Read."),)), handlers, journal=journal)
        gc.collect()
        replaying, again = cpu(lambda: replay(flow, journal.recording(done.id)))
    assert [message.text for message in done.state.messages[2::2]] == list(map(text, range(calls)))
    assert again.state == done.state
    return running, replaying


def fake_agent(options):
    """Ten short runs take turns with a long one, so that a slow spell of the machine is as likely to hit either."""
    short, long = [], []
    for _ in range(options.passes + 2):
        ten = [run_and_replay(50, options.folder) for _ in range(10)]
        short.append(list(map(statistics.mean, zip(*ten, strict=True))))
        long.append(run_and_replay(500, options.folder))
    for way, large, small in zip(("run", "replayed"), map(min, *long), map(min, *short), strict=True):
        work = f"an agent with a fake model, 500 tool calls against 50, {way}"
        yield work, times(large, small), "12 times", large <= 12 * small


# A thread.

ANSWERS = Handlers().on(Chat, lambda chat: Reply(chat.messages[-1].text[-200:]), inline=True) | toolbox(page)
SPEAKERS = {"`agent`": agent([page]), "`agent` with `compact`": agent([page], context=compact(tokens=4000))}


def turn(speaker, journal, number, thread="chat"):
    """The seconds for the turn that has this number, counted from 1."""
    said = Patch(Talk, messages=(Message("user", text(number)),))
    seconds, done = cpu(run, SPEAKERS[speaker], said, ANSWERS, journal=journal, thread=thread)
    assert (len(done.state.messages), done.state.messages[-1].text) == (2 * number, text(number)[-200:])
    return seconds


def turn_in_new_process(speaker, path, number):
    """Another thread's turns come first, which pay for all that a process does once."""
    with Journal(shutil.copy(path, f"{path}.copy")) as journal:
        turn(speaker, journal, 1, "other"), turn(speaker, journal, 2, "other")
        return turn(speaker, journal, number)


def threads(options):
    """A turn's figure is the mean of the 20 that end with it. The short thread and the long one take turns."""
    for index, speaker in enumerate(SPEAKERS):
        paths = {size: Path(options.folder, f"thread-{index}-{size}.db") for size in (100, 1000)}
        with Journal(paths[100]) as short, Journal(paths[1000]) as long:
            for journal, size in ((long, 1000), (short, 100)):
                for number in range(1, size - 20):
                    turn(speaker, journal, number)
            pairs = [(turn(speaker, long, 1000 - n), turn(speaker, short, 100 - n)) for n in range(20, 0, -1)]
        large, small = map(statistics.mean, zip(*pairs, strict=True))
        yield f"turn 1,000 of a thread against turn 100, {speaker}", times(large, small), "2 times", large <= 2 * small
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        pairs = [
            [processes.submit(turn_in_new_process, speaker, path, size).result() for size, path in paths.items()]
            for _ in range(options.passes + 1)
        ]
    small, large = map(min, *pairs)
    yield "the same, in a process that has not seen the thread", times(large, small), "2 times", large <= 2 * small


# Questions.


@node
def listen(state: Talk):
    return Patch(messages=(Message("user", (yield from AskHuman("What next?"))),))


def questions(options):
    """One run asks a person, has a model reply, and asks again. A figure is the median of five answers."""
    flow, seconds = loop(listen >> agent(), until=lambda state: False), []
    with Journal(Path(options.folder, "questions.db")) as journal:
        paused = run(flow, Talk(), ANSWERS, journal=journal)
        for number in range(1, 303):
            answers = {paused.pending[0].id: text(number)}
            took, paused = cpu(resume, flow, journal, paused.id, ANSWERS, answers=answers)
            assert (paused.status, len(paused.last_state.messages)) == ("paused", 2 * number)
            seconds.append(took)
    large, small = (statistics.median(seconds[number - 3 : number + 2]) for number in (300, 30))
    yield "answering a run's 300th question against its 30th", times(large, small), "linear", large <= 12 * small
