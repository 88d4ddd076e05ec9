"""What each provider is sent, and the quirks of what each sends back."""

import time
from email.utils import formatdate

import anthropic
import pytest

from flowcore import perform
from flowcore.effects import Chat, File, Image, Message, ToolCall, ToolSpec
from flowcore.handlers import llm
from tests.handlers.models.flows import failure
from tests.handlers.models.server import Raw, Refuse, Say, event, openai_chunk, serving

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
REQUEST = Chat(
    [
        Message("user", ["Look:", Image(b"png"), Image(url="http://127.0.0.1/a.png"), File(b"pdf", name="a.pdf")]),
        Message("assistant", "", (ToolCall("a.1", "weather", {"city": "Oslo"}), ToolCall("b", "weather", "{oops"))),
        Message("tool", ["rain", Image(b"map")], tool_call_id="a.1"),
        Message("tool", "not JSON", tool_call_id="b"),
    ],
    system="Be brief.",
    tools=[ToolSpec("weather", "The weather.", CITY)],
    temperature=0.0,
    max_tokens=50,
)


def sent(wire, request=REQUEST):
    with serving(wire) as server:
        perform(request, server.will(Say("ok")))
    return server.received[0]


def test_openai_is_sent_its_own_form():
    def call(id, arguments):
        return {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}

    received = sent("openai")
    assert received.path == "/v1/chat/completions"
    assert received.body.pop("messages") == [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look:"},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}},
                {"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}},
                {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"}},
            ],
        },
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [call("a.1", '{"city": "Oslo"}'), call("b", '{"invalid_json": "{oops"}')],
        },
        {"role": "tool", "content": "rain", "tool_call_id": "a.1"},
        {"role": "tool", "content": "not JSON", "tool_call_id": "b"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,bWFw"}}]},
    ]
    assert received.body == {
        "model": "tiny",
        "tools": [
            {"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": CITY}}
        ],
        "temperature": 0.0,
        "max_tokens": 50,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_the_responses_api_is_sent_its_own_form_and_stores_nothing():
    def image(url):
        return {"type": "input_image", "image_url": url, "detail": "auto"}

    received = sent("responses")
    assert received.path == "/v1/responses"
    assert received.body.pop("input") == [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Look:"},
                image("data:image/png;base64,cG5n"),
                image("http://127.0.0.1/a.png"),
                {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,cGRm"},
            ],
        },
        {"type": "function_call", "call_id": "a.1", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call", "call_id": "b", "name": "weather", "arguments": '{"invalid_json": "{oops"}'},
        {
            "type": "function_call_output",
            "call_id": "a.1",
            "output": [{"type": "input_text", "text": "rain"}, image("data:image/png;base64,bWFw")],
        },
        {"type": "function_call_output", "call_id": "b", "output": "not JSON"},
    ]
    assert received.body == {
        "model": "tiny",
        "tools": [
            {"type": "function", "name": "weather", "description": "The weather.", "parameters": CITY, "strict": False}
        ],
        "temperature": 0.0,
        "max_output_tokens": 50,
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "stream": True,
    }


def test_anthropic_is_sent_its_own_form():
    def inline(media_type, data):
        return {"type": "base64", "media_type": media_type, "data": data}

    received = sent("anthropic")
    assert received.path == "/v1/messages"
    assert [(turn["role"], turn["content"]) for turn in received.body.pop("messages")] == [
        (
            "user",
            [
                {"type": "text", "text": "Look:"},
                {"type": "image", "source": inline("image/png", "cG5n")},
                {"type": "image", "source": {"type": "url", "url": "http://127.0.0.1/a.png"}},
                {"type": "document", "source": inline("application/pdf", "cGRm"), "title": "a.pdf"},
            ],
        ),
        (
            "assistant",
            [
                {"type": "tool_use", "id": "a_2e1", "name": "weather", "input": {"city": "Oslo"}},
                {"type": "tool_use", "id": "b", "name": "weather", "input": {"invalid_json": "{oops"}},
            ],
        ),
        (
            "user",
            [
                {
                    "type": "tool_result",
                    "tool_use_id": "a_2e1",
                    "content": [
                        {"type": "text", "text": "rain"},
                        {"type": "image", "source": inline("image/png", "bWFw")},
                    ],
                },
                {
                    "type": "tool_result",
                    "tool_use_id": "b",
                    "content": [{"type": "text", "text": "not JSON"}],
                    "cache_control": {"type": "ephemeral"},
                },
            ],
        ),
    ]
    assert received.body == {
        "model": "tiny",
        "system": "Be brief.",
        "tools": [{"name": "weather", "description": "The weather.", "input_schema": CITY}],
        "temperature": 0.0,
        "max_tokens": 50,
        "stream": True,
    }


def camel(data):
    """Gemini takes a field's name in either case, and its SDK sends both."""
    if isinstance(data, dict):
        return {key[0] + key.title().replace("_", "")[1:] if "_" in key else key: camel(v) for key, v in data.items()}
    return list(map(camel, data)) if isinstance(data, list) else data


def test_google_is_sent_its_own_form():
    received = sent("google")
    body = camel(received.body)
    assert received.path.endswith("/models/tiny:streamGenerateContent?alt=sse")
    assert [turn["role"] for turn in body["contents"]] == ["user", "model", "user"]
    assert [part for turn in body["contents"] for part in turn["parts"]] == [
        {"text": "Look:"},
        {"inlineData": {"data": "cG5n", "mimeType": "image/png"}},
        {"fileData": {"fileUri": "http://127.0.0.1/a.png", "mimeType": "image/png"}},
        {"inlineData": {"data": "cGRm", "mimeType": "application/pdf"}},
        {
            "functionCall": {"id": "a.1", "name": "weather", "args": {"city": "Oslo"}},
            "thoughtSignature": "skip_thought_signature_validator",
        },
        {"functionCall": {"id": "b", "name": "weather", "args": {"invalidJson": "{oops"}}},
        {"functionResponse": {"id": "a.1", "name": "weather", "response": {"output": "rain"}}},
        {"functionResponse": {"id": "b", "name": "weather", "response": {"output": "not JSON"}}},
        {"inlineData": {"data": "bWFw", "mimeType": "image/png"}},
    ]
    assert body["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert body["generationConfig"] == {"temperature": 0.0, "maxOutputTokens": 50}
    declared = {"name": "weather", "description": "The weather.", "parametersJsonSchema": CITY}
    assert body["tools"] == [{"functionDeclarations": [declared]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_text_file_is_sent_as_text_however_it_was_saved(encoding):
    request = Chat([Message("user", [File("café\r\nthé".encode(encoding), "text/csv", "menu.csv")])])
    assert sent("openai", request).body["messages"][0]["content"] == [{"type": "text", "text": "menu.csv:\ncafé\nthé"}]


def test_a_reasoning_model_is_given_its_limit_by_the_newer_name(openai_server):
    openai_server.will(Say("ok"))
    perform(Chat("Hi", max_tokens=5), llm("openai/o3-mini", base_url=openai_server.url))
    assert (openai_server.body["max_completion_tokens"], "max_tokens" in openai_server.body) == (5, False)


@pytest.mark.parametrize("marks", [[{}, {}], [{"index": 0}, {"index": 0}], [{"index": 0, "id": i} for i in "ab"]])
def test_calls_that_a_server_does_not_number_stay_apart(openai_server, marks):
    pieces = [{**mark, "function": {"name": "f", "arguments": f'{{"n": {n}}}'}} for n, mark in enumerate(marks)]
    body = "".join(openai_chunk({"tool_calls": [piece]}) for piece in pieces) + openai_chunk({}, "stop")
    reply = perform(Chat("Hi"), openai_server.will(Raw(body)))
    assert [call.arguments for call in reply.tool_calls] == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]", "[" * 5000], ids=["cut", "list", "deep"])
def test_arguments_that_are_no_json_object_are_kept_as_text(openai_server, arguments):
    reply = perform(Chat("Hi"), openai_server.will(Say(calls=[("a", "f", arguments)])))
    assert reply.tool_calls == (ToolCall("a", "f", arguments),)


def test_an_openai_refusal_is_a_filtered_reply(openai_server):
    reply = perform(
        Chat("Hi"), openai_server.will(Raw(openai_chunk({"refusal": "I can't."}) + openai_chunk({}, "stop")))
    )
    assert (reply.text, reply.finish_reason) == ("I can't.", "content_filter")


def test_an_empty_account_is_not_worth_another_try(openai_server):
    error = failure(Chat("Hi"), openai_server.will(Refuse(429, fields={"code": "insufficient_quota"})))
    assert (error.kind, error.transient) == ("quota", False)


def test_anthropic_reports_an_empty_account_as_a_bad_request():
    with serving("anthropic") as server:
        assert failure(Chat("Hi"), server.will(Refuse(400, "Your credit balance is too low."))).kind == "quota"


def test_a_server_may_say_that_trying_again_is_no_use(openai_server):
    assert not failure(Chat("Hi"), openai_server.will(Refuse(500, headers={"x-should-retry": "false"}))).transient


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        *(({"retry-after": v}, None) for v in ("soon", "-1", "nan")),
    ],
)
def test_retry_after_is_read_strictly(openai_server, headers, seconds):
    assert failure(Chat("Hi"), openai_server.will(Refuse(429, headers=headers))).retry_after == seconds


def test_retry_after_may_be_a_date(openai_server):
    headers = {"retry-after": formatdate(time.time() + 600, usegmt=True)}
    assert 500 < failure(Chat("Hi"), openai_server.will(Refuse(429, headers=headers))).retry_after <= 600


def test_google_gives_its_delay_and_a_bad_key_in_the_body():
    with serving("google") as server:
        slow = failure(Chat("Hi"), server.will(Refuse(429, fields={"details": [{"retryDelay": "12.5s"}]})))
        locked = failure(Chat("Hi"), server.will(Refuse(400, fields={"details": [{"reason": "API_KEY_INVALID"}]})))
    assert (slow.retry_after, locked.kind) == (12.5, "auth")


def test_google_may_block_a_prompt_or_garble_a_call():
    with serving("google") as server:
        blocked = perform(Chat("Hi"), server.will(Raw(event({"promptFeedback": {"blockReason": "SAFETY"}}))))
        garbled = failure(Chat("Hi"), server.will(Say(finish="MALFORMED_FUNCTION_CALL")))
    assert (blocked.finish_reason, garbled.kind, garbled.transient) == ("content_filter", "invalid_reply", True)


@pytest.mark.parametrize(
    ("wire", "choice", "expected"),
    [
        ("openai", "required", "required"),
        ("openai", "weather", {"type": "function", "function": {"name": "weather"}}),
        ("responses", "none", "none"),
        ("responses", ToolSpec("weather"), {"type": "function", "name": "weather"}),
        ("anthropic", "required", {"type": "any"}),
        ("anthropic", "none", {"type": "none"}),
        ("anthropic", "weather", {"type": "tool", "name": "weather"}),
        ("google", "none", {"functionCallingConfig": {"mode": "NONE"}}),
        ("google", "weather", {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}}),
    ],
)
def test_a_choice_of_tool_is_sent_in_each_form(wire, choice, expected):
    body = camel(sent(wire, Chat("Hi", tools=[ToolSpec("weather")], tool_choice=choice)).body)
    assert body["toolConfig" if wire == "google" else "toolChoice"] == expected


@pytest.mark.parametrize(
    ("request_", "advice"),
    [
        (Chat("Hi", tools=[ToolSpec("weather")], tool_choice="wether"), "Did you mean 'weather'"),
        (Chat("Hi", tool_choice="required"), "needs a tool"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused_before_it_is_sent(openai_server, request_, advice):
    assert advice in failure(request_, openai_server.will(Say("ok"))).message
    assert openai_server.received == []


@pytest.mark.parametrize(
    ("wire", "model", "effort", "expected"),
    [
        ("openai", "m", "high", {"reasoningEffort": "high"}),
        ("responses", "m", "low", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("responses", "m", "none", {"reasoning": {"effort": "none"}}),
        ("anthropic", "claude-sonnet-5-5", "max", {"outputConfig": {"effort": "max"}, "maxTokens": 32_000}),
        ("anthropic", "claude-opus-4-6", "low", {"thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic", "claude-haiku-4-5-20251001", "low", {"thinking": {"type": "enabled", "budgetTokens": 2048}}),
        ("anthropic", "claude-haiku-5-5", "none", {"thinking": {"type": "disabled"}}),
        ("google", "gemini-3.8-flash", "low", {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"}}),
        ("google", "gemini-2.5-flash", "none", {"thinkingConfig": {"includeThoughts": False, "thinkingBudget": 0}}),
    ],
)
def test_an_effort_is_sent_in_the_form_that_the_model_takes(wire, model, effort, expected):
    with serving(wire) as server:
        perform(Chat("Hi", reasoning=effort), server.will(Say("ok"), model=model))
    body = camel(server.body.get("generationConfig", server.body))
    assert {name: body[name] for name in expected} == expected


def test_claude_is_asked_to_cache_only_a_conversation_that_may_grow():
    turns = [Message("user", "Hi"), Message("assistant", "Hello."), Message("user", "And?")]
    marked = [str(sent("anthropic", Chat(prompt)).body).count("cache_control") for prompt in ("Hi", turns)]
    assert marked == [0, 1]
    with serving("anthropic") as server:
        perform(Chat(turns), server.will(Say("ok"), options={"cache_control": None}))
    assert "cache_control" not in str(server.body)


@pytest.mark.parametrize(
    ("image", "media_type"),
    [
        (Image(url="http://127.0.0.1/a.JPG?size=2.png"), "image/jpeg"),
        (Image(url="http://127.0.0.1/a.webp"), "image/webp"),
        (Image(url="http://127.0.0.1/a", media_type="image/gif"), "image/gif"),
        (Image(url="http://127.0.0.1/a"), None),
    ],
)
def test_gemini_is_told_the_type_that_an_images_url_shows(image, media_type):
    [part] = camel(sent("google", Chat([Message("user", [image])])).body)["contents"][0]["parts"]
    assert part["fileData"].get("mimeType") == media_type


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"properties": {"items": {"type": "array"}}}, {"items": {"type": "array", "items": {}}}),
        (
            {"properties": {"at": {"anyOf": [{"type": "array", "prefixItems": [CITY, CITY]}]}}},
            {"at": {"anyOf": [{"type": "array", "prefixItems": [CITY, CITY], "items": CITY}]}},
        ),
        ({"oneOf": [CITY, {"properties": {"zip": {}}}]}, {"city": {"type": "string"}, "zip": {}}),
    ],
)
def test_a_tools_schema_is_sent_in_a_form_that_openai_takes(given, expected):
    [tool] = sent("responses", Chat("Hi", tools=[ToolSpec("f", "", given)])).body["tools"]
    assert tool["parameters"] == {"type": "object", "properties": expected}


@pytest.mark.parametrize(
    ("wire", "refusal", "other"),
    [
        ("openai", Refuse(400, "Tools with reasoning_effort are not supported here. Use /v1/responses."), "responses"),
        ("openai", Refuse(404, "This model is only supported in v1/responses."), "responses"),
        ("responses", Refuse(404, "File Not Found"), "chat"),
        ("responses", Refuse(400, "This model is not supported with the Responses API."), "chat"),
    ],
)
def test_a_server_that_wants_the_other_format_says_so(wire, refusal, other):
    with serving(wire) as server:
        assert f'api="{other}"' in failure(Chat("Hi", reasoning="low"), server.will(refusal)).message
    assert len(server.received) == 1


def test_an_address_of_the_users_own_keeps_to_chat_completions(openai_server, monkeypatch):
    openai_server.will(Say("ok"))
    monkeypatch.setenv("OPENAI_BASE_URL", openai_server.url)
    perform(Chat("Hi"), llm("openai/gpt-6-luna"))
    assert openai_server.received[0].path == "/v1/chat/completions"


def test_anthropics_client_for_bedrock_mantle_is_taken():
    with serving("anthropic") as server:
        server.will(Say("ok"))
        with anthropic.AnthropicBedrockMantle(api_key="dummy", aws_region="us-east-1", base_url=server.url) as client:
            assert perform(Chat("Hi"), llm("anthropic/tiny", client=client)).text == "ok"


def test_an_option_that_gemini_does_not_have_is_named():
    with serving("google") as server:
        error = failure(Chat("Hi"), server.will(Say("ok"), options={"top_q": 1}))
    assert (error.kind, "top_q" in error.message) == ("bad_request", True)
