"""An unsafe effect that may have happened is never started again, or passed over, with nobody asked."""

import dataclasses
import http.client
import json
import smtplib
import ssl
import sys
import types
from contextlib import suppress

import httpx
import pytest

from flowcore import (
    EffectError,
    Handlers,
    Journal,
    Limits,
    Patch,
    RunAgain,
    attempt,
    gather,
    node,
    parallel,
    perform,
    race,
    replay,
    resume,
    run,
    timeout,
)
from flowcore.effects import AskHuman, Sleep, tool
from flowcore.handlers import toolbox
from tests.stories import Charge, Desk, Echo, Stage, Story, asks, fails, flaky

pay = asks("pay", Charge)


class NoSuchOrder(Exception):
    pass


class NoSuchConnection(LookupError):
    """As of trains."""


class BankIsGone(OSError):
    pass


class BankSaidSomething(httpx.HTTPError):
    pass


def chained(error, link):
    setattr(error, link, EOFError())
    return error


UNCLEAR = [
    http.client.IncompleteRead(b"rec", 4),
    ssl.SSLEOFError(),
    smtplib.SMTPServerDisconnected(),
    json.JSONDecodeError("Expecting value", "", 0),
    httpx.DecodingError("bad gzip"),
    RuntimeError(),
    IndexError(),
    Exception(),
    BankIsGone(),
    BankSaidSomething("500"),
    ExceptionGroup("one", [ValueError()]),
    chained(ValueError(), "__cause__"),
    chained(NoSuchOrder(), "__context__"),
]
REFUSALS = [ValueError(), TypeError(), KeyError(), LookupError(), PermissionError(), NoSuchOrder(), NoSuchConnection()]


@pytest.mark.parametrize("error", UNCLEAR + REFUSALS, ids=repr)
def test_after_any_exception_a_resume_asks_and_only_a_plain_refusal_is_not_told_as_doubt(error):
    desk, flow = Desk(pay=[error]), pay.retry(delay=0)
    failed = run(flow, Story(), desk.handlers, raises=False)
    assert failed.error.in_doubt == bool(failed.in_doubt) == (error in UNCLEAR)
    paused = resume(flow, failed.journal, failed.id, desk.handlers)
    assert ([one.kind for one in paused.pending], desk.calls) == (["in_doubt"], ["pay"])
    done = resume(flow, failed.journal, failed.id, desk.handlers, answers={paused.pending[0].id: RunAgain()})
    assert (done.state.log, done.in_doubt, desk.calls) == (("pay",), (), ["pay", "pay"])


def test_an_effect_error_vouches_that_nothing_happened():
    desk = Desk(pay=[EffectError("declined")])
    failed = run(pay, Story(), desk.handlers, raises=False)
    assert resume(pay, failed.journal, failed.id, desk.handlers).status == "done"


def test_a_retry_for_another_reason_does_not_start_a_refused_effect_again():
    desk = Desk(pay=[ValueError()], after=[flaky()])
    flow = node(lambda s: Patch(text=str((yield from attempt(Charge("pay"))).failure().kind))) >> asks("after")
    assert run(flow.retry(delay=0), Story(), desk.handlers).state.text == "ValueError"
    assert desk.calls == ["pay", "after", "after"]


def test_a_run_started_in_an_except_block_still_sees_a_refusal():
    try:
        raise OSError
    except OSError:
        assert not run(pay, Story(), Desk(pay=[KeyError()]).handlers, raises=False).error.in_doubt


@pytest.mark.parametrize(("uses_flowcore", "in_doubt"), [(True, False), (False, True)])
def test_an_installed_package_is_the_application_if_it_uses_flowcore(monkeypatch, uses_flowcore, in_doubt):
    errors, flows = types.ModuleType("shop.errors"), types.ModuleType("shop.flows")
    errors.__file__, flows.uses = "/lib/site-packages/shop/errors.py", uses_flowcore and Patch
    for module in (errors, flows):
        monkeypatch.setitem(sys.modules, module.__name__, module)
    error = type("Declined", (Exception,), {"__module__": "shop.errors"})()
    assert run(pay, Story(), Desk(pay=[error]).handlers, raises=False).error.in_doubt == in_doubt


def test_a_library_is_known_wherever_it_was_installed(monkeypatch):
    monkeypatch.setattr(httpx, "__file__", "/var/task/httpx/__init__.py")
    assert run(pay, Story(), Desk(pay=[httpx.HTTPError("504")]).handlers, raises=False).error.in_doubt


@pytest.mark.parametrize(("cls", "in_doubt"), [(RuntimeError, True), (ValueError, False)])
def test_hiding_a_secret_in_a_tools_error_hides_no_doubt(cls, in_doubt):
    @tool
    def send() -> str:
        raise cls("bad key hunter2hunter2")

    flow, handlers = node(lambda s: Patch(text=(yield from send()))), toolbox(send, deps={"key": "hunter2hunter2"})
    failed = run(flow, Story(), handlers, raises=False)
    assert (failed.error.message, failed.error.in_doubt) == ("bad key ***", in_doubt)
    assert resume(flow, failed.journal, failed.id, handlers).pending[0].kind == "in_doubt"


def crashed(flow):
    """A journal in which the run "r" died during its first charge."""
    journal = Journal()
    with suppress(SystemExit):
        run(flow, Story(), Desk().handlers.on(Charge, sys.exit, inline=True), journal=journal, run_id="r")
    assert len(journal.summary("r").in_doubt) == 1
    return journal


def later(request):
    yield from Sleep(0.01)
    return (yield from request)


def logs(make):
    return node(lambda s: Patch(log=((yield from make()),)), name="node")


