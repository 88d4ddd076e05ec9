"""What a recording keeps of the errors that nodes raised, caught or not."""

import json
from typing import Annotated

import attrs

from flowcore import (
    START,
    EffectError,
    Graph,
    Journal,
    Patch,
    Recording,
    append,
    branch,
    node,
    parallel,
    redact,
    replay,
    resume,
    run,
)
from flowcore.effects import AskHuman
from flowcore.journal import Raised


@attrs.frozen
class State:
    name: str = ""
    log: Annotated[tuple[str, ...], append] = ()


def writes(name):
    return node(lambda s: Patch(log=(name,)), name=name)


def read_name(s):
    return Patch(name=json.loads(s.name))


parse = node(read_name, name="parse")


@node
def complain(s):
    raise ValueError(f"No customer is called {s.name}.")


def shrug(s, error):
    return Patch()


def raised(done):
    return done.recording.standing(Raised)


def test_a_fatal_error_has_its_lines_and_what_its_node_saw():
    [entry] = raised(run(writes("a") >> parallel(writes("b"), parse), State(), raises=False))
    assert (entry.address, entry.after, entry.error.type) == ("parse", ("a",), "JSONDecodeError")
    assert entry.trace[0].endswith(f"test_raised.py:{read_name.__code__.co_firstlineno + 1} in read_name")
    assert entry.trace[-1].startswith("json/decoder.py:")
    assert not entry.trace[0].startswith("/")


def test_errors_that_were_retried_or_recovered_are_kept():
    def busy(s):
        raise EffectError("Busy.", transient=True)

    flow = node(busy).retry(attempts=2, delay=0).recover(shrug) >> branch(lambda s: 1 / 0, {1: parse})
    found = raised(run(flow.recover(shrug), State()))
    assert [(entry.error.type, entry.error.message) for entry in found] == [
        ("EffectError", "Busy."),
        ("EffectError", "Busy."),
        ("ZeroDivisionError", "division by zero"),
    ]


def test_a_wrong_patch_points_at_its_function():
    def forgetful(s):
        pass

    [entry] = raised(run(node(forgetful), State(), raises=False))
    assert entry.trace[0].endswith(f":{forgetful.__code__.co_firstlineno} in forgetful")


def test_a_copy_has_what_was_sent_to_it():
    graph = Graph(State).add_node("plan", lambda s: Patch().send("complain", Patch(name="Ada")), goes_to=["complain"])
    flow = graph.add_node("complain", complain).add_edge(START, "plan").compile()
    assert [entry.values for entry in raised(run(flow, State(), raises=False))] == [{"name": "Ada"}]


def test_replay_does_not_compare_files_and_lines(tmp_path):
    flow = complain.recover(shrug)
    entries = run(flow, State()).recording.entries
    moved = [attrs.evolve(e, trace=("old.py:1 in complain",)) if isinstance(e, Raised) else e for e in entries]
    Recording(moved).save(tmp_path / "run.jsonl")
    loaded = Recording.load(tmp_path / "run.jsonl")
    assert loaded.standing(Raised)[0].trace == ("old.py:1 in complain",)
    assert raised(replay(flow, loaded, state_type=State)) == loaded.standing(Raised)


def test_redaction_reaches_a_caught_errors_message():
    flow = complain.recover(shrug)
    redacted = redact(flow, run(flow, State("Ada")).recording, lambda text: "X")
    assert [entry.error.message for entry in redacted.standing(Raised)] == ["No customer is called X."]


def test_a_resume_does_not_record_an_error_twice():
    def ask(s, error):
        return Patch(name=(yield from AskHuman("Who?", key="who")))

    flow, journal = complain.recover(ask), Journal()
    paused = run(flow, State(), journal=journal)
    resume(flow, journal, paused.id, answers={"who": "Ada"}, state_type=State)
    assert len(journal.recording(paused.id).standing(Raised)) == 1


def test_a_run_that_fails_again_has_the_line_of_its_present_code():
    def moved(s):
        raise ValueError(f"No customer is called {s.name}.")

    journal = Journal()
    failed = run(complain, State(), journal=journal, raises=False)
    again = resume(node(moved, name="complain"), journal, failed.id, state_type=State, raises=False)
    assert raised(again)[-1].trace[-1].endswith("in moved")
