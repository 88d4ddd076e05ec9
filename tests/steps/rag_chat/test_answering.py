import pytest

from flowcore import EffectError, perform
from flowcore.effects import Chat, Extract, Fact, Hit, Image, Message, Reply
from flowcore.steps.rag_chat import LARGE_PROMPTS, PromptSize, Voice, generate, suggest
from flowcore.testing import fake
from tests.steps.rag_chat.spying import DESCALING, WARRANTY, World, talk, text_of


def asked(*args, **options):
    world = World()
    answer = perform(generate(*args, **options), world.handlers)
    [request] = world.requests
    return answer, request


def test_the_model_sees_numbered_passages_facts_and_history_without_its_old_markers():
    passages = [Hit("n", "Staff only.", source_type="knowledge"), WARRANTY]
    messages = talk("Hello?", "See `a[0]` [2].", "How long?")
    answer, request = asked(messages, passages, [Fact("Otter", "eats", "Fish")], size=LARGE_PROMPTS)
    text = request.prompt[-1].text
    assert request.prompt[:-1] == talk("Hello?", "See `a[0]`.")
    assert text.index("[1]") < text.index("page 2") < text.index("three years") < text.index("Staff only")
    assert ("[2]" in text, "Fact: Otter eats Fish" in text) == (False, True)
    assert [cited.id for cited in answer.citations] == ["k#2"]


def test_a_small_model_sees_no_numbers_so_one_that_it_copies_cites_nothing():
    world = World(answer="As Smith showed [1].")
    assert perform(generate(talk("How?"), [WARRANTY]), world.handlers).citations == ()
    assert "[1]" not in text_of(world.requests[0])


def test_a_passage_that_the_model_was_not_shown_is_not_cited():
    effect = generate(talk("How?"), [WARRANTY, DESCALING], size=PromptSize(passages=1))
    assert perform(effect, fake(Chat, "With white vinegar [2].")).citations == ()


def test_a_new_topic_is_answered_without_the_history():
    assert len(asked(talk("a", "b", "c"), [WARRANTY], ignore_history=True)[1].prompt) == 1


@pytest.mark.parametrize(
    "case", [{"hits": [WARRANTY]}, {"searched": True}, {"intent": "identity"}, {"intent": "translation"}, {}]
)
def test_every_answer_has_the_identity_and_the_style(case):
    answer, request = asked(talk("Well?"), voice=Voice(identity="You are Bo.", style="Rhyme.", language="sv"), **case)
    assert all(part in request.system for part in ("You are Bo.", "Rhyme.", "sv"))
    assert bool(answer.citations) == ("hits" in case)


def test_a_no_results_reply_sees_ten_messages_of_500_characters():
    voice = Voice(no_results_prompt="Apologise.")
    _, request = asked(talk(*["x" * 900] * 41), searched=True, voice=voice, size=LARGE_PROMPTS)
    assert "Apologise." in request.system
    assert 8 < len(request.prompt) <= 10
    assert {message.text.count("x") for message in request.prompt} == {499}


@pytest.mark.parametrize("size", [PromptSize(), PromptSize(messages=0)])
@pytest.mark.parametrize("intent", ["translation", "direct"])
def test_the_message_to_translate_or_rewrite_is_not_cut(intent, size):
    long = "word " * 600 + "end"
    _, request = asked(talk("Explain", long, "Again, otherwise"), intent=intent, size=size)
    assert [message.role for message in request.prompt] == ["user", "assistant", "user"]
    assert request.prompt[1].text == long


def test_a_picture_reaches_the_model():
    picture = Image(b"png")
    assert asked([Message("user", ["What is it?", picture])], [WARRANTY])[1].prompt[-1].content[-1] == picture


@pytest.mark.parametrize("messages", [(), talk(" ")])
def test_no_question_is_an_error_and_no_call(messages):
    with pytest.raises(EffectError, match="nothing to answer"):
        perform(generate(messages), fake(Chat))


@pytest.mark.parametrize(("text", "said"), [("", "gave no answer (length)"), ("So", "cut short (length)")])
def test_an_empty_or_cut_reply_is_reported(text, said):
    assert said in perform(generate(talk("Well?")), fake(Chat, Reply(text, finish_reason="length"))).warnings[0]


def test_an_answer_about_what_no_passage_mentions_is_flagged():
    door = Hit("d", "The door code is 4471.", title="Office")
    answer = perform(generate(talk("What is the office wifi password?"), [door]), fake(Chat, "The password is 4471."))
    assert answer.warnings == ("Check this answer: the passages do not mention wifi, password.",)
    assert perform(generate(talk("What is the door code?"), [door]), fake(Chat, "It is 4471.")).warnings == ()


def test_suggestions_are_new_and_distinct():
    world = World(suggestions=["How long is the warranty?", "Which\nvinegar?", "which vinegar", " "])
    assert perform(suggest(talk("Is the warranty long?", "Yes."), [WARRANTY]), world.handlers) == ("Which vinegar?",)
    assert world.requests[0].temperature == 0.2


def test_suggestions_see_twelve_of_each():
    world, numbers = World(), range(20)
    hits, facts = [Hit("h", f"passage{n}") for n in numbers], [Fact("a", "b", f"target{n}") for n in numbers]
    perform(suggest(talk("q"), hits, facts, [f"concept{n}" for n in numbers], size=LARGE_PROMPTS), world.handlers)
    assert [text_of(world.requests[0]).count(word) for word in ("passage", "target", "concept")] == [12, 12, 12]


def test_with_nothing_found_nothing_is_suggested():
    assert perform(suggest(talk("q"), []), fake(Extract)) == ()
