"""A fork that takes its original's place."""

import asyncio

import attrs
import pytest

from flowcore import (
    Divergence,
    EffectError,
    FlowError,
    Handlers,
    Journal,
    JournalError,
    Limits,
    Patch,
    Request,
    RunBusy,
    afork,
    branch,
    fork,
    node,
    replay,
    resume,
    run,
)
from flowcore.effects import AskHuman
from flowcore.journal import batches
from tests.stories import Charge, Desk, Echo, Story, asks, fails, says

guard, pay, ship = asks("guard"), asks("pay", Charge), asks("ship", Charge)
approve, confirm = asks("approve", AskHuman), asks("confirm", AskHuman)
APPROVED, CONFIRMED = {"approve/AskHuman#0": "yes"}, {"confirm/AskHuman#0": "sure"}
SALE = approve >> pay >> confirm >> ship


class Shop:
    """A sale that has been paid, and waits to be confirmed."""

    def __init__(self, flow=SALE, path=None, **faults):
        self.desk, self.journal = Desk(**faults), Journal(path)
        options = {"thread": "t", "meta": {"user": "u"}, "limits": Limits(rounds=7), "run_id": "r"}
        self.first = run(flow, Patch(Story, n=1), self.desk.handlers, journal=self.journal, **options)
        self.run = resume(flow, self.journal, "r", self.desk.handlers, answers=APPROVED, raises=False)

    def supersede(self, flow, **options):
        return fork(flow, self.first.recording, self.desk.handlers, journal=self.journal, supersede=True, **options)

    def refused(self, flow, match, error=Divergence, **options):
        before, charges = self.journal.runs(), self.desk.calls.count("pay")
        with pytest.raises(error, match=match):
            self.supersede(flow, **options)
        assert (self.journal.runs(), self.journal.recording("r")) == (before, self.run.recording)
        assert (self.desk.calls.count("pay"), "ship" in self.desk.calls) == (charges, False)
        self.journal.claim("r").release()


def test_a_new_guard_applies_to_the_past_and_nothing_is_asked_or_charged_again():
    shop, flow = Shop(), guard >> SALE
    paused = shop.supersede(flow)  # It is given a recording from before the charge.
    original, successor = shop.journal.runs(thread="t")
    assert (original.status, successor.id, successor.meta) == ("cancelled", paused.id, {"user": "u"})
    assert paused.recording.limits.rounds == 7
    with pytest.raises(JournalError, match="no longer resume"):
        resume(SALE, shop.journal, "r", shop.desk.handlers, answers=CONFIRMED)
    done = resume(flow, shop.journal, paused.id, shop.desk.handlers, answers=CONFIRMED)
    assert (replay(flow, done.recording).state, shop.desk.calls) == (done.state, ["pay", "guard", "ship"])
    turn = run(says("next"), Patch(Story), journal=shop.journal, thread="t")
    assert turn.state == Story(("guard", "yes", "pay", "sure", "ship", "next"), 1)


def test_a_charge_is_found_under_another_node():
    shop = Shop()
    assert shop.supersede(approve >> pay.named("bill") >> confirm).last_state.log == ("yes", "pay")
    assert shop.desk.calls == ["pay"]


def test_a_finished_turn_is_superseded_on_an_event_loop(tmp_path):
    shop = Shop(approve >> pay, tmp_path / "runs.db")
    options = {"journal": tmp_path / "runs.db", "supersede": True}
    asyncio.run(afork(guard >> approve >> pay, shop.run, shop.desk.handlers, **options))
    assert (shop.journal.state(Story, thread="t").log, shop.desk.calls) == (("guard", "yes", "pay"), ["pay", "guard"])


@pytest.mark.parametrize(
    ("flow", "options", "match"),
    [
        (guard >> branch(lambda s: 1, {0: SALE, 1: says("blocked")}), {}, "Charge has happened.*does not make it"),
        (approve >> asks("pay", Charge, "more"), {"allow_unsafe": True}, "would stop to ask about 'pay/Charge#0'"),
        (ship >> SALE, {"allow_unsafe": True}, "would stop to ask about 'ship/Charge#0'"),
        (confirm >> SALE, {}, "would stop to ask about 'confirm/AskHuman#0'"),
        (guard >> fails("broken", ValueError("no")) >> SALE, {"raises": False}, "fails before it, with ValueError: no"),
        (SALE, {"replies": {"pay/Charge#0": "declined"}}, "Charge has happened"),
    ],
)
def test_a_fork_that_would_forget_or_repeat_a_charge_is_refused(flow, options, match):
    Shop().refused(flow, match, **options)


def test_a_charge_whose_reply_no_longer_fits_is_not_made_again():
    @attrs.frozen
    class Counted(Request[int]):
        request_tag = "Charge"
        text: str

    shop = Shop()
    shop.desk.handlers |= Handlers().on(Counted, shop.desk.answer)
    shop.refused(approve >> asks("pay", Counted), "Charge has happened")


def test_a_doubt_must_be_settled_first():
    Shop(pay=[EffectError("lost", in_doubt=True)]).refused(guard >> SALE, "in doubt")


def test_a_charge_that_was_refunded_is_not_taken_for_paid():
    @node
    def sell(s):
        yield from Charge("pay")
        try:
            yield from Echo("pack")
        except EffectError:
            yield from Charge("refund")
        return Patch()

    Shop(approve >> sell >> confirm, pack=[EffectError("none left")]).refused(approve >> sell, "may have been undone")


def test_after_a_failure_that_may_have_charged_the_fork_asks_first():
    shop = Shop(pay=[ValueError("declined")])
    assert [pending.kind for pending in shop.supersede(SALE, allow_unsafe=True).pending] == ["unsafe"]
    assert shop.desk.calls == ["pay"]


def test_the_swap_and_the_charge_are_stored_together_or_not_at_all(monkeypatch):
    shop, write = Shop(), batches.write

    def until_the_charge(db, number, size, text, uses):
        if "Charge" in text:
            raise JournalError("The disk is full.")
        write(db, number, size, text, uses)

    monkeypatch.setattr(batches, "write", until_the_charge)
    shop.refused(guard >> SALE, "disk is full", JournalError)


def test_only_an_open_run_in_its_own_journal_is_superseded():
    shop = Shop()
    with shop.journal.claim("r"), pytest.raises(RunBusy):
        shop.supersede(SALE)
    with pytest.raises(FlowError, match="journal="):
        fork(SALE, shop.run, supersede=True)
    with pytest.raises(JournalError, match="is another"):
        fork(SALE, shop.run, journal=Shop().journal, supersede=True)
    shop.supersede(SALE)
    with pytest.raises(JournalError, match="is closed"):
        shop.supersede(SALE)
