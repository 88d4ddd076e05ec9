import re
from contextlib import suppress

import pytest
from rich.cells import cell_len

from flowcore import (
    EffectError,
    FlowError,
    Journal,
    Patch,
    Recording,
    branch,
    fork,
    node,
    replay,
    resume,
    retry,
    run,
    subflow,
)
from flowcore.effects import AskHuman, CallTool, Chat, Reasoning, Reply, Sleep, tool
from flowcore.handlers import toolbox
from flowcore.journal import Raised, diff
from flowcore.testing.fakes import fake
from flowcore.viewer import as_html, as_mermaid, as_text
from flowcore.viewer.story import story_of
from tests.handlers.models import flows
from tests.viewer import runs
from tests.viewer.runs import Ledger, Question, writes


@node
def ask(s):
    return Patch(answer=(yield from Chat(s.question)).text)


def statuses(run):
    return [(step.address, step.status) for step in story_of(getattr(run, "recording", run))]


def test_a_run_reads_as_nodes_requests_replies_and_patches():
    *lines, place = as_text(runs.failed(), width=60).splitlines()
    assert re.fullmatch(r"  at tests/viewer/runs.py:\d+ in ask", place)
    assert lines == [
        "run e5529b10: failed, 1.8 s, 5 effects, 94 + 18 tokens, 1 failure caught",
        '  contract = "The supplier delivers 400 units by 1 March....',
        "",
        "classify",
        '  Chat [500 ms, 48 + 4 tokens] "The supplier delivers 400...',
        '    -> "A supply agreement."',
        '  notes += ["A supply agreement."]',
        "risks  [failed]",
        '  Chat [400 ms] "The supplier delivers 400 units by 1 Mar...',
        "    -> failed (rate_limit): The provider said 429: too many requests.",
        "terms",
        '  Chat [900 ms, 46 + 14 tokens] "The supplier delivers 40...',
        '    -> "Net 45, with 2% interest a month after that."',
        '  notes += ["Net 45, with 2% interest a month after that."]',
        "dates  [cancelled]",
        '  Chat [1.3 s] "The supplier delivers 400 units by 1 Marc...',
        "    -> cancelled",
        "(retry risks: attempt 2 after 400 ms)",
        "attempt:2/risks  [failed]",
        '  Chat [500 ms] "The supplier delivers 400 units by 1 Mar...',
        "    -> failed (rate_limit): The provider said 429: too many requests.",
        "",
        "failed at attempt:2/risks: EffectError: The provider said 429: too many requests.",
    ]


def test_tool_calls_hits_and_questions_are_named():
    assert '-> calls weather(city="Ghent"), weather(city="Bruges")' in as_text(runs.agent())
    assert "-> 2 hits: Returns policy, Hygiene exceptions" in as_text(runs.rag())
    assert "-> waiting for an answer (id confirm/AskHuman#0)" in as_text(runs.tangled(), width=20)


def test_control_characters_are_spelled_out_and_other_scripts_are_not():
    text = as_text(runs.hostile(), width=None)
    assert text.replace("\n", "").isprintable()
    assert "\\x1b[2J\\x9b\\u202e\\ud800" in text
    words = "می\u200cخواهم 日本語\u3000"
    done = run(ask, Question(words * 20), fake(Chat, words))
    assert f'-> "{words}"' in as_text(done)
    assert max(map(cell_len, as_text(done, width=70).splitlines())) == 70


def test_a_subflows_patch_comes_after_its_nodes():
    lines = as_text(run(subflow(writes("inner")).named("child"), Ledger())).splitlines()
    assert [line for line in lines[2:] if line and not line.startswith(" ")] == [
        "child",
        "child/inner",
        "(end of child)",
    ]
    assert lines[lines.index("(end of child)") + 1] == '  log += ["inner"]'


def test_a_retry_that_succeeds_is_done_and_a_recovered_flow_is_undone():
    assert dict(statuses(runs.rag()))["attempt:2/tickets"] == "done"
    assert "(end of" not in as_text(runs.rag())
    found = dict(statuses(runs.tangled()))
    assert [found[name] for name in ("doomed", "broken", "fallback", "confirm")] == [
        "undone",
        "failed",
        "done",
        "waiting",
    ]


def test_a_failure_inside_a_subflow_or_a_router_is_placed():
    assert statuses(run(subflow(node(lambda s: 1 / 0, name="bad")).named("child"), Ledger(), raises=False)) == [
        ("child", "failed"),
        ("child/bad", "failed"),
    ]
    assert "(route failed)" in as_text(run(branch(lambda s: "b", {"a": writes("a")}), Ledger(), raises=False))


def test_a_timeout_comes_after_what_it_cut_short():
    def slow(s):
        yield from Sleep(60)

    recording = runs.scripted(node(slow).timeout(2), Ledger(), lambda job: None, "r")
    assert statuses(recording) == [("slow", "failed"), ("timeout:slow", "failed")]
    assert [step.end for step in story_of(recording)] == [2, 2]


def test_a_retry_of_several_nodes_takes_back_the_first_attempts_writes():
    def flaky(s):
        return Patch(last=(yield from Chat("?")).text)

    flow = (writes("a") >> node(flaky)).retry(delay=0)
    story = story_of(run(flow, Ledger(), fake(Chat, EffectError("Busy.", transient=True), "ok")).recording)
    assert [(step.kind, step.status) for step in story] == [
        ("node", "undone"),
        ("node", "failed"),
        ("retry", "done"),
        ("node", "done"),
        ("node", "done"),
    ]


