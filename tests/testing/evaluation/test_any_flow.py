"""Drawn flows of every combinator, with charges and questions anywhere in them."""

import pytest

from flowcore import replay, run
from flowcore.effects import AskHuman, Sleep
from flowcore.testing import evaluate, fake
from tests.runtime.drawn import drawn_flow
from tests.stories import Charge, Echo, Story

ECHO = fake(Echo, lambda echo: echo.text)


@pytest.mark.parametrize("seed", range(40))
def test_each_charge_and_question_gets_its_own_outcome_though_all_before_it_went_live(seed):
    numbers, reached = iter(range(100_000)), []
    flow, awake = drawn_flow(seed, timing=False), fake(Sleep, lambda _: None)
    numbered = fake(Charge, lambda _: f"#{next(numbers)}") | fake(AskHuman, lambda _: f"?{next(numbers)}")
    original = run(flow, Story(), ECHO | numbered | awake)
    variants = {"new": ECHO | awake | fake(Charge, reached.append) | fake(AskHuman, reached.append)}
    assert not evaluate(flow, [original], variants, dry_run=True).variants["new"].affected
    _, trial = evaluate(flow, [original], variants, live=(Echo,)).trials
    assert (trial.status, reached, trial.recording.in_doubt) == ("done", [], ())
    assert replay(flow, trial.recording).state == original.state
