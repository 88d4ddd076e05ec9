"""What a search that found nothing has tried, and what it has not."""

import sys
from collections.abc import Iterable
from typing import Any

import attrs

from flowcore.core import EffectError, LimitExceeded, Node
from flowcore.testing.analysis.lines import Step, never_run
from flowcore.testing.analysis.routes import Coverage
from flowcore.testing.analysis.source import source_of
from flowcore.testing.simulation.story import Story, plain


@attrs.frozen
class Report:
    """Of the `runs`, `done` reached the end, `allowed` stopped as they may, and the rest met an `EffectError`.

    `variations` counts the further runs that were made from those. `complete` says that `explore` left nothing out.
    `untaken` has the routes that none took, as `"source -> target"`, and `unreached` the lines of the user's code that
    none ran. `remarks` are about what looks wrong, but may be meant.
    """

    runs: int
    done: int
    untaken: tuple[str, ...]
    complete: bool = False

    # Only `check_flow` finds these out, so they are fields only of its report.
    unreached = tuple[str, ...]()
    remarks = tuple[str, ...]()
    variations = 0
    allowed = 0

    def __str__(self) -> str:
        count = f"{self.runs} run{'s' * (self.runs != 1)}{', which is every combination' * self.complete}"
        ends = f"{self.done} done, {self.runs - self.done - self.allowed} failed with an EffectError"
        ends += f", {self.allowed} stopped as allowed" * bool(self.allowed)
        varied = f" {self.variations} variations of them passed too." * bool(self.variations)
        return "\n".join([f"{count}: {ends}.{varied}", *_caveats(self)])


@attrs.frozen(kw_only=True)
class _FullReport(Report):
    unreached: tuple[str, ...]
    remarks: tuple[str, ...]
    variations: int
    allowed: int


def _caveats(report: Report) -> list[str]:
    untaken = [f"Never taken: {route}" for route in report.untaken]
    return [plain(line) for line in (*untaken, *(f"Never run: {lines}" for lines in report.unreached), *report.remarks)]


class Tally:
    def __init__(self, flow: Node[Any, Any]) -> None:
        self._flow, self._coverage = flow, Coverage()
        self._first: Story | None = None
        self._runs = self._done = self._allowed = self.variations = 0
        self._any_got_far = False

    def add(self, story: Story, is_example: bool = True) -> None:
        self._first, error = self._first or story, story.run.error
        self._coverage.add(story.simulator.session.machine.log)
        self._any_got_far |= error is None or isinstance(error, LimitExceeded)  # Some loops are meant to go on.
        if is_example:
            self._runs += 1
            self._done += error is None
            self._allowed += not isinstance(error, EffectError | None)
        else:
            self.variations += 1

    def report(self, complete: bool = False) -> Report:
        """Raises `AssertionError` if no run got to the end, since the search then proves nothing."""
        __tracebackhide__ = True
        return _announced(Report(*self._counts(), complete))

    def full_report(self, steps: Iterable[Step], remarks: Iterable[str]) -> Report:
        """The report of a search that knows which `steps` its runs took."""
        __tracebackhide__ = True
        unreached = never_run([code for code, _ in source_of(self._flow).functions], steps)
        return _announced(
            _FullReport(
                *self._counts(),
                unreached=tuple(dict.fromkeys(unreached)),
                remarks=tuple(remarks),
                variations=self.variations,
                allowed=self._allowed,
            )
        )

    def _counts(self) -> tuple[int, int, tuple[str, ...]]:
        __tracebackhide__ = True
        if not self._any_got_far:
            raise AssertionError(
                f"None of {self._runs} runs reached the end of the flow, so little was tested. "
                "Give it inputs, and replies={Kind: strategy}, that it can work with."
                + (f"\n\n{self._first.tell('The first')}" if self._first else "")
            )
        return self._runs, self._done, self._coverage.untaken(self._flow.compiled.shape)


def _announced(report: Report) -> Report:
    """pytest shows the caveats in its summary. They are no warnings, since a project may make errors of those."""
    if plugin := sys.modules.get("pytest_flowcore"):
        plugin.caveats.extend(_caveats(report))
    return report
