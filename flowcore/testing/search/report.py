"""What a search that found nothing has tried."""

from collections import Counter
from typing import Any

import attrs

from flowcore.core import Node
from flowcore.testing.analysis.routes import Coverage
from flowcore.testing.simulation.story import Story


@attrs.frozen
class Report:
    """Of the `runs`, `done` reached the end and the rest failed with an `EffectError`.

    `untaken` has the routes that none took, as `"source -> target"`. `complete` says that `explore` left nothing out.
    """

    runs: int
    done: int
    untaken: tuple[str, ...]
    complete: bool = False

    def __str__(self) -> str:
        count = f"{self.runs} run{'s' * (self.runs != 1)}{', which is every combination' * self.complete}"
        lines = [f"{count}: {self.done} done, {self.runs - self.done} failed with an EffectError."]
        return "\n".join(lines + [f"Never taken: {route}" for route in self.untaken])


class Tally:
    def __init__(self, flow: Node[Any, Any]) -> None:
        self._flow, self._coverage = flow, Coverage()
        self._first: Story | None = None
        self.statuses: Counter[str] = Counter()

    def add(self, story: Story) -> None:
        self._first = self._first or story
        self.statuses[story.run.status] += 1
        self._coverage.add(story.simulator.session.machine.log)

    def report(self, complete: bool = False) -> Report:
        """Raises `AssertionError` if no run got to the end, since the search then proves nothing."""
        __tracebackhide__ = True
        runs, done = self.statuses.total(), self.statuses["done"]
        if not done:
            raise AssertionError(
                f"None of {runs} runs reached the end of the flow, so little was tested. "
                "Give it inputs, and replies={Kind: strategy}, that it can work with."
                + (f"\n\n{self._first.tell('The first')}" if self._first else "")
            )
        return Report(runs, done, self._coverage.untaken(self._flow.compiled.shape), complete)
