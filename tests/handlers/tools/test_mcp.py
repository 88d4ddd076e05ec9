import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from flowcore import aperform, gather, perform, timeout
from flowcore.core import EffectError, FlowError
from flowcore.effects import AskHuman, Image, ToolCall, bind_call
from flowcore.handlers import mcp_tools, toolbox
from tests.handlers.asgi_server import intercepted, serving
from tests.handlers.tools.calling import failure_of, result_of
from tests.handlers.tools.mcp_server import make_server

COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("mcp_server.py"))]
HEADERS = {"Authorization": "Bearer dummy-token"}


def application(url):
    return make_server().streamable_http_app()


@pytest.fixture(scope="module")
def url():
    with serving(application) as base:
        yield f"{base}/mcp"


@pytest.fixture(scope="module", params=["stdio", "http"])
def tools(request, url):
    stdio = request.param == "stdio"
    options = {"env": {"NOTES_TOKEN": "dummy-token"}} if stdio else {"headers": HEADERS}
    with mcp_tools(COMMAND if stdio else url, safe_to_repeat={"wait"}, **options) as connected:
        yield connected


def test_a_servers_tool_is_offered_to_a_model_and_called_like_any_other(tools):
    spec = tools["add"].spec
    assert (spec.name, spec.description, spec.parameters["required"]) == ("add", "Add two numbers.", ["a"])
    request = bind_call(ToolCall("1", "add", {"a": 2, "b": 3}), tools)
    assert (result_of(request, tools), request.is_safe()) == ({"sum": 5}, False)


def test_one_session_serves_one_event_loop_after_another(tools):
    handlers = toolbox(tools)
    for backend in ("asyncio", "trio", "asyncio"):
        notes = anyio.run(aperform, tools["note"](name=backend), handlers, backend=backend)
    assert notes == "asyncio trio asyncio"


def test_calls_run_side_by_side(tools):
    sums = result_of(gather(*(tools["add"](a=a) for a in range(10))), tools)
    assert [found["sum"] for found in sums] == list(range(1, 11))


def test_bad_arguments_never_reach_the_server(tools):
    with pytest.raises(EffectError, match="'two' is not of type 'integer'"):
        bind_call(ToolCall("1", "add", {"a": "two"}), tools)
    with pytest.raises(FlowError, match="by name"):
        tools["add"](1)


def test_the_key_reaches_the_server_and_not_the_error_that_it_sends(tools):
    error = failure_of(tools["sign_in"](), tools)
    assert (error.kind, error.transient) == ("tool_error", False)
    assert error.message.endswith("*** has expired")


def test_a_key_that_looks_like_a_tag_reaches_the_server_as_it_is(tools):
    change = {"$set": {"paid": True}}
    for request in (tools["mirror"](change=change), tools["mirror"].bind({"change": change})):
        assert result_of(request, tools) == repr(change)


def test_a_picture_reaches_a_model_as_one(tools):
    request = tools["draw"].request()
    assert (result := result_of(request, tools)) == ["A dot:", Image(b"dot")]
    assert request.content(result) == ('["A dot:", "[image 1: image/png]"]', Image(b"dot"))


def test_a_cancelled_call_leaves_the_session_usable(tools):
    assert failure_of(timeout(0.1, tools["wait"]()), tools).kind == "timeout"
    assert result_of(tools["add"](a=1), tools) == {"sum": 2}


def test_tools_can_be_picked_renamed_and_guarded(url):
    with mcp_tools(url, only=["add"], prefix="notes_", approve=True, capability="notes") as tools:
        [add] = tools
        assert add is tools["notes_add"]
        assert isinstance(next(iter(add(a=1))), AskHuman)
        assert "capability 'notes'" in failure_of(add.request(a=1), tools).message
    with pytest.raises(FlowError, match="Did you mean 'note'"):
        mcp_tools(url, approve={"notte"})


def test_a_call_that_takes_too_long_is_in_doubt_and_a_closed_server_says_so(url):
    with mcp_tools(url, timeout=1) as tools:
        error = failure_of(tools["wait"](), tools)
    assert (error.kind, error.in_doubt) == ("timeout", True)
    assert "has been closed" in failure_of(tools["add"](a=1), tools).message


def test_a_server_that_crashes_leaves_its_call_in_doubt_and_is_started_again():
    with mcp_tools(COMMAND) as tools:
        error = failure_of(tools["crash"](), tools)
        assert (error.kind, error.transient, error.in_doubt) == ("connection", True, True)
        pid = int(perform(tools["pid"](), toolbox(tools)))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_web_server_that_was_down_is_connected_to_again():
    with serving(application) as base:
        tools = mcp_tools(f"{base}/mcp")
    port = int(base.rpartition(":")[2])
    with tools:
        with socket.socket() as silent:
            silent.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            silent.bind(("127.0.0.1", port))
            assert failure_of(tools["add"](a=1), tools).transient
            assert not failure_of(tools["add"](a=1), tools).in_doubt
        with serving(application, port):
            assert result_of(tools["add"](a=1), tools) == {"sum": 2}


def test_a_server_that_ended_between_two_calls_is_started_again_with_no_failure():
    with mcp_tools(COMMAND) as tools:
        os.kill(first := int(perform(tools["pid"](), toolbox(tools))), signal.SIGKILL)
        with suppress(ProcessLookupError):
            while True:
                os.kill(first, 0)
                time.sleep(0.05)
        time.sleep(0.3)  # The end of its output is read on another thread.
        assert int(perform(tools["pid"](), toolbox(tools))) != first


