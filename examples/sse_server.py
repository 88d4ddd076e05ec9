"""Stream a model's tokens as server-sent events. A client that disconnects cancels its run.

uvicorn examples.sse_server:app
curl -N 'localhost:8000/ask?q=Why+is+the+sky+blue'
"""

import attrs
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from flowcore import Effect, Patch, node, stream
from flowcore.effects import Chat
from flowcore.handlers import llm


@attrs.frozen
class QA:
    question: str = ""
    answer: str = ""


@node
def answer(s: QA) -> Effect[Patch[QA], Chat]:
    return Patch(QA, answer=(yield from Chat(s.question)).text)


flow = answer.retry()


def make_app(handlers, journal):
    async def server_sent(state):
        async with stream(flow, state, handlers, journal=journal, raises=False) as events:
            async for event in events:
                if event.type in ("token", "token_reset", "run_ended"):
                    yield f"event: {event.type}\ndata: {event.to_json()}\n\n"

    async def ask(request):
        return StreamingResponse(server_sent(QA(request.query_params.get("q", ""))), media_type="text/event-stream")

    return Starlette(routes=[Route("/ask", ask)])


app = make_app(llm("local"), ".flowcore/runs.db")
