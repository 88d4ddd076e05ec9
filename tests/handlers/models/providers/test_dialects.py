"""The ways in which real servers' streams differ from the formats that they claim to speak.

To run captured streams too, name a folder of them in FLOWCORE_CAPTURED_STREAMS. Each is a JSON file with the `wire`,
the `model`, the `body`, and what to `expect`: an `error`, or the `text`, the `calls` and what to `send_back`.
"""

import json
import os
from pathlib import Path

import pytest

from flowcore import Usage, perform
from flowcore.effects import Chat, Message, ToolSpec
from tests.handlers.models.flows import failure
from tests.handlers.models.server import KEY, Raw, Say, event, openai_chunk, serving, typed

DONE = "data: [DONE]\n\n"
TOOLS = [ToolSpec("tide"), ToolSpec("tide_table"), ToolSpec("wind")]
CAPTURED = sorted(Path(folder).glob("*.json")) if (folder := os.environ.get("FLOWCORE_CAPTURED_STREAMS")) else []


def chat(*deltas, finish="stop"):
    return "".join(map(openai_chunk, deltas)) + openai_chunk({}, finish) + DONE


def whole(delta, text):
    return event({"choices": [{"delta": delta, "message": {"content": text}}]})


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments}, **fields}]}


def claude(*blocks, stop="end_turn"):
    events = [typed("message_start", message={"model": "m", "usage": {"input_tokens": 1, "output_tokens": 1}})]
    events += [typed("content_block_start", index=at, content_block=block) for at, block in enumerate(blocks)]
    return "".join([*events, typed("message_delta", delta={"stop_reason": stop}), typed("message_stop")])


def gemini(*parts, finish="STOP"):
    candidates = [{"content": {"role": "model", "parts": [part]}} for part in parts]
    candidates[-1]["finishReason"] = finish
    return "".join(event({"candidates": [candidate]}) for candidate in candidates)


def ended(*items, status="completed", **fields):
    return typed(f"response.{status}", response={"status": status, "output": items, **fields})


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


def two_turns(wire, body, model="tiny"):
    """The reply that `body` stands for, and the request that follows it."""
    with serving(wire) as server:
        handlers = server.will(Raw(body), Say("ok"), model=model)
        reply = perform(Chat("Hi", tools=TOOLS), handlers)
        results = [Message("tool", "done", tool_call_id=call.id) for call in reply.tool_calls]
        perform(Chat([Message("user", "Hi"), reply.message, *(results or [Message("user", "And?")])]), handlers)
    return reply, server.body


def reply_to(wire, body):
    return two_turns(wire, body)[0]


def error_of(wire, body):
    with serving(wire) as server:
        return failure(Chat("Hi"), server.will(Raw(body)))


@pytest.mark.parametrize("file", CAPTURED, ids=lambda file: file.stem)
def test_a_captured_stream_gives_what_it_expects(file):
    case = json.loads(file.read_text(encoding="utf-8"))
    wire, expect = {"chat": "openai"}.get(case["wire"], case["wire"]), case["expect"]
    if expect["error"]:
        assert error_of(wire, case["body"]).kind not in ("protocol", "connection")
        return
    reply, following = two_turns(wire, case["body"], case["model"])
    assert (reply.text, [[c.name, c.arguments] for c in reply.tool_calls]) == (expect["text"], expect["calls"])
    either_base64 = str.maketrans("-_", "+/")  # Gemini takes both alphabets, and its SDK sends the one for URLs.
    for wanted in expect["send_back"]:
        assert wanted.translate(either_base64) in json.dumps(following).translate(either_base64)


@pytest.mark.parametrize(
    ("wire", "body"),
    [
        pytest.param("openai", openai_chunk({"content": "High", "refusal": ""}) + DONE, id="closed with no reason"),
        pytest.param("openai", ": WORKING\n\n" + chat({"content": "High"}), id="comments"),
        pytest.param("openai", chat({"content": "High"}).replace("\n", "\r\n").rstrip(), id="no last blank line"),
        pytest.param("openai", event({"choices": [], "model": ""}) + chat(None, {"content": "High"}), id="Azure"),
        pytest.param("openai", chat({"content": [{"type": "text", "text": "Hi"}]}, {"content": "gh"}), id="parts"),
        pytest.param("openai", chat({"content": "High"}, finish="eos_token"), id="another word for stop"),
        pytest.param("openai", "\ufeff" + chat({"content": "High"}), id="a byte order mark"),
        pytest.param("openai", whole({}, "High") + DONE, id="a message beside an empty delta"),
        pytest.param("openai", whole({"content": "High"}, "High") + whole({}, "High") + DONE, id="a repeated message"),
        pytest.param("responses", ended(said("High")).replace("response.completed", "response.done"), id="done"),
        pytest.param("responses", ended(said("High")), id="only in the ending"),
        pytest.param(
            "responses", typed("response.output_text.delta", delta="Hi") + ended(said("High")) + DONE, id="part"
        ),
        pytest.param("responses", typed("response.output_item.done", item=said("High")) + ended(), id="only in items"),
        pytest.param("responses", ended({"type": "web_search_call"}, said("High")), id="the server's own tool"),
        pytest.param("anthropic", claude({"type": "text", "text": "High"}, stop=None), id="stopped with no reason"),
        pytest.param("google", gemini({"text": "High"}, {"text": ""}), id="an empty last part"),
    ],
)
def test_a_whole_reply_is_read(wire, body):
    reply = reply_to(wire, body)
    assert (reply.text, reply.finish_reason) == ("High", "stop")