def test_a_resume_keeps_the_failure_before_it():
    journal, handlers = Journal(), fake(Chat, EffectError("Down."), "Up.")
    first = run(ask, Question("?"), handlers, journal=journal, raises=False)
    done = resume(ask, journal, first.id, handlers)
    assert "before the resume" in as_text(done)
    assert [call.status for call in story_of(done.recording)[0].calls] == ["failed", "done"]
    assert dict(statuses(done))["ask"] == "done"


def test_a_fork_says_what_it_reused_and_wrote():
    first = run(ask >> ask, Question("?"), fake(Chat, "a", "b"))
    text = as_text(fork(ask >> ask, first.recording, fake(Chat, "c"), at="ask~2", patch=Patch(question="!")))
    assert f"fork of {first.id}" in text
    assert 'Chat [reused] "?"' in text
    assert '(patch written by the fork before ask)\n  question = "!"' in text


def test_an_unsafe_effect_with_no_outcome_is_shown():
    def pay(s):
        return Patch(answer=(yield from CallTool("pay", {"cents": 5})))

    cut = Recording(run(node(pay), Question("?"), fake(CallTool, "paid")).recording.entries[:2])
    assert as_text(cut).endswith("pay  [unfinished]\n  pay cents=5\n    -> started, and has no outcome")


@pytest.mark.parametrize("whole", [runs.rag, runs.agent, runs.failed, runs.tangled])
def test_a_recording_cut_anywhere_can_be_shown(whole):
    for size in range(1, len(whole().entries)):
        cut = Recording(whole().entries[:size])
        assert ": interrupted" in as_text(cut)
        assert '"status":"interrupted"' in as_html(cut, whole())


def test_what_is_no_run_is_refused():
    with pytest.raises(FlowError, match=r"not a str\. Recording\.load"):
        as_text("run.jsonl")


def test_a_replys_reasoning_is_shown_without_its_signatures():
    thought = Reply("Paris.", reasoning=Reasoning("France,\x1b so Paris.", "chat", "c2lnbmVk"))
    shown = as_text(run(flows.ask, flows.Talk(), fake(Chat, thought)).recording)
    assert 'reasoning: "France,\\u001b so Paris."' in shown
    assert "c2lnbmVk" not in shown


def test_an_upgraded_run_is_shown_under_its_present_names():
    def ask(s):
        return Patch(last=(yield from AskHuman("Go on?", key="go")))

    journal, new = Journal(), writes("added") >> writes("first") >> node(ask)
    paused = run(writes("old") >> node(ask), Ledger(), journal=journal)
    changes = {"upgrade": True, "renamed": {"old": "first"}, "state_type": Ledger}
    done = resume(new, journal, paused.id, answers={"go": "y"}, **changes)
    assert ", upgraded; skipped added; renamed old to first)" in as_text(done)
    assert "\nfirst\n" in as_text(done)
    assert '["first"]' in as_mermaid(done)
    assert {found.address for found in diff(paused, done)} >= {"old", "first"}


def test_work_that_went_on_from_a_failure_is_not_called_failed():
    def hopeful(s):
        with suppress(EffectError):
            yield from Chat("Anyone?")
        return Patch(last=(yield from Chat("Again?")).text)

    def ask(s, error):
        return Patch(last=(yield from AskHuman("What now?")))

    whole = run(node(hopeful), Ledger(), fake(Chat, EffectError("No."), "Yes.")).recording
    assert [step.status for step in story_of(Recording(whole.entries[:2]))] == ["unfinished"]
    paused = run(subflow(node(lambda s: 1 / 0, name="bad").recover(ask)).named("outer"), Ledger()).recording
    assert [(step.name, step.status) for step in story_of(paused)] == [
        ("outer", "waiting"),
        ("bad", "failed"),
        ("ask", "waiting"),
    ]


def test_an_error_that_a_node_retried_within_itself_is_recorded_once():
    def number():
        if (yield from Chat("A number?")).text == "x":
            raise EffectError("That is no number.", kind="invalid", transient=True)

    @node
    def picky(s):
        yield from retry(number, delay=0)
        return Patch(last=(yield from AskHuman("Go on?", key="go")))

    journal = Journal()
    paused = run(picky, Ledger(), fake(Chat, "x", "1"), journal=journal)
    done = resume(picky, journal, paused.id, answers={"go": "yes"})
    assert sum(isinstance(entry, Raised) for entry in done.recording.entries) == 1
    assert "1 failure caught" in as_text(done)
    assert "  raised invalid: That is no number.\n  retry attempt 2" in as_text(done)
    assert not diff(done, replay(picky, done.recording))


def test_a_tools_exception_is_named_once_and_has_the_tools_own_line():
    @tool
    def share(people: int) -> int:
        """Divide the bill."""
        return 100 // people

    def pay(s):
        yield from CallTool("share", {"people": 0})

    lines = as_text(run(node(pay), Ledger(), toolbox([share]), raises=False)).splitlines()
    assert any(re.match(r"    -> failed \(ZeroDivisionError\): (integer )?division", line) for line in lines)
    assert [line.rpartition(" in ")[2] for line in lines if line.startswith("  at ")] == ["pay", "share"]
