"""A loopback server that speaks one of OpenAI's two wire formats, Anthropic's or Gemini's, from a script."""

import json
import select
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs

from flowcore.handlers import llm

WIRES = ["openai", "responses", "anthropic", "google"]
KEY = "sk-dummy-0123456789abcdef"
KEY_VARIABLE = "FLOWCORE_TEST_KEY"
SERVED_MODEL = "tiny-2025"
SIGNATURE = "c2lnbmVk"
ANTHROPIC_ERRORS = {
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@attrs.frozen
class Refuse:
    status: int
    message: str = "no"
    headers: dict = attrs.field(factory=dict)
    fields: dict = attrs.field(factory=dict)


@attrs.frozen
class Say:
    """A reply. `calls` are (id, name, JSON text). After the pieces it may "drop", "end", "stall" or `Refuse`."""

    pieces: tuple = attrs.field(default=(), converter=lambda p: (p,) if isinstance(p, str) else tuple(p))
    calls: tuple = ()
    finish: str = "stop"
    usage: tuple = (7, 3)
    then: object = None
    thoughts: tuple = ()
    cached: int = 0
    reasoning_tokens: int = 0


@attrs.frozen
class Raw:
    body: str
    content_type: str = "text/event-stream"


@attrs.frozen
class Received:
    path: str
    headers: dict
    body: dict
    port: int


def event(data, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


def openai_chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return event(
        {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": SERVED_MODEL, "choices": [choice]}
    )


def openai_events(say):
    """The events up to the last piece, and those after it."""
    head = [openai_chunk({"role": "assistant", "content": ""})]
    head += [openai_chunk({"reasoning_content": thought}) for thought in say.thoughts]
    head += [openai_chunk({"content": piece}) for piece in say.pieces]
    tail = [
        openai_chunk({"tool_calls": [{"index": at, "id": id, "type": "function", "function": {"name": name}}]})
        for at, (id, name, _) in enumerate(say.calls)
    ]
    for part in (slice(4), slice(4, None)):
        for at, (_, _, arguments) in enumerate(say.calls):
            tail.append(openai_chunk({"tool_calls": [{"index": at, "function": {"arguments": arguments[part]}}]}))
    usage = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1], "total_tokens": sum(say.usage)}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    usage["completion_tokens_details"] = {"reasoning_tokens": say.reasoning_tokens}
    finish = openai_chunk({}, "tool_calls" if say.calls else say.finish)
    return head, [*tail, finish, event({"model": SERVED_MODEL, "choices": [], "usage": usage}), "data: [DONE]\n\n"]


def typed(kind, **fields):
    return event({"type": kind, **fields}, kind)


def responses_events(say):
    head = [typed("response.created", response={"id": "r", "model": SERVED_MODEL, "created_at": 1, "output": []})]
    items = []
    if say.thoughts:
        summary = [{"type": "summary_text", "text": "".join(say.thoughts)}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE})
        head += [typed("response.reasoning_summary_text.delta", delta=thought) for thought in say.thoughts]
    if say.pieces:
        content = [{"type": "output_text", "text": "".join(say.pieces)}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        head += [typed("response.output_text.delta", delta=piece) for piece in say.pieces]
    items += [{"type": "function_call", "call_id": id, "name": name, "arguments": text} for id, name, text in say.calls]
    usage = {"input_tokens": say.usage[0], "input_tokens_details": {"cached_tokens": say.cached}}
    usage |= {"output_tokens": say.usage[1], "output_tokens_details": {"reasoning_tokens": say.reasoning_tokens}}
    status = "completed" if say.finish == "stop" else "incomplete"
    details = {"reason": {"length": "max_output_tokens"}.get(say.finish, say.finish)} if say.finish != "stop" else None
    response = {"model": SERVED_MODEL, "status": status, "incomplete_details": details, "output": items, "usage": usage}
    done = [typed("response.output_item.done", output_index=at, item=item) for at, item in enumerate(items)]
    return head, [*done, typed(f"response.{status}", response=response)]


def anthropic_events(say):
    usage = {"input_tokens": say.usage[0] - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": 1}
    thinking = []
    if say.thoughts:
        deltas = [{"type": "thinking_delta", "thinking": thought} for thought in say.thoughts]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        thinking = [
            typed("content_block_start", index=0, content_block={"type": "thinking", "thinking": "", "signature": ""}),
            *(typed("content_block_delta", index=0, delta=delta) for delta in deltas),
            typed("content_block_stop", index=0),
        ]
    first = int(bool(thinking))
    message = {"id": "m", "type": "message", "role": "assistant", "model": SERVED_MODEL, "content": [], "usage": usage}
    head = [
        typed("message_start", message=message),
        *thinking,
        typed("content_block_start", index=first, content_block={"type": "text", "text": ""}),
        typed("ping"),
        *(typed("content_block_delta", index=first, delta={"type": "text_delta", "text": p}) for p in say.pieces),
    ]
    tail = [typed("content_block_stop", index=first)]
    for at, (id, name, arguments) in enumerate(say.calls, first + 1):
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        tail.append(typed("content_block_start", index=at, content_block=block))
        for part in (arguments[:4], arguments[4:]):
            tail.append(
                typed("content_block_delta", index=at, delta={"type": "input_json_delta", "partial_json": part})
            )
        tail.append(typed("content_block_stop", index=at))
    reason = "tool_use" if say.calls else {"stop": "end_turn", "length": "max_tokens"}.get(say.finish, "refusal")
    written = {"output_tokens": say.usage[1], "output_tokens_details": {"thinking_tokens": say.reasoning_tokens}}
    tail.append(typed("message_delta", delta={"stop_reason": reason}, usage=written))
    return head, [*tail, typed("message_stop")]


def google_events(say):
    def chunk(parts, usage=None, **fields):
        candidate = {"content": {"role": "model", "parts": parts}, **fields}
        return event({"candidates": [candidate], "modelVersion": SERVED_MODEL, "usageMetadata": usage or {}})

    calls = [
        {"functionCall": {"id": id, "name": name, "args": json.loads(text or "{}")}} for id, name, text in say.calls
    ]
    usage = {"promptTokenCount": say.usage[0], "cachedContentTokenCount": say.cached}
    usage |= {"candidatesTokenCount": say.usage[1] - say.reasoning_tokens, "thoughtsTokenCount": say.reasoning_tokens}
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(say.finish, say.finish)
    texts = [{"text": piece} for piece in say.pieces]
    if say.thoughts and (calls or texts):
        (calls or texts)[0]["thoughtSignature"] = SIGNATURE
    head = [chunk([part]) for part in (*({"text": thought, "thought": True} for thought in say.thoughts), *texts)]
    return head, [chunk(calls, usage, finishReason=reason)]


EVENTS = {
    "openai": openai_events,
    "responses": responses_events,
    "anthropic": anthropic_events,
    "google": google_events,
}


def error_body(wire, refuse):
    if wire == "anthropic":
        kind = ANTHROPIC_ERRORS.get(refuse.status, "api_error" if refuse.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": refuse.message, **refuse.fields}}
    if wire == "google":
        return {"error": {"code": refuse.status, "message": refuse.message, "status": "UNKNOWN", **refuse.fields}}
    kind = "server_error" if refuse.status >= 500 else "invalid_request_error"
    return {"error": {"message": refuse.message, "type": kind, "param": None, "code": None, **refuse.fields}}


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with self.server.lock:
            self.server.received.append(
                Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body, self.client_address[1])
            )
            script = self.server.script
            reply = script.pop(0) if len(script) > 1 else script[0]
        match reply(body) if callable(reply) else reply:
            case Refuse() as refuse:
                text = json.dumps(error_body(self.server.wire, refuse))
                self.whole(refuse.status, text, {"content-type": "application/json", **refuse.headers})
            case Raw(text, content_type):
                self.whole(200, text, {"content-type": content_type})
            case say:
                self.stream(say)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def whole(self, status, text, headers):
        self.start(status, {**headers, "content-length": len(text.encode())})
        self.wfile.write(text.encode())

    def stream(self, say):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        wire = self.server.wire
        head, tail = EVENTS[wire](say)
        if isinstance(say.then, Refuse):
            tail = [event(error_body(wire, say.then), "error" if wire == "anthropic" else None)]
        elif say.then:
            tail = []
        for text in head + tail:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))
        if say.then == "stall":
            select.select([self.connection], [], [], 20)  # until the client hangs up
        if say.then in ("stall", "drop"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


class Server(ThreadingHTTPServer):
    """Gives its script's replies in order, and the last one from then on."""

    request_queue_size = 64

    def __init__(self, wire):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.wire, self.script, self.received = wire, [], []
        self.lock, self.connections = threading.Lock(), set()
        self.url = f"http://127.0.0.1:{self.server_port}" + ("/v1" if wire in ("openai", "responses") else "")
        self.provider, self.api = ("openai", wire) if wire == "responses" else (wire, None)

    def will(self, *replies, model="tiny", **options):
        """Handlers for a model on this server, which will give `replies`."""
        self.script = list(replies)
        return llm(f"{self.provider}/{model}", base_url=self.url, api_key_env=KEY_VARIABLE, api=self.api, **options)

    @property
    def body(self):
        return self.received[-1].body

    @property
    def connections_used(self):
        return len({received.port for received in self.received})

    def is_left_alone(self):
        """Whether every connection is closed, or soon is."""
        deadline = time.monotonic() + 5
        while self.connections and time.monotonic() < deadline:
            time.sleep(0.005)
        return not self.connections


@contextmanager
def serving(wire):
    with Server(wire) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
            for connection in list(server.connections):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def refusing_url():
    """The address of a port that is ours, and that nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