def test_a_model_may_have_nothing_to_say():
    reply = reply_to("openai", chat({"role": "assistant", "content": "", "channel": "final", "token_id": 2}))
    assert (reply.text, reply.finish_reason) == ("", "stop")


@pytest.mark.parametrize("item", [{"type": "custom_tool_call", "call_id": "a"}, {"type": "mcp_approval_request"}])
def test_text_beside_a_call_of_an_unknown_kind_is_no_finished_answer(item):
    error = error_of("responses", ended(said("Let me look."), item))
    assert (error.kind, item["type"] in error.message) == ("protocol", True)


def test_a_call_that_the_server_answered_itself_is_passed_over():
    shell = [{"type": kind, "call_id": "a"} for kind in ("shell_call", "shell_call_output")]
    assert reply_to("responses", ended(*shell, said("High"))).text == "High"


def test_a_key_is_hidden_where_a_quotation_ends_inside_it():
    message = error_of("openai", chat({"content": [{"type": "x", "v": "y" * 42 + KEY}]})).message
    assert ("y[key]" in message, KEY[:8] in message) == (True, False)


def test_a_stream_that_is_mislabelled_is_still_read_as_utf8(openai_server):
    body = chat({"content": "é\u2028"}).replace("\\u00e9\\u2028", "é\u2028")
    assert perform(Chat("Hi"), openai_server.will(Raw(body, "text/plain; charset=latin-1"))).text == "é\u2028"


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([piece("ti", id="a"), piece("de"), piece(None, "{}")], [("tide", {})]),
        ([piece("tide", "", id="a"), piece("_table", "{}", id="a")], [("tide_table", {})]),
        ([piece("tide", '{"at"', id="a"), piece("tide", ": 1}", id="a")], [("tide", {"at": 1})]),
        ([piece("tide", ""), piece("wind", "")], [("tide", {}), ("wind", {})]),
        ([piece("tide", "{}", id="a"), piece(None, '{"at"'), piece(None, ": 1}")], [("tide", {"at": 1})]),
        ([piece("tide", '{"at": 1}', id="a"), piece(None, "{}")], [("tide", {"at": 1})]),
        ([piece("tide", '{"at": ', id="a"), piece(None, "1}"), piece(None, '{"at": 1}')], [("tide", {"at": 1})]),
        ([piece("tide", {"at": 1}, id="a")], [("tide", {"at": 1})]),
        ([piece("tide", "null", id="a")], [("tide", {})]),
        (
            [piece("tide", id="a"), piece("wind", id="b"), piece(None, '{"at": 1}', id="a")],
            [("tide", {"at": 1}), ("wind", {})],
        ),
        ([{"function_call": {"name": "tide", "arguments": "{}"}}], [("tide", {})]),
    ],
)
def test_a_call_is_put_together_however_it_was_cut(pieces, calls):
    assert [(call.name, call.arguments) for call in reply_to("openai", chat(*pieces)).tool_calls] == calls


@pytest.mark.parametrize(
    ("wire", "body", "reason"),
    [
        ("openai", chat({"content": "1"}, finish="model_length"), "length"),
        ("openai", openai_chunk({"content": "1"}, "length") + chat(), "length"),
        ("responses", ended({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}), "content_filter"),
        ("anthropic", claude({"type": "text", "text": "1"}, stop="pause_turn"), "length"),
        ("google", gemini({"text": "1"}, finish="CONTINUATION"), "length"),
        ("google", gemini({"text": "1"}, finish="LANGUAGE"), "content_filter"),
    ],
)
def test_a_reply_that_is_not_whole_says_so(wire, body, reason):
    assert reply_to(wire, body).finish_reason == reason


GARBLED = {"error": {"message": "The call did not fit.", "type": "invalid_request_error", "code": "tool_use_failed"}}


