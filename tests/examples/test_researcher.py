import json
from pathlib import Path

import anyio
import pytest

from examples import researcher
from examples.researcher import Finding, Report, State, flow, main
from flowcore import replay, resume, run
from flowcore.effects import Chat, Extract, Reply, ToolCall
from flowcore.testing import check_flow, fake
from tests.examples.killing import after_each_entry, killed
from tests.nodes.agents.talks import calls, model, offered, user

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

QUESTION = "What do otters and voles eat? Be brief from now on."


def scholar(request):
    """As the lead, it has two topics researched and remembers a wish. As an assistant, it searches once."""
    last = request.messages[-1]
    if last.role == "tool":
        return " ".join(said.text for said in request.messages if said.role == "tool")
    if offered(request) == ["search"]:
        return calls("search", query=last.text)
    topics = (ToolCall("", "research", {"topic": topic}) for topic in ("otters", "voles"))
    return Reply(tool_calls=(*topics, ToolCall("", "remember", {"fact": "Wants it brief."})))


def report(request):
    said = request.messages[-2].text
    return Report(
        "Diets", tuple(Finding(fact, "notes") for fact in ("Otters eat fish", "Voles eat grass") if fact in said)
    )


def models(**options):
    return model(scholar, **options) | fake(Extract, report)


def test_it_reports_what_its_sub_agents_found_and_remembers_only_for_that_user(capsys):
    assert main(["notes", QUESTION], models(tokens=10), "ann") == 0
    assert capsys.readouterr().out == "Diets\n- Otters eat fish [notes]\n- Voles eat grass [notes]\n(60 tokens)\n"
    for name, is_known in [("ann", True), ("bob", False)]:
        seen = []
        main(["notes", QUESTION], models(seen=seen), name)
        assert ("Wants it brief." in seen[0].system) == is_known


def test_the_sub_agents_work_at_once():
    waiting = set()

    async def together(request):
        if offered(request) == ["search"]:
            waiting.add(request.messages[1].text)
            with anyio.fail_after(30):
                while len(waiting) < 2:
                    await anyio.sleep(0.001)
        return scholar(request)

    handlers = models() | fake(Chat, together) | researcher.handlers(Path("notes"))
    done = run(flow, State(user(QUESTION)), handlers, meta={"user": "ann"})
    assert len(done.state.report.findings) == 2


def test_a_model_that_never_has_enough_still_reports_near_the_budget():
    def greedy(request):
        if offered(request) == ["search"]:
            return calls("search", query="otters")
        return calls("research", "research", topic="otters") if request.tools else json.dumps("Otters eat fish")

    handlers = model(greedy, tokens=2000) | fake(Extract, report) | researcher.handlers(Path("notes"))
    done = run(flow, State(user(QUESTION)), handlers, meta={"user": "ann"}, limits=researcher.LIMITS)
    assert done.state.report.findings[0].claim == "Otters eat fish"
    assert 30_000 <= done.usage.total_tokens <= 30_000 + 4 * 2000


def test_it_keeps_the_laws_of_every_flow():
    check_flow(flow, State(user(QUESTION)), bad_calls=True, examples=15)


def test_a_kill_at_any_point_ends_in_the_same_report_with_no_call_made_twice():
    stores = researcher.handlers(Path("notes"))
    whole = run(flow, State(user(QUESTION)), models(tokens=10) | stores, run_id="r", meta={"user": "ann"})
    for left, journal in after_each_entry(whole.recording):
        seen = []
        done = resume(flow, journal, "r", models(tokens=10, seen=seen) | stores, state_type=State)
        assert (done.state, done.usage.total_tokens) == (whole.state, 60)
        assert len(seen) + sum(effect.kind == "Chat" for effect in left.effects) == 6
        assert replay(flow, done.recording, state_type=State).state == whole.state


def test_a_process_that_is_killed_inside_a_sub_agent_is_finished_by_the_next(capsys):
    killed("""
from examples.researcher import main
from tests.examples.test_researcher import QUESTION, model, models, scholar
dying = model(lambda chat: die() if "eat grass" in chat.messages[-1].text else scholar(chat))
main(["notes", QUESTION], models() | dying)
""")
    seen = []
    assert main(["notes"], models(seen=seen)) == 0
    assert "- Voles eat grass" in capsys.readouterr().out
    assert QUESTION not in [request.messages[-1].text for request in seen]
