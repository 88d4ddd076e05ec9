"""What takes real processes: signals, ownership, and many writers."""

import signal
import subprocess
import sys
import textwrap
import time

import pytest

from flowcore import Journal, RunBusy, resume
from tests.stories import Charge, Desk, Story, asks

PRELUDE = """
import sys, time, anyio
from flowcore import *
from flowcore.effects import Sleep
from tests.stories import *
path = sys.argv[1]
def say(text):
    print(text, flush=True)
"""


@pytest.fixture
def spawn(tmp_path):
    children = []

    def start(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), tmp_path / "runs.db"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def test_one_process_owns_a_run_and_its_death_frees_it_at_once(spawn, tmp_path):
    owner = spawn("""
        handlers = Handlers().on(Charge, lambda r: say("paying") or input())
        run(asks("pay", Charge), Story(), handlers, journal=path, run_id="r")
    """)
    assert owner.stdout.readline() == "paying\n"
    journal, flow, desk = Journal(tmp_path / "runs.db"), asks("pay", Charge), Desk()
    before = journal.recording("r")
    for attempt in (
        lambda: resume(flow, journal, "r", desk.handlers),
        lambda: journal.cancel("r"),
        lambda: journal.delete("r"),
    ):
        with pytest.raises(RunBusy):
            attempt()
    assert (journal.recording("r"), journal.summary("r").status) == (before, "running")
    assert before.status == "running"
    owner.kill()
    owner.wait()
    assert journal.summary("r").status == "interrupted"
    assert (resume(flow, journal, "r", desk.handlers, state_type=Story).pending[0].kind, desk.calls) == ("in_doubt", [])


def test_of_two_processes_that_resume_one_run_one_gets_run_busy(spawn, tmp_path):
    spawn('run(asks("a"), Story(), Desk(a=[flaky()]).handlers, journal=path, run_id="r")').wait()
    code = """
        try:
            resume(asks("a"), path, "r", Handlers().on(Echo, lambda r: say("mine") or input()))
        except RunBusy:
            say("busy")
    """
    rivals = [spawn(code), spawn(code)]
    assert sorted(rival.stdout.readline() for rival in rivals) == ["busy\n", "mine\n"]
    assert [rival.communicate("reply\n")[1] for rival in rivals] == ["", ""]
    kinds = [type(entry).__name__ for entry in Journal(tmp_path / "runs.db").recording("r").entries]
    assert kinds == ["Started", "Outcome", "Raised", "Ended", "Resumed", "Outcome", "Visit", "Ended"]


def test_eight_processes_put_two_hundred_runs_each_in_one_file(spawn, tmp_path):
    code = """
        input()
        for _ in range(200):
            run(asks("a", text="shared " * 50) >> asks("b"), Story(), Desk().handlers, journal=path)
    """
    workers = [spawn(code) for _ in range(8)]
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert [worker.communicate()[1] for worker in workers] == [""] * 8
    assert len(Journal(tmp_path / "runs.db").runs(status="done")) == 1600


def test_a_forked_child_can_use_its_parents_journal(spawn, tmp_path):
    child = spawn("""
        import os
        journal = Journal(path)
        run(says("a"), Story(), journal=journal)
        pid = os.fork()
        for _ in range(20):
            run(says("a"), Story(), journal=journal)
        if pid:
            os.waitpid(pid, 0)
    """)
    assert child.communicate()[1] == ""
    assert len(Journal(tmp_path / "runs.db").runs(status="done")) == 41


# The naps are short, since Python sees a signal that comes just as a sleep begins only when that sleep ends.
CTRL_C = """
    @node
    def work(s):
        try:
            yield from {request}
            yield from Echo("too far")
        finally:
            yield from Echo("tidy")

    def plain(request):
        say(request.text)
        for _ in range(10 * {seconds} if request.text == "wait" else 0):
            time.sleep(0.1)
        return "done"

    async def awaited(request):
        say(request.text)
        for _ in range(10 * {seconds} if request.text == "wait" else 0):
            await anyio.sleep(0.1)
        return "done"

    handlers = Handlers().on(Echo, {handler}).on(Charge, {handler})
    run(work, Story(), handlers, journal=path, run_id="r", limits=Limits(grace={grace}))
"""


