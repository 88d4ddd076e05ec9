"""Running a property under Hypothesis as a user's test would, and reading what a failure says."""

import re

import hypothesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from flowcore import Recording


def search(test, *strategies, seed=0, examples=100):
    options = settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )

    @hypothesis.seed(seed)
    @options
    @given(st.tuples(*strategies))
    def wrapped(drawn):
        test(*drawn)

    wrapped()


def collect(fn, *strategies, examples=100):
    found = []
    search(lambda *drawn: found.append(fn(*drawn)), *strategies, examples=examples)
    return found


def told(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def recordings_in(error):
    return [Recording.load(path) for path in re.findall(r"^Recording: (.*)$", told(error), re.M)]
