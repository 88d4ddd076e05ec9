"""Instructions that follow the state, and an output that is checked."""

import attrs
import pytest

from flowcore import EffectError, FlowError, PatchError, resume, run, steps
from flowcore.effects import Chat, Extract, Memory, Recall
from flowcore.handlers import toolbox
from flowcore.nodes import agent, compact
from flowcore.testing import fake
from tests.nodes.agents.talks import Talk, calls, model, user
from tests.nodes.scripts import extracts


@attrs.frozen
class Report:
    title: str
    pages: int


@attrs.frozen
class Job(Talk):
    name: str = "Ada"
    report: Report | None = None
    tags: tuple[str, ...] = ()


def test_the_system_text_may_be_a_function_of_the_state():
    seen = []
    run(agent(system=lambda job: f"Serve {job.name}."), Job(user("Hi")), model(lambda _: "Hello", seen=seen))
    assert seen[0].system == "Serve Ada."


@pytest.mark.parametrize("context", [None, compact(1000)])
def test_that_function_may_make_requests_which_are_retried(context):
    def system(job):
        return " ".join(memory.text for memory in (yield from Recall()))

    handlers = fake(Recall, EffectError("Busy.", transient=True), (Memory("1", "Likes tea."),)) | model(
        lambda chat: chat.system
    )
    assert run(agent(system=system, context=context), Job(user("Hi")), handlers).state.messages[-1].text == "Likes tea."


@pytest.mark.parametrize("context", [None, compact(1000)])
def test_the_output_is_a_checked_value_that_is_made_of_the_whole_conversation(context):
    asked = []
    handlers = fake(Chat, calls("std_calculator", expression="6*7"), "42 pages.") | toolbox()
    handlers |= fake(Extract, lambda request: asked.append(request) or Report("Tea", 42))
    flow = agent(["std.calculator"], "Be brief.", output={"report": Report}, context=context)
    done = run(flow, Job(user("How long?")), handlers)
    assert (done.state.report, done.state.messages[-1].text) == (Report("Tea", 42), "42 pages.")
    assert [message.role for message in asked[0].messages] == ["system", "user", "assistant", "user"]
    assert asked[0].messages[2].text.endswith('gave: {"result": 42}\n42 pages.')


def test_several_fields_are_filled_by_one_request():
    handlers = fake(Chat, "Done.") | extracts({"report": {"title": "Tea", "pages": 1}, "tags": ["hot"]})
    done = run(agent(output={"report": Report, "tags": tuple[str, ...]}), Job(user("Go.")), handlers)
    assert (done.state.report, done.state.tags) == (Report("Tea", 1), ("hot",))


def test_an_output_that_is_invalid_is_never_written():
    handlers = fake(Chat, "Done.") | fake(Extract, lambda _: "Tea")
    done = run(agent(output={"report": Report}), Job(user("Go.")), handlers, raises=False)
    assert isinstance(done.error, EffectError)
    assert "must give a Report" in str(done.error)
    assert (done.last_state.report, done.last_state.messages[-1].text) == (None, "Done.")


def test_an_output_that_stays_invalid_fails_clearly_and_a_resume_asks_only_for_it(tmp_path):
    flow, journal = agent(output={"report": Report}), tmp_path / "runs.db"
    stubborn = fake(Extract, EffectError("No valid Report in 3 tries.", kind="invalid_reply"))
    with pytest.raises(EffectError, match="No valid Report"):
        run(flow, Job(user("Go.")), fake(Chat, "Done.") | stubborn, journal=journal, run_id="r")
    assert resume(flow, journal, "r", fake(Chat) | fake(Extract, Report("Tea", 1))).state.report == Report("Tea", 1)


def test_a_field_that_the_state_lacks_is_refused_before_the_model_is_asked():
    with pytest.raises(PatchError, match="Did you mean 'report'"):
        run(agent(output={"reprot": Report}), Job(user("Go.")), fake(Chat) | fake(Extract))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"output": Report}, "maps a field to its type"),
        ({"output": {}}, "maps a field to its type"),
        ({"system": 5}, "text, or a function"),
        ({"context": 4000}, r"compact\(tokens="),
        ({"budget": 4000}, r"Budget\(tokens="),
        ({"handoffs": {"desk": 5}}, "as text"),
        ({"handoffs": None}, "as text"),
    ],
)
def test_a_wrong_option_is_named(options, says):
    with pytest.raises(FlowError, match=says):
        agent(**options)


@pytest.mark.parametrize(
    ("prompt", "options", "says"),
    [
        (None, {}, "a list of Message"),
        ([{"role": "user", "content": "Hi"}], {}, "a list of Message"),
        ("Hi", {"output": {"report": Report}}, "output=Report"),
    ],
)
def test_the_step_names_a_wrong_argument_before_the_model_is_asked(prompt, options, says):
    with pytest.raises(FlowError, match=says):
        steps.agent(prompt, **options)


def test_a_system_function_that_gives_no_text_is_named():
    with pytest.raises(FlowError, match="must give text"):
        run(agent(system=lambda job: job.tags), Job(user("Hi")), fake(Chat))