def test_a_program_that_never_closes_its_tools_still_exits_cleanly():
    script = f"from flowcore.handlers import mcp_tools; print(len(mcp_tools({COMMAND!r})))"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "8\n", "")


@pytest.mark.parametrize("command", ["no-such-program --key dummy", [sys.executable, "-c", "'dummy'"]])
def test_a_server_that_does_not_start_is_named_without_its_arguments(command):
    with pytest.raises(EffectError, match=r"The MCP server .* failed") as caught:
        mcp_tools(command)
    assert (caught.value.kind, "dummy" in caught.value.message) == ("connection", False)


def test_a_failure_is_in_doubt_if_an_unsafe_tool_may_have_run():
    answers = []

    def respond(call):
        if call.get("method") == "tools/call":
            if isinstance(answer := answers.pop(), int):
                return Response(status_code=answer, headers={"retry-after": "7"})
            return JSONResponse({"jsonrpc": "2.0", "id": call["id"]} | answer)

    def told(answer, name="add"):
        answers.append(answer)
        error = failure_of(tools[name](**({"a": 1} if name == "add" else {})), tools)
        return error.transient, error.in_doubt, error.retry_after

    with (
        serving(lambda url: intercepted(application(url), respond)) as url,
        mcp_tools(f"{url}/mcp", safe_to_repeat={"pid"}) as tools,
    ):
        assert told(429) == (True, False, 7)
        assert told(504) == (True, True, 7)
        assert told(504, "pid") == (True, False, 7)
        assert told(401)[:2] == (False, False)
        assert told({"error": {"code": -32602, "message": "No."}}) == (False, False, None)
        assert told({"result": {"content": [], "resultType": "complete"}}) == (False, True, None)


def test_a_server_that_wants_a_key_says_how_to_give_it():
    with (
        serving(lambda url: intercepted(application(url), lambda call: Response(status_code=401))) as url,
        pytest.raises(EffectError, match=r"HTTP 401.*mcp_tools\(headers="),
    ):
        mcp_tools(f"{url}/mcp")


def test_every_page_of_the_list_of_tools_is_read():
    def respond(call):
        if call.get("method") == "tools/list":
            page = call.get("params", {}).get("cursor", "first")
            listed = {"tools": [{"name": page, "inputSchema": {"type": "object"}}], "resultType": "complete"}
            listed |= {"ttlMs": 0, "cacheScope": "private"} | ({"nextCursor": "second"} if page == "first" else {})
            return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "result": listed})

    with serving(lambda url: intercepted(application(url), respond)) as url, mcp_tools(f"{url}/mcp") as tools:
        assert [found.name for found in tools] == ["first", "second"]


@pytest.mark.parametrize("status", [404, 400])
def test_a_session_that_the_server_has_forgotten_is_made_anew(status):
    sessions, forgets_at_once = [], False

    async def forgetful(request):
        call = await request.json()
        answer = {"jsonrpc": "2.0", "id": call.get("id")}
        if call["method"] == "initialize":
            sessions.append(str(uuid.uuid4()))
            info = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
            return JSONResponse(answer | {"result": info}, headers={"mcp-session-id": sessions[-1]})
        forgotten = forgets_at_once and call["method"] == "tools/call"
        if (given := request.headers.get("mcp-session-id")) not in sessions or forgotten:
            return JSONResponse(answer | {"error": {"code": -32000, "message": "No."}}, status if given else 400)
        listed = {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}
        result = listed if call["method"] == "tools/list" else {"content": [{"type": "text", "text": "pong"}]}
        return JSONResponse(answer | {"result": result}) if "id" in call else Response(status_code=202)

    routes = [Route("/", forgetful, methods=["POST"])]
    with serving(lambda _: Starlette(routes=routes)) as url, mcp_tools(url) as tools:
        sessions.clear()
        assert result_of(tools["ping"](), tools) == "pong"
        assert len(sessions) == 1
        forgets_at_once = True
        error = failure_of(tools["ping"](), tools)
        assert (error.transient, error.in_doubt, len(sessions)) == (True, False, 2)


def test_a_call_that_was_accepted_before_the_session_was_lost_is_not_sent_again():
    calls = []

    async def restarting(request):
        if request.method == "GET":
            return Response(status_code=404 if "last-event-id" in request.headers else 405)
        call = await request.json()
        answer = {"jsonrpc": "2.0", "id": call.get("id")}
        if call["method"] == "initialize":
            info = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}
            return JSONResponse(answer | {"result": info}, headers={"mcp-session-id": "one"})
        if call["method"] == "tools/call":
            calls.append(call)
            return Response("id: 1\nretry: 1\ndata:\n\n", media_type="text/event-stream")
        if call["method"] == "tools/list":
            return JSONResponse(answer | {"result": {"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]}})
        return Response(status_code=400 if "id" in call else 202)

    routes = [Route("/mcp", restarting, methods=["GET", "POST"])]
    with serving(lambda _: Starlette(routes=routes)) as url, mcp_tools(f"{url}/mcp/") as tools:  # It redirects.
        assert failure_of(tools["pay"](), tools).in_doubt
    assert len(calls) == 1
