"""Taking values from a Hypothesis strategy outside a Hypothesis test."""

from collections.abc import Callable
from contextvars import ContextVar
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st

T = TypeVar("T")

_TRIES, _BYTES = 8, 1024
_QUIET = settings(
    deadline=None,
    database=None,
    derandomize=False,
    phases=[Phase.generate],
    verbosity=Verbosity.quiet,
    suppress_health_check=list(HealthCheck),
)


class Samples:
    """Up to `size` values of each strategy, the plainest first. They are all that a small strategy has."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self._found: dict[st.SearchStrategy[Any], list[Any]] = {}

    def of(self, strategy: st.SearchStrategy[T]) -> list[T]:
        """Raises `Unsatisfiable`."""
        if strategy not in self._found:
            found: dict[str, T] = {}

            @hypothesis.seed(self.seed)
            @settings(_QUIET, max_examples=self.size)
            @given(strategy)
            def collect(value: T) -> None:
                found.setdefault(repr(value), value)

            collect()
            plainest, *others = found
            self._found[strategy] = [found[text] for text in (plainest, *sorted(others, key=len))]
        return self._found[strategy]


_task: ContextVar[Callable[[st.DataObject], object]] = ContextVar("task")


@_QUIET
@given(st.data())
def _test(data: st.DataObject) -> None:
    _task.get()(data)


def as_a_test(task: Callable[[st.DataObject], object], entropy: bytes = b"") -> None:
    """Call `task` once, where it may draw, and use `assume` and `note`. What it draws is made of `entropy`."""
    token = _task.set(task)
    try:
        _test.hypothesis.fuzz_one_input(entropy)  # type: ignore[attr-defined]
    finally:
        _task.reset(token)


def drawn_with(strategy: st.SearchStrategy[T], random: Random | None) -> list[T]:
    """One value that `random` picks, or with None the plainest. There is none if the strategy refuses every try."""
    found: list[T] = []
    for _ in range(_TRIES if random else 1):
        if not found:
            entropy = random.randbytes(_BYTES) if random else bytes(_BYTES)
            as_a_test(lambda data: found.append(data.draw(strategy)), entropy)
    return found
