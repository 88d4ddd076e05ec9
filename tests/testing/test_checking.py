import logging
import os
import random
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
import uuid
from datetime import date, datetime
from pathlib import Path

import attrs
import pytest
from hypothesis import strategies as st

from flowcore import EffectError, FlowError, Limits, Patch, branch, loop, node, parallel, race, replay, run
from flowcore.core.history import Resume
from flowcore.effects import AskHuman, Chat, Now, Random, RunInfo, Search
from flowcore.testing import check_flow, fake, states
from tests.runtime.drawn import flow_of
from tests.stories import Story
from tests.testing.planted import PLANTED, Job, refund, retrieve, says
from tests.testing.searching import recordings_in


def doing(deed):
    @node
    def sly(s: Job):
        try:
            deed()
        except Exception:
            return Patch(label="swallowed")
        return Patch()

    return sly


@pytest.mark.parametrize(
    ("deed", "said"),
    [
        (lambda: time.time(), "reads the clock"),
        (lambda: date.today(), "reads the clock"),
        (lambda: time.strftime("%Y"), "reads the clock"),
        (lambda: time.localtime(), "reads the clock"),
        (lambda: time.ctime(), "reads the clock"),
        (lambda: Path.cwd(), "uses the file system"),
        (lambda: os.access("written", os.F_OK), "uses the file system"),
        (lambda: time.sleep(60), "sleeps"),
        (lambda: random.choice("abc"), "draws a random value"),
        (lambda: uuid.uuid4(), "draws a random value"),
        (lambda: secrets.token_hex(), "draws a random value"),
        (lambda: Path("written").write_text("x"), "uses the file system"),
        (lambda: Path("written").exists(), "uses the file system"),
        (lambda: sqlite3.connect("written"), "uses the file system"),
        (lambda: subprocess.run([sys.executable, "-c", "open('written', 'w')"]), "reaches outside"),
        (lambda: os.environ["PATH"], "reads the environment"),
    ],
)
def test_a_hidden_effect_is_named_with_its_line_and_never_happens(deed, said):
    with pytest.raises(AssertionError, match=rf"{said}.* at test_checking\.py:{deed.__code__.co_firstlineno}\."):
        check_flow(doing(deed), Job(question=""))
    assert not Path("written").exists()
    assert sys.getprofile() is None


def test_a_node_that_opens_a_connection_is_stopped_before_it_does():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(AssertionError, match="reaches outside the process"):
            check_flow(doing(lambda: socket.create_connection(server.getsockname())), Job(question=""))
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "deed",
    [
        lambda: logging.getLogger("flow").warning("hello"),
        lambda: print("hello"),
        lambda: random.Random(7).random(),
        lambda: __import__("wave"),
        lambda: datetime.strptime("2030", "%Y"),
        lambda: "a".replace("a", "b"),
    ],
)
def test_logging_importing_and_seeded_chance_are_pure_enough(deed):
    assert check_flow(doing(deed), Job(question="")).done == 1


def test_a_trusted_function_or_package_may_be_impure():
    def vocabulary():
        return Path(__file__).read_bytes()

    assert check_flow(doing(lambda: (vocabulary(), uuid.uuid4())), trusted=["vocabulary", "uuid"], examples=1).done
    with pytest.raises(AssertionError, match="draws a random value"):
        check_flow(doing(lambda: (vocabulary(), uuid.uuid4())), trusted=["vocabulary"])


