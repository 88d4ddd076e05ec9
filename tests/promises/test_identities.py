"""A request's identity is its key in a cache, and what a replay compares. The first release made these digests."""

from hashlib import sha256

import pytest

from flowcore.core.values import identity
from flowcore.effects import Chat, Extract, Image, Message, Reply, ToolCall, ToolSpec

TURNS = [
    Message("user", ["Look.", Image(b"png")]),
    Reply("", (ToolCall("a", "f", {"n": 1}),)).message,
    Message("tool", "ok", (), "a"),
]


@pytest.mark.parametrize(
    ("request_", "digest"),
    [
        (Chat(TURNS, tools=[ToolSpec("f")], max_tokens=3), "133e4f659d2c0d4e"),
        (Extract(Message, TURNS), "c6b42586a8416cf9"),  # A class's fields and its docstring are part of its schema.
        (Extract(Reply, "?"), "aa39ffb1edd9a507"),
    ],
)
def test_a_request_that_uses_nothing_new_has_the_identity_that_it_had(request_, digest):
    assert sha256(identity(request_).encode()).hexdigest()[:16] == digest
