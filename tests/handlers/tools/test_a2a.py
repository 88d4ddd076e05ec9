"""The agent is a real server, made with the official SDK."""

import json
import socket
import traceback

import anyio
import pytest
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response

from flowcore import aperform, perform
from flowcore.core import EffectError, FlowError
from flowcore.effects import CallAgent
from flowcore.handlers import a2a_agents
from tests.handlers.asgi_server import intercepted, serving


class Clerk(AgentExecutor):
    async def execute(self, context, event_queue):
        said = context.get_user_input()
        if said.startswith("echo"):
            return await event_queue.enqueue_event(new_text_message(said, context_id=context.context_id))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        key = context.call_context.state["headers"].get("authorization", "no key")
        match said:
            case "book":
                await task.requires_input(task.new_agent_message([new_text_part("Which day?")]))
            case "fail":
                await task.failed(task.new_agent_message([new_text_part(f"Refused {key}")]))
            case "pieces":
                await task.start_work(task.new_agent_message([new_text_part("Looking it up...")]))
                for at, piece in enumerate(["Mon", "day is fr", "ee"]):
                    await task.add_artifact([new_text_part(piece)], artifact_id="a", append=at > 0)
                await task.complete()
            case "hang":
                await task.start_work()
                await anyio.sleep_forever()
            case _:
                await task.start_work()
                await anyio.sleep(0.02)
                await task.add_artifact([new_text_part(f"Booked {said}")])
                await task.add_artifact([new_data_part({"day": said})])
                await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Hasty(DefaultRequestHandler):
    """It answers before the task has ended."""

    async def on_message_send(self, params, context):
        params.configuration.return_immediately = True
        return await super().on_message_send(params, context)


def application(url, version="1.0", handler=DefaultRequestHandler):
    interface = AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version=version)
    card = AgentCard(name="Clerk", version="1", supported_interfaces=[interface], capabilities=AgentCapabilities())
    rpc = create_jsonrpc_routes(
        handler(Clerk(), InMemoryTaskStore(), card), "/rpc", enable_v0_3_compat=version == "0.3"
    )
    return Starlette(routes=[*create_agent_card_routes(card), *rpc])


@pytest.fixture(scope="module", params=["1.0", "0.3"])
def url(request):
    with serving(lambda url: application(url, request.param)) as served:
        yield served


def failure_of(call, **options):
    with pytest.raises(EffectError) as caught:
        perform(call, a2a_agents(**options))
    return caught.value


def test_one_handler_serves_one_event_loop_after_another(url):
    handlers = a2a_agents()
    for backend in ("asyncio", "trio", "asyncio"):
        assert anyio.run(aperform, CallAgent(url, "echo <é>"), handlers, backend=backend).text == "echo <é>"


def test_a_conversation_goes_on_in_its_task_and_then_in_its_context(url):
    def say(text, to):
        return perform(CallAgent(url, text, task_id=to.task_id, context_id=to.context_id), a2a_agents())

    question = perform(CallAgent(url, "book"), a2a_agents())
    assert (question.text, question.state) == ("Which day?", "input_required")
    booked = say("Monday", question)
    assert (booked.text, booked.state, booked.task_id) == ("Booked Monday", "completed", question.task_id)
    assert json.loads(booked.artifacts[1]) == {"day": "Monday"}
    again = say("Friday", booked)
    assert (again.text, again.context_id) == ("Booked Friday", question.context_id)
    assert again.task_id != booked.task_id


def test_the_answer_is_the_result_put_together_and_no_report_of_progress(url):
    assert perform(CallAgent(url, "pieces"), a2a_agents()).text == "Monday is free"


def test_a_task_that_is_still_under_way_is_waited_for():
    with serving(lambda url: application(url, handler=Hasty)) as url:
        assert perform(CallAgent(url, "Monday"), a2a_agents()).text == "Booked Monday"


def test_a_failed_task_is_an_error_that_does_not_show_the_key(url):
    error = failure_of(CallAgent(url, "fail"), headers={url: {"Authorization": "Bearer dummy-token"}})
    assert (error.kind, error.transient) == ("agent_error", False)
    assert not error.in_doubt
    assert error.message.endswith("its task ended as failed. Refused ***")
    assert "dummy-token" not in "".join(traceback.format_exception(error, limit=0))


def test_a_key_is_not_sent_to_another_server_that_the_card_names():
    with serving(application) as back, serving(lambda _: application(back)) as front:
        error = failure_of(CallAgent(front, "fail"), headers={front: {"Authorization": "Bearer dummy-token"}})
    assert error.message.endswith("Refused no key")


def test_an_agent_that_takes_too_long_is_in_doubt(url):
    error = failure_of(CallAgent(url, "hang", timeout=0.5))
    assert (error.kind, error.transient, error.in_doubt) == ("timeout", True, True)


def test_an_agent_that_is_down_can_be_tried_again():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        error = failure_of(CallAgent(f"http://127.0.0.1:{silent.getsockname()[1]}", "echo"))
    assert (error.kind, error.transient, error.in_doubt) == ("connection", True, False)


def test_a_wrong_url_or_task_is_explained(url):
    assert "agent-card.json" in failure_of(CallAgent(f"{url}/elsewhere", "echo")).message
    assert "not an http" in failure_of(CallAgent("clerk", "echo")).message
    assert "not found" in failure_of(CallAgent(url, "echo", task_id="gone")).message


def test_headers_must_say_which_agent_they_are_for():
    with pytest.raises(FlowError, match="by URL"):
        a2a_agents(headers={"Authorization": "dummy"})


@pytest.mark.parametrize(
    ("method", "answer", "transient", "in_doubt"),
    [
        ("SendMessage", 429, True, False),
        ("SendMessage", 401, False, False),
        ("SendMessage", 504, True, True),
        ("SendMessage", 200, False, True),
        ("SendMessage", {"result": {}}, False, True),
        ("SendMessage", {"error": {"code": -32602, "message": "No."}}, False, False),
        ("GetTask", 429, True, True),
        ("GetTask", 401, False, True),
    ],
)
def test_a_failure_is_in_doubt_if_the_message_may_have_been_taken(method, answer, transient, in_doubt):
    def respond(call):
        if call["method"] == method:
            whole = {"jsonrpc": "2.0", "id": call["id"]}
            return Response(status_code=answer) if isinstance(answer, int) else JSONResponse(whole | answer)

    with serving(lambda url: intercepted(application(url, handler=Hasty), respond)) as url:
        error = failure_of(CallAgent(url, "hang"))
    assert (error.transient, error.in_doubt) == (transient, in_doubt)