def test_ctrl_c_in_a_node_ends_the_search():
    @node
    def interrupted(s: Job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_flow(interrupted)


def test_a_router_is_held_to_purity_too():
    with pytest.raises(AssertionError, match="reads the clock"):
        check_flow(branch(lambda s: time.time() > 0, {True: says("yes")}), Job(question=""))


def test_a_counter_outside_the_state_is_found():
    calls = []

    @node
    def count(s: Job):
        calls.append(s)
        return Patch(rounds=len(calls))

    with pytest.raises(AssertionError, match="A replay differs"):
        check_flow(count)


def test_races_timeouts_time_and_chance_may_decide_a_result():
    @node
    def quickest(s: Job):
        reply = yield from race(Chat("a"), Chat("b"))
        return Patch(notes=(reply.text, str((yield from Now())), str((yield from RunInfo()).deadline)))

    @node
    def lucky(s: Job):
        yield from AskHuman("Go on?", bool)
        return Patch(notes=(str((yield from Random())), (yield from refund(1))))

    flow = parallel(quickest.timeout(3), lucky.timeout(60)).recover(lambda s, error: Patch(label=error.kind))
    assert check_flow(flow, examples=40).done == 40


@pytest.mark.parametrize("seed", range(8))
def test_drawn_flows_of_every_combinator_keep_the_laws(seed):
    flow = flow_of(random.Random(seed), 2, seed % 2, iter(range(10_000)))
    assert check_flow(flow, Story(), examples=8).done


def test_a_resume_that_repeated_an_effect_would_be_found(monkeypatch):
    monkeypatch.setattr(Resume, "look_up", lambda self, job: None)
    monkeypatch.setattr(Resume, "_left_over", lambda *_: None)
    with pytest.raises(AssertionError, match=r"A crash after 'retrieve/Search#0', and a resume, repeats Search"):
        check_flow(retrieve, faults=False)


def test_the_failure_has_the_nodes_line_its_exception_as_cause_and_a_recording_that_reproduces_it():
    flow = PLANTED["first_of_no_hits"].build(False)
    with pytest.raises(AssertionError, match=r"IndexError: tuple index out of range \(planted\.py:\d+\)") as caught:
        check_flow(flow, states(Job))
    assert isinstance(caught.value.__cause__, IndexError)
    with pytest.raises(IndexError):
        replay(flow, *recordings_in(caught.value))


def test_the_report_counts_runs_and_names_the_routes_never_taken():
    report = check_flow(retrieve >> branch(lambda s: len(s.hits) > 3, {True: says("many"), False: says("few")}))
    assert 50 < report.done < report.runs == 100
    assert report.untaken == ("branch -> True",)


def test_given_only_a_class_it_invents_inputs_but_not_what_a_loop_counts_in():
    @attrs.frozen
    class Tally:
        word: str = ""
        marks: str = ""

    words = set()

    @node
    def mark(s: Tally):
        words.add(s.word)
        return Patch(marks=s.marks + "x")

    assert check_flow(loop(mark, until=lambda s: s.marks == "xxx"), examples=20).done == 20
    assert len(words) > 5


def test_a_long_loop_passes_under_higher_limits():
    flow = loop(node(lambda s: Patch(rounds=s.rounds + 1)), until=lambda s: s.rounds == 300)
    with pytest.raises(AssertionError, match="higher limits="):
        check_flow(flow, Job(question=""))
    assert check_flow(flow, Job(question=""), limits=Limits(rounds=300)).done


def test_like_a_real_run_it_starts_from_that_runs_input():
    seen = set()
    real = run(retrieve, Job(question="real"), fake(Search, ()))
    check_flow(retrieve >> node(lambda s: seen.add(s.question) or Patch()), like=real.recording, examples=5)
    assert seen == {"real"}


def test_a_search_that_tried_nothing_does_not_pass():
    @node
    def refuse(s: Job):
        raise EffectError("No.")

    with pytest.raises(AssertionError, match=r"(?s)None of \d+ runs reached the end.*refuse +raises EffectError: No"):
        check_flow(refuse, examples=5)
    with pytest.raises(AssertionError, match="Nothing was tested"):
        check_flow(retrieve, states(Job).filter(lambda s: False), examples=5)
    with pytest.raises(AssertionError, match="Nothing was tested"):
        check_flow(retrieve, st.nothing())
    with pytest.raises(FlowError, match="examples=1 or more"):
        check_flow(retrieve, examples=0)


def test_what_is_no_flow_or_has_no_known_state_is_refused():
    with pytest.raises(FlowError, match="Put @node on its function"):
        check_flow(lambda s: Patch(), Job)
    with pytest.raises(FlowError, match=r"check_flow\(flow, states\(State\)\)"):
        check_flow(says("yes"))


def test_formatting_a_given_time_reads_no_clock():
    def stamp(s):
        return Patch(label=time.strftime("%Y", time.gmtime(0)) + date(2030, 1, 1).strftime("%d") + time.ctime(*[0]))

    assert check_flow(node(stamp), Job(question="")).done