@pytest.mark.parametrize(
    ("wire", "body", "kind", "transient"),
    [
        ("openai", chat({"content": "1"}, finish="insufficient_system_resource"), "server", True),
        ("openai", chat({"content": "1"}, finish="aborted"), "server", True),
        ("openai", event(GARBLED, "error"), "invalid_reply", True),
        (
            "openai",
            openai_chunk({}, "length") + event({"error": {"code": 400, "message": "No."}}),
            "bad_request",
            False,
        ),
        ("openai", chat({"content": "1"}, finish="whatever"), "protocol", False),
        ("openai", DONE, "protocol", False),
        ("openai", chat({"parts": [{"text": "1"}]}), "protocol", False),
        ("openai", event({"choices": [{"output": "1", "finish_reason": "stop"}]}), "protocol", False),
        ("anthropic", claude(stop="tool_use"), "protocol", False),
        ("openai", chat({"content": 1}), "protocol", False),
        ("openai", chat({"content": {"text": "1"}}), "protocol", False),
        ("openai", chat({"content": [{"type": "hologram"}]}), "protocol", False),
        ("openai", chat({"tool_calls": {"name": "tide"}}), "protocol", False),
        ("openai", chat(piece(None, "{}")), "protocol", False),
        ("openai", chat(piece(7, "{}")), "protocol", False),
        ("openai", chat(finish="tool_calls"), "protocol", False),
        ("openai", event({"choices": [{"text": "1", "finish_reason": "stop"}]}), "protocol", False),
        ("openai", event({"usage": {"prompt_tokens": "many"}}) + chat({"content": "1"}), "protocol", False),
        ("responses", ended(status="failed", error={"code": "server_error", "message": "Oh."}), "server", True),
        ("responses", typed("error", code="rate_limit_exceeded", message="Slow."), "rate_limit", True),
        ("responses", ended(said("1"), status="incomplete", incomplete_details={"reason": "other"}), "server", True),
        ("responses", ended({"type": "hologram"}), "protocol", False),
        ("responses", ended(said(1)), "protocol", False),
        ("responses", chat({"content": "1"}), "protocol", False),
        ("anthropic", claude({"type": "text", "text": "1"}, stop="schema_enforcement_failed"), "invalid_reply", True),
        ("anthropic", claude({"type": "text", "text": "1"}, stop="server_timeout"), "server", True),
        ("anthropic", claude({"type": "text", "text": "1"}, stop="whatever"), "protocol", False),
        ("anthropic", claude({"type": "hologram"}), "protocol", False),
        ("anthropic", claude({"type": "text", "text": ["1"]}), "protocol", False),
        ("google", gemini({"text": ["1"]}), "protocol", False),
        ("google", gemini({"hologram": {}}), "protocol", False),
        pytest.param(
            "google",
            gemini({"text": "1"}, finish="WHATEVER"),
            "protocol",
            False,
            marks=pytest.mark.filterwarnings("ignore"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_is_no_finished_answer_is_an_error(wire, body, kind, transient):
    error = error_of(wire, body)
    assert (error.kind, error.transient) == (kind, transient)


def test_reasoning_that_is_counted_only_in_the_total_is_output():
    usage = event({"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 47}})
    assert reply_to("openai", usage + chat({"content": "1"})).usage == Usage(5, 42, reasoning_tokens=40)


CALL = piece("tide", "{}", id="a")
SIGNED = {"google": {"thought_signature": "c2ln"}}
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}


def details(**fields):
    return {"reasoning": fields.get("text"), "reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}


@pytest.mark.parametrize(
    ("deltas", "sent_back"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m."}], {"reasoning_content": "Hm."}),
        ([{"reasoning": "Hm."}], {"reasoning": "Hm."}),
        ([{"content": [THOUGHT]}], {"content": [THOUGHT]}),
        (
            [details(text="H", signature=""), details(text="m."), details(signature="c2ln")],
            {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "c2ln"}]},
        ),
    ],
    ids=["DeepSeek", "Groq", "Mistral", "OpenRouter"],
)
def test_reasoning_goes_back_in_the_field_that_it_came_in(deltas, sent_back):
    reply, following = two_turns("openai", chat(*deltas, CALL))
    turn = following["messages"][1]
    assert (reply.text, reply.reasoning.text) == ("", "Hm.")
    assert turn == {"role": "assistant", "content": "", "tool_calls": turn["tool_calls"], **sent_back}


def test_a_signature_stays_with_its_call():
    _, following = two_turns("openai", chat(CALL, piece("wind", "{}", id="b", extra_content=SIGNED)))
    assert [call.get("extra_content") for call in following["messages"][1]["tool_calls"]] == [None, SIGNED]
    parts = [
        {"text": "Well."},
        {"functionCall": {"name": "tide"}, "thoughtSignature": "c2ln"},
        {"functionCall": {"name": "wind"}},
    ]
    _, following = two_turns("google", gemini(*parts))
    assert [part.get("thoughtSignature") for part in following["contents"][1]["parts"]] == [None, "c2ln", None]


def test_claudes_blocks_go_back_in_their_order():
    blocks = [
        {"type": "redacted_thinking", "data": "c2VjcmV0"},
        {"type": "text", "text": "First the tide."},
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "tool_use", "id": "a", "name": "tide", "input": {"at": 1}},
    ]
    assert two_turns("anthropic", claude(*blocks, stop="tool_use"))[1]["messages"][1]["content"] == blocks


def test_the_items_of_a_response_go_back_in_their_order_with_their_phase():
    encrypted = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    plain = {"type": "reasoning", "id": "rs_2", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    unstored = {"type": "reasoning", "id": "rs_3", "summary": []}
    call = {"type": "function_call", "call_id": "a", "name": "tide", "arguments": "{}"}
    items = [encrypted, said("First the tide.", phase="commentary"), plain | {"status": "completed"}, unstored, call]
    first, preamble, second, called = two_turns("responses", ended(*items))[1]["input"][1:-1]
    assert (first, preamble["phase"], second, called) == (encrypted, "commentary", plain, call)