@pytest.mark.parametrize("handler", ["plain", "awaited"])
@pytest.mark.parametrize(
    ("kind", "seconds", "grace", "outcome"),
    [("Echo", 60, 30, "cancelled"), ("Charge", 1, 30, "done"), ("Charge", 60, 0.1, "in doubt")],
)
def test_ctrl_c_cancels_cleans_up_and_lets_an_unsafe_effect_finish(
    spawn, tmp_path, handler, kind, seconds, grace, outcome
):
    child = spawn(CTRL_C.format(request=f'{kind}("wait")', handler=handler, seconds=seconds, grace=grace))
    assert child.stdout.readline() == "wait\n"
    child.send_signal(signal.SIGINT)
    out, err = child.communicate(timeout=30)
    assert (out, "KeyboardInterrupt" in err) == ("tidy\n", True)
    recording = Journal(tmp_path / "runs.db").recording("r")
    first = recording.effects[0]
    assert (recording.status, first.reply or ("in doubt" if first.error.in_doubt else first.error.kind)) == (
        "cancelled",
        outcome,
    )


def test_ctrl_c_during_a_journal_write_waits_for_it_and_then_cleans_up(spawn, tmp_path):
    child = spawn("""
        import signal

        @node
        def work(s):
            try:
                yield from Charge("never")
            finally:
                yield from Echo("tidy")

        journal, desk, once = Journal(path), Desk(), [signal.SIGINT]
        run(says("first"), Story(), journal=journal)
        with journal.database.reading() as db:
            db.set_trace_callback(lambda sql: '"opened"' in sql and once and signal.raise_signal(once.pop()))
        try:
            run(work, Story(), desk.handlers, journal=journal, run_id="r")
        except KeyboardInterrupt:
            say((desk.calls, journal.summary("r").status, journal.recording("r").effects[0].error.in_doubt))
    """)
    assert child.communicate() == ("(['tidy'], 'cancelled', False)\n", "")


def test_copying_the_journals_folder_neither_gives_a_run_away_nor_loses_what_it_writes(spawn, tmp_path):
    owner = spawn("""
        import os, pathlib

        def back_up(request):
            [file.read_bytes() for file in pathlib.Path(path).parent.iterdir()]
            return say("copied") or input()

        handlers = Handlers().on(Charge, back_up).on(Echo, lambda _: os._exit(9))
        run(asks("pay", Charge) >> asks("die"), Story(), handlers, journal=path, run_id="r")
    """)
    assert owner.stdout.readline() == "copied\n"
    with Journal(tmp_path / "runs.db") as journal:
        assert journal.summary("r").status == "running"
    owner.communicate("receipt\n")
    assert [effect.reply for effect in Journal(tmp_path / "runs.db").recording("r").effects] == ["receipt"]


def test_a_forked_child_does_not_keep_its_dead_parents_run(spawn, tmp_path):
    parent = spawn("""
        import os

        def fork_and_die(request):
            if os.fork():
                os._exit(9)
            say("forked")
            sys.stdin.read()
            os._exit(0)

        run(asks("a"), Story(), Handlers().on(Echo, fork_and_die), journal=path, run_id="r")
    """)
    assert (parent.stdout.readline(), parent.wait()) == ("forked\n", 9)
    assert Journal(tmp_path / "runs.db").summary("r").status == "interrupted"


@pytest.mark.parametrize("handler", ["plain", "awaited"])
def test_a_second_ctrl_c_does_not_wait_and_leaves_the_effect_in_doubt(spawn, tmp_path, handler):
    child = spawn(CTRL_C.format(request='Charge("wait")', handler=handler, seconds=600, grace=600))
    assert child.stdout.readline() == "wait\n"
    for _ in range(2):
        child.send_signal(signal.SIGINT)
        time.sleep(0.3)
    assert "KeyboardInterrupt" in child.communicate(timeout=30)[1]
    summary = Journal(tmp_path / "runs.db").summary("r")
    assert (summary.status, summary.in_doubt) == ("cancelled", ("work/Charge#0",))
