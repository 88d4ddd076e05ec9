import pytest

from flowcore import FlowError, Handlers, perform
from flowcore.effects import Chat, Embed, Reply
from flowcore.handlers import llm, models
from tests.handlers.models.flows import failure


def saying(text):
    return Handlers().on(Chat, lambda _: Reply(text))


NAMED = models(vectors=Handlers().on(Embed, lambda _: ((1.0,),)), cheap=saying("cheap"), strong=saying("strong"))


def test_a_request_picks_its_model_by_name():
    assert perform(Chat("Hi", model="strong"), NAMED).text == "strong"


def test_the_default_is_the_first_that_answers_that_kind_of_request():
    assert (perform(Chat("Hi"), NAMED).text, perform(Embed(("a",)), NAMED)) == ("cheap", ((1.0,),))


def test_an_unknown_name_is_met_with_the_nearest():
    error = failure(Chat("Hi", model="strnog"), NAMED)
    assert (error.kind, "Did you mean 'strong'?" in error.message) == ("unknown_model", True)


def test_each_model_keeps_its_own_middleware():
    async def shout(request, call_next):
        return Reply((await call_next(request)).text.upper())

    handlers = models(loud=saying("a").wrap(shout), quiet=saying("b"))
    assert [perform(Chat("Hi", model=name), handlers).text for name in ("loud", "quiet")] == ["A", "b"]


@pytest.mark.parametrize("named", [{}, {"cheap": "openai/gpt-4o-mini"}])
def test_models_takes_only_handlers(named):
    with pytest.raises(FlowError, match=r"cheap=llm\(\.\.\.\)"):
        models(**named)


@pytest.mark.parametrize(("chat", "advice"), [(Chat([]), "Give it a prompt"), (Chat("a", max_tokens=0), "at least 1")])
def test_a_request_that_no_model_could_answer_loads_none(chat, advice, tmp_path):
    assert advice in failure(chat, llm(f"local/{tmp_path}")).message
