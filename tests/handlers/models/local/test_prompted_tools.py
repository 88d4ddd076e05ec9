import json

import pytest

from flowcore.effects import ToolSpec
from flowcore.handlers.models.local.prompted_tools import ReplyReader, reply_schema
from flowcore.handlers.models.reply import PartialReply


def read(pieces, finish_reason="stop"):
    streamed = []
    reader = ReplyReader(PartialReply("m", streamed.append, finish_reason=finish_reason))
    for piece in pieces:
        reader.write(piece)
    reader.finish()
    return reader.reply.finished(()), streamed


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_an_answer_streams_as_plain_text_wherever_it_is_cut(ensure_ascii):
    text = 'She said "hé"\n\\ 🙂 {"tool": "x", "arguments": {}}'
    reply, streamed = read(json.dumps({"answer": text}, ensure_ascii=ensure_ascii))
    assert (streamed, reply.tool_calls) == (list(text), ())


def test_a_call_streams_nothing():
    reply, streamed = read('{"tool": "add", "arguments": {"a": {"b": 1}}}')
    assert ([(call.name, call.arguments) for call in reply.tool_calls], streamed) == ([("add", {"a": {"b": 1}})], [])


def test_a_call_that_is_cut_off_is_never_taken_for_a_whole_one():
    reply, _ = read('{"tool": "add", "arguments": {"a": {"b": 1}', "length")
    assert (reply.tool_calls[0].arguments, reply.finish_reason) == ('{"a": {"b": 1}', "length")


def test_the_grammar_keeps_a_tools_references_good():
    from jsonschema import Draft202012Validator

    parameters = {"properties": {"n": {"$ref": "#/$defs/N"}}, "$defs": {"N": {"type": "integer"}}}
    allows = Draft202012Validator(reply_schema([ToolSpec("now"), ToolSpec("count", "", parameters)])).is_valid
    assert [allows({"tool": "count", "arguments": {"n": n}}) for n in (1, "one")] == [True, False]


def test_a_model_that_must_call_a_tool_is_given_no_way_to_answer():
    [form] = reply_schema([ToolSpec("f")], may_answer=False)["anyOf"]
    assert list(form["properties"]) == ["tool", "arguments"]
