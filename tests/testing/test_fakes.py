import pytest

from flowcore import EffectError, perform
from flowcore.effects import Chat
from flowcore.testing import fake


def test_a_script_gives_its_replies_and_errors_in_turn_and_then_says_that_it_has_run_out():
    model = fake(Chat, "one", EffectError("down", transient=True), TimeoutError)
    assert perform(Chat("a"), model).text == "one"
    for said in ("down", "TimeoutError", "no reply left, after 3"):
        with pytest.raises(EffectError, match=said):
            perform(Chat("a"), model)


def test_a_function_answers_every_request_plain_or_async():
    async def shout(chat):
        return chat.prompt.upper()

    for model in (fake(Chat, shout), fake(Chat, lambda chat: chat.prompt.upper())):
        assert [perform(Chat(prompt), model).text for prompt in "ab"] == ["A", "B"]