def backup(s, error):
    return Patch(log=((yield from Charge("backup")),))


HEDGES = {
    "race": logs(lambda: race(Charge("main"), later(Charge("backup")))),
    "race in a race": logs(lambda: race(later(Charge("backup")), race(Charge("main"), Sleep(60)))),
    "timeout": parallel(
        logs(lambda: timeout(0.01, Charge("main"))).recover(backup), node(lambda s: (yield from Sleep(0.05)) or Patch())
    ),
}


@pytest.mark.parametrize("answer", ["main", RunAgain()])
@pytest.mark.parametrize("name", HEDGES)
def test_what_would_get_past_an_effect_in_doubt_waits_for_the_answer(name, answer):
    flow, desk = HEDGES[name], Desk()
    paused = resume(flow, journal := crashed(flow), "r", desk.handlers)
    assert ([one.request for one in paused.pending], desk.calls) == ([Charge("main")], [])
    assert replay(flow, paused.recording).pending == paused.pending
    done = resume(flow, journal, "r", desk.handlers, answers={paused.pending[0].id: answer})
    assert (done.state.log, desk.calls, done.in_doubt) == (("main",), ["main"] * (answer != "main"), ())
    assert replay(flow, done.recording).state == done.state


@pytest.mark.parametrize("answer", ["main", RunAgain()])
def test_a_siblings_failure_is_recovered_only_once_the_doubt_is_answered(answer):
    broken = node(lambda s: (yield from Sleep(0.01)) or 1 / 0)
    flow, desk = parallel(asks("main", Charge), broken).recover(backup), Desk()
    paused = resume(flow, journal := crashed(flow), "r", desk.handlers)
    assert (paused.status, desk.calls) == ("paused", [])
    done = resume(flow, journal, "r", desk.handlers, answers={paused.pending[0].id: answer})
    assert (done.state.log, desk.calls) == (("backup",), ["backup"])
    assert replay(flow, done.recording).state == done.state


def test_other_branches_run_on_while_an_effect_is_in_doubt():
    flow, desk = parallel(HEDGES["race"], logs(lambda: later(Echo("beside")))), Desk()
    assert (resume(flow, crashed(flow), "r", desk.handlers).status, desk.calls) == ("paused", ["beside"])


def test_a_doubt_that_was_waiting_when_the_run_was_stopped_is_asked_about_again():
    flow = parallel(logs(lambda: race(Charge("main"), AskHuman("?"))), logs(lambda: later(Sleep(60))))
    journal, answers = crashed(flow), {"node/arm:0.1/AskHuman#0": "yes"}
    stopped = resume(flow, journal, "r", Desk().handlers, answers=answers, limits=Limits(seconds=0.05), raises=False)
    assert (stopped.status, stopped.in_doubt) == ("failed", ("node/arm:0.0/Charge#0",))
    again = resume(flow, journal, "r", Desk().handlers, limits=Limits(seconds=0.05), raises=False)
    assert [type(entry).__name__ for entry in again.recording.standing(object)].count("Visit") == 0


def test_a_doubt_that_a_node_went_on_from_is_listed_by_the_run_and_its_summary():
    journal, flow = Journal(), logs(lambda: race(Charge("main"), Echo("quick")))
    done = Stage(flow, Story(), journal=journal, limits=Limits(grace=5)).finish("quick").wait(5).end()
    doubts = ("node/arm:0.0/Charge#0",)
    assert (done.status, done.in_doubt, journal.summary(done.id).in_doubt) == ("done", doubts, doubts)
    assert replay(flow, done.recording).in_doubt == resume(flow, journal, done.id).in_doubt == doubts
    assert "in doubt: node/arm:0.0/Charge#0" in repr(done)


def test_a_run_that_is_cancelled_for_good_still_lists_its_doubts():
    (journal := crashed(pay)).cancel("r")
    assert (journal.summary("r").status, journal.summary("r").in_doubt) == ("cancelled", ("pay/Charge#0",))


def test_a_timeout_that_ran_out_in_the_queue_says_so():
    flow = logs(lambda: gather(Echo("slow"), timeout(1, Echo("queued"))))
    failed = Stage(flow, Story(), limits=Limits(concurrency=1)).wait(1).end()
    assert "Its Echo never started" in failed.error.message and "Limits.concurrency" in failed.error.message
    assert replay(flow, failed.recording, raises=False).error.message == failed.error.message
    slow = Stage(logs(lambda: timeout(1, Echo("slow"))), Story(), limits=Limits(concurrency=1)).wait(1).end()
    assert "concurrency" not in slow.error.message


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Unprintable(Exception):
    def __str__(self):
        return self.missing


class NeverBuilt(EffectError):
    def __init__(self, code):
        self.code = code


class Falsy(Exception):
    exceptions = 5

    def __len__(self):
        return 0


@pytest.mark.parametrize(
    "error", [Frozen(1), Unprintable(), NeverBuilt(1), Falsy(), EffectError("later", retry_after="Friday")], ids=type
)
def test_an_odd_exception_fails_its_run_like_any_other(error):
    for flow in (fails("a", error), parallel(asks("b"), fails("a", error)), asks("a"), asks("a", Charge)):
        events, handlers = [], Desk(a=[error]).handlers
        failed = run(flow, Story(), handlers, journal=Journal(), raises=False, observers=[events.append])
        assert failed.status == failed.journal.summary(failed.id).status == "failed"
        assert json.loads(events[-1].to_json())["error"]["type"] in (type(error).__name__, "EffectError")
        assert replay(flow, failed.recording, raises=False).status == "failed"
    with pytest.raises(EffectError):
        perform(Echo("a"), Handlers() | Desk(a=[error]).handlers)
