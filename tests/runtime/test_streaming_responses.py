"""`stream` inside a web framework's streaming response."""

import json
import time

import anyio
import attrs
import httpx
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from flowcore import Handlers, Journal, Patch, current_call, node, stream
from flowcore.effects import Chat, Reply
from tests.handlers.asgi_server import serving


@attrs.frozen
class QA:
    question: str = ""
    answer: str = ""


@node
def answer(s: QA):
    return Patch(QA, answer=(yield from Chat(s.question)).text)


def make_app(handlers, journal):
    async def server_sent(state):
        async with stream(answer.retry(), state, handlers, journal=journal, raises=False) as events:
            async for event in events:
                if event.type in ("token", "run_ended"):
                    yield f"data: {event.to_json()}\n\n"

    async def ask(request):
        return StreamingResponse(server_sent(QA(request.query_params["q"])), media_type="text/event-stream")

    return Starlette(routes=[Route("/ask", ask)])


async def model(request):
    for word in request.prompt.split():
        current_call().token(f"{word}\n")
        await anyio.sleep(60 if word == "hang" else 0)
    return Reply()


def events_of(response):
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line.startswith("data: "))


def test_tokens_arrive_and_a_client_that_leaves_cancels_its_run():
    journal = Journal()
    app = make_app(Handlers().on(Chat, model), journal)
    with serving(lambda _: app) as url, httpx.Client(base_url=url, trust_env=False) as client:
        *tokens, end = events_of(client.get("/ask", params={"q": "one two"}))
        assert ([token["text"] for token in tokens], end["status"]) == (["one\n", "two\n"], "done")

        with client.stream("GET", "/ask", params={"q": "hang on"}) as response:
            run_id = next(events_of(response))["run_id"]
        for _ in range(2000):
            if journal.summary(run_id).status != "running":
                break
            time.sleep(0.01)
        assert journal.summary(run_id).status == "cancelled"
        assert journal.recording(run_id).effects[0].error.partial == "hang\n"
