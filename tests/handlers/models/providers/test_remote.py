"""What holds for every provider, through its real SDK."""

import json
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor

import anthropic
import anyio
import openai
import pytest
from google import genai

from flowcore import FlowError, Usage, aperform, arun, perform, replay, run, stream
from flowcore.effects import Chat, File, Image, Message, Reply, ToolCall
from flowcore.handlers import llm
from tests.handlers.models.flows import Talk, ask, failure
from tests.handlers.models.server import KEY, SERVED_MODEL, Raw, Refuse, Say, refusing_url
from tests.handlers.models.server import event as sent_event

BACKENDS = ["asyncio", "trio"]


def events_of(flow, handlers):
    seen = []
    return run(flow, Talk(), handlers, observers=[seen.append], raises=False), seen


def kind_of(event):
    return type(event).__name__


def test_a_reply_streams_and_is_charged_to_the_model_that_answered(server):
    done, events = events_of(ask, server.will(Say(["Bon", "jour ", "世界"])))
    assert [event.text for event in events if kind_of(event) == "Token"] == ["Bon", "jour ", "世界"]
    assert done.state.answer == "Bonjour 世界"
    assert done.usage.by("model") == {SERVED_MODEL: Usage(7, 3)}
    assert replay(ask, done.recording).state == done.state


@pytest.mark.parametrize("finish", ["stop", "length", "content_filter"])
def test_finish_reasons_are_the_same_everywhere(server, finish):
    assert perform(Chat("Hi"), server.will(Say("a", finish=finish))) == Reply("a", (), Usage(7, 3), finish)


def test_tool_calls_arrive_whole(server):
    reply = perform(Chat("Hi"), server.will(Say(calls=[("a", "add", '{"x": 1, "y": [2]}'), ("b", "now", "")])))
    assert reply.tool_calls == (ToolCall("a", "add", {"x": 1, "y": [2]}), ToolCall("b", "now", {}))
    assert reply.finish_reason == "tool_calls"


def test_tool_calls_with_empty_or_used_ids_get_their_own(server):
    earlier = [Message("user", "Go"), Message("assistant", "", (ToolCall("0", "f"),)), Message("tool", "ok", (), "0")]
    reply = perform(Chat(earlier), server.will(Say(calls=[(id, "f", "{}") for id in ("", "", "0", "x", "x")])))
    assert len({call.id for call in reply.tool_calls} - {"", "0"}) == 5


def test_a_lone_surrogate_is_sent_as_a_replacement_character(server):
    assert perform(Chat("a\udc80b", system="\ud800"), server.will(Say("ok"))).text == "ok"
    assert "a\ufffdb" in json.dumps(server.body, ensure_ascii=False)


@pytest.mark.parametrize(
    ("refusal", "kind", "transient", "advice"),
    [
        (Refuse(429, headers={"retry-after": "7"}), "rate_limit", True, "rate_limit"),
        (Refuse(500), "server", True, "Try again"),
        (Refuse(504), "timeout", True, "Try again"),
        (Refuse(401), "auth", False, "FLOWCORE_TEST_KEY"),
        (Refuse(404), "unknown_model", False, "no model 'tiny'"),
        (Refuse(400, "messages: bad role"), "bad_request", False, "bad role"),
    ],
)
def test_a_refusal_is_classified_after_one_try(server, refusal, kind, transient, advice):
    error = failure(Chat("Hi"), server.will(refusal))
    assert (error.kind, error.transient, error.retry_after) == (kind, transient, 7 if refusal.headers else None)
    assert advice in error.message
    assert len(server.received) == 1


