import asyncio
import json
import sys
from typing import Annotated, Any, Literal

import attrs
import pytest

from flowcore import JournalError, Request, run
from flowcore.core import unrecorded
from flowcore.effects import AskHuman, CallTool, Chat, Extract, Message, Search
from flowcore.runtime.temporal import Temporal, messages, portable
from tests.runtime.temporal.flows import FLOWS, Verdict, Work, handlers, prices
from tests.stories import Story, says


@pytest.mark.parametrize(
    "sent",
    [
        Chat([Message("user", "hi \ud800")], system="be brief", tools=[prices]),
        Extract(Verdict, "well?"),
        Search("q", k=2),
        AskHuman("Which?", Literal["a", 1]),
        prices.request(["b", "a"]),
        CallTool("t", {"z": 1, "a": None}, returns=tuple[Verdict, ...], safe=True, approve=True, approved=True),
        CallTool("t", returns=Any),
    ],
)
def test_a_request_arrives_with_its_classes_and_unrecorded_fields(sent):
    arrived = portable.unpack(json.loads(json.dumps(portable.pack(sent))))
    for field in attrs.fields(type(sent)):
        assert getattr(arrived, field.name) == getattr(sent, field.name) or not field.metadata.get("for_handlers", True)
    assert repr(arrived) == repr(sent)


def test_a_class_that_has_no_name_of_its_own_is_not_sent():
    namesake = attrs.make_class("Verdict", {"other": attrs.field(type=int)})
    namesake.__module__ = Verdict.__module__
    for request in (Extract(namesake, "?"), CallTool("t", returns=Annotated[int, len])):
        assert portable.pack(request) is None


@attrs.frozen
class Fetch(Request[str]):
    token: str = unrecorded("")


def test_an_unrecorded_value_is_never_sent_to_the_server():
    assert portable.pack(Fetch(token="hunter2")) is None
    assert portable.unpack(portable.pack(Fetch())) == Fetch()


def test_nothing_is_imported_and_only_a_request_is_made():
    assert "tabnanny" not in sys.modules
    for name in ("tabnanny:NannyNag", "builtins:dict", "builtins:print"):
        assert portable.unpack({"class": name, "fields": {}}) is None
    assert "tabnanny" not in sys.modules


def test_a_transcript_grows_at_its_end_and_has_a_version(monkeypatch):
    entries = run(FLOWS["loop"], Work(text="long " * 1000), handlers).recording.entries
    first = messages.Transcript().plus(entries[:3])
    whole = messages.Transcript(first).plus(entries[3:])
    assert whole.startswith(first) and messages.Transcript(whole).recording.entries == entries
    monkeypatch.setattr(messages, "FORMAT", 0)
    with pytest.raises(JournalError, match="Upgrade flowcore"):
        messages.Transcript(whole)


@pytest.mark.parametrize("option", ["thread", "nonsense"])
@pytest.mark.parametrize("method", ["run", "arun", "start", "resume", "aresume"])
def test_an_option_that_temporal_does_not_take_is_refused_before_anything_is_sent(method, option):
    with pytest.raises(TypeError, match=f"takes no option {option!r}|has no {option}s"):
        asyncio.run(getattr(Temporal("127.0.0.1:1"), method)(says("a"), Story(), **{option: "t"}))