def test_a_prompt_that_is_too_long_says_so(server):
    wording = {
        "openai": Refuse(400, "Your input is over the limit.", fields={"code": "context_length_exceeded"}),
        "anthropic": Refuse(400, "prompt is too long: 208310 tokens > 200000 maximum"),
        "google": Refuse(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
    }
    error = failure(Chat("Hi"), server.will(wording[server.provider]))
    assert (error.kind, error.transient) == ("too_long", False)


def test_a_server_that_is_down_is_named_and_worth_another_try(server):
    with refusing_url() as url:
        error = failure(Chat("Hi"), llm(f"{server.provider}/tiny", base_url=url, api=server.api))
    assert (error.kind, error.transient) == ("connection", True)
    assert f"could not connect to {url}" in error.message


def test_retry_is_the_only_layer_that_tries_again(server):
    done = run(ask.retry(attempts=3), Talk(), server.will(Refuse(429, headers={"retry-after": "0"})), raises=False)
    assert (done.status, len(server.received)) == ("failed", 3)


@pytest.mark.parametrize(("then", "kind"), [("drop", "connection"), ("end", "connection"), (Refuse(529), "server")])
def test_a_reply_that_breaks_off_is_an_error_that_keeps_the_text(server, then, kind):
    error = failure(Chat("Hi"), server.will(Say(["a", "b"], then=then)))
    assert (error.kind, error.transient, error.partial) == (kind, True, "ab")


def test_after_a_drop_and_a_retry_the_consumer_has_exactly_the_final_text(server):
    _, events = events_of(ask.retry(attempts=2), server.will(Say(["Wr", "ong"], then="drop"), Say(["Ri", "ght"])))
    texts = [getattr(event, "text", "<reset>") for event in events if kind_of(event).startswith("Token")]
    assert texts == ["Wr", "ong", "<reset>", "Ri", "ght"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_cancelling_after_three_chunks_keeps_them_and_hangs_up(server, backend, tmp_path):
    async def main():
        async with stream(ask, Talk(), server.will(Say(["one ", "two ", "three "], then="stall"))) as events:
            async for event in events:
                if kind_of(event) == "Token" and "three" in event.text:
                    break
        return events.run

    done = anyio.run(main, backend=backend)
    assert done.status == "cancelled"
    assert server.is_left_alone()
    done.recording.save(tmp_path / "run.jsonl")
    assert '"partial":"onetwothree"' in (tmp_path / "run.jsonl").read_text().replace(" ", "")


def test_a_web_page_in_place_of_a_model_points_at_the_base_url(server):
    error = failure(Chat("Hi"), server.will(Raw("<html>Welcome</html>", "text/html")))
    assert (error.kind, error.transient) == ("protocol", False)
    assert "Check the base URL" in error.message


def test_one_handler_serves_many_loops_and_threads_over_a_few_connections(server):
    handlers = server.will(Say("ok"))

    def on_a_new_loop(turn):
        return anyio.run(aperform, Chat("Hi"), handlers, backend=BACKENDS[turn % 2]).text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(on_a_new_loop, range(12))) == ["ok"] * 12
    assert server.connections_used <= 4


@pytest.mark.parametrize("status", [400, 401, 500])
def test_the_key_is_sent_and_reaches_no_file_log_or_error(server, status, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    handlers = server.will(Say("ok"), Refuse(status, f"Bad key {KEY}."))
    with pytest.raises(Exception, match=str(status)) as caught:
        run(ask >> ask, Talk(), handlers, journal=tmp_path / "runs.db")
    assert KEY in str(server.received[0].headers)
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()).decode("latin-1")
    told = "".join(traceback.format_exception(caught.value))
    assert KEY not in "".join((written, told, caplog.text, repr(handlers), *capfd.readouterr()))


def test_a_servers_words_reach_the_terminal_as_one_short_plain_line(server):
    message = failure(Chat("Hi"), server.will(Refuse(400, "a\x1b[2J\nb" + "c" * 9000))).message
    assert message.isprintable()
    assert len(message) < 700


def own_client(server, is_async):
    """A client with its SDK's retries on."""
    if server.wire == "google":
        client = genai.Client(api_key=KEY, http_options={"base_url": server.url, "retry_options": {"attempts": 3}})
        return client.aio if is_async else client
    kinds = {
        "openai": (openai.OpenAI, openai.AsyncOpenAI),
        "anthropic": (anthropic.Anthropic, anthropic.AsyncAnthropic),
    }
    return kinds[server.provider][is_async](api_key=KEY, base_url=server.url)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_client_of_your_own_is_used_and_makes_one_try(server, is_async):
    server.will(Say(["a", "b"]), Refuse(500, KEY))
    client = own_client(server, is_async)
    handlers = llm(f"{server.provider}/tiny", client=client, api=server.api)

    async def main():
        assert (await aperform(Chat("Hi"), handlers)).text == "ab"
        with pytest.raises(Exception, match=r"failed \(500: \[key\]\)"):
            await aperform(Chat("Hi"), handlers)
        await (getattr(client, "aclose", None) or client.close)() if is_async else client.close()

    anyio.run(main)
    assert len(server.received) == 2


def test_a_client_of_the_wrong_sdk_is_refused(server):
    with pytest.raises(FlowError, match=f"must be the {server.provider} SDK's"):
        llm(f"{server.provider}/tiny", client=object())


def test_cached_and_reasoning_tokens_are_parts_of_the_counts(server):
    done = run(ask >> ask, Talk(), server.will(Say("ok", usage=(100, 30), cached=80, reasoning_tokens=20)))
    assert done.usage == Usage(200, 60, cached_tokens=160, reasoning_tokens=40)


def test_one_connection_serves_one_run_after_another(server):
    for turn in range(2):
        run(ask >> ask, Talk(), server.will(Say("ok")))
        anyio.run(arun, ask, Talk(), server.will(Say("ok")), backend=BACKENDS[turn])
    assert (len(server.received), server.connections_used) == (6, 1)


def test_options_go_over_what_flowcore_would_send(server):
    options = {"top_p": 0.25, "temperature": None}
    perform(Chat("Hi", temperature=0.5), server.will(Say("ok"), options=options))
    sent = server.body.get("generationConfig", server.body)
    assert (sent.get("top_p") or sent["topP"], "temperature" in sent) == (0.25, False)


def test_a_header_among_the_options_is_sent_and_kept_out_of_errors(server):
    headers = {"x-team": "Token team-secret"}
    options = {"http_options": {"headers": headers}} if server.wire == "google" else {"extra_headers": headers}
    error = failure(Chat("Hi"), server.will(Refuse(400, "Bad team-secret."), options=options))
    assert (server.received[0].headers["x-team"], "team-secret" in error.message) == ("Token team-secret", False)


def test_a_tools_image_and_file_reach_the_model(server):
    result = Message("tool", [Image(b"\xff\xd8\xffmap"), File(b"pdf", name="a.pdf")], tool_call_id="a")
    history = [Message("user", "Go"), Message("assistant", "", (ToolCall("a", "f"),)), result]
    perform(Chat(history), server.will(Say("ok")))
    sent = json.dumps(server.body).replace("_9j_", "/9j/")
    assert all(part in sent for part in ("/9j/bWFw", "image/jpeg", "cGRm", "application/pdf"))


@pytest.mark.parametrize(
    "events",
    [[{"answer": "Paris"}], [["Paris"]], ["Paris"], [{"choices": "Paris", "candidates": 7, "type": 7}]],
    ids=["object", "list", "text", "types"],
)
def test_a_stream_in_an_unknown_shape_is_a_protocol_error(server, events):
    closing = "data: [DONE]\n\n" if server.provider == "openai" else ""
    error = failure(Chat("Hi"), server.will(Raw("".join(map(sent_event, events)) + closing)))
    assert (error.kind, error.transient) == ("protocol", False)


@pytest.mark.parametrize("place", ["extra_headers", "extra_query"])
def test_a_key_in_the_options_is_hidden_in_errors(openai_server, place):
    handlers = openai_server.will(Refuse(403, "Not dummy-other."), options={place: {"api-key": "dummy-other"}})
    assert "Not [key]" in failure(Chat("Hi"), handlers).message
