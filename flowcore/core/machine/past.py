"""What the machine asks of an earlier run. Replay, resume and fork (in `core/history`) are three ways of answering.

For each request, `look_up` gives one of the verdicts below, or None to have it go live. A resume decides so:

| the recording has                                            | verdict                                          |
|--------------------------------------------------------------|--------------------------------------------------|
| a reply, or a failure that the run went on from              | `Recorded`: it is reused, and never made again   |
| an unsafe effect's start, and no outcome                     | `Open`: it is in doubt, so a person is asked     |
| a failure or a cancellation that came with the run's end     | `Open` if it `may_have_run`, and otherwise None  |
| a question, or an unsafe effect that was held, and no answer | `Open`: it waits again                           |
| nothing, as for a safe effect that a crash cut off           | None                                             |

So an effect that lost a race and was cut off in doubt is reused as that, with nobody asked: the run went on from it.
A past changes no job. Where the code no longer fits the recording it raises `Divergence`, which halts the run.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from flowcore.core.machine.drafts import Draft
from flowcore.core.machine.entries import Ended, Entry, Opened, Outcome
from flowcore.core.machine.fiber import Fiber, Steps
from flowcore.core.machine.job import Job
from flowcore.core.values import Patch, StateType


class Recorded(NamedTuple):
    """The job has this outcome, which is at `position` among the entries. It may be `reused_by` a retry or a fork."""

    position: int
    outcome: Outcome
    reused_by: Literal["retry", "fork"] | None = None


class Open(NamedTuple):
    """The job waits for a person, as an `Opened` entry with this `why` says. That entry may be `in_the_log` already."""

    why: Literal["started", "question", "held"]
    in_the_log: bool = False
    started: float | None = None
    times_started: int = 0


class WhatIf(NamedTuple):
    """The job gets this reply, or this `EffectError`, which a fork's caller chose."""

    position: int
    value: Any


class Unanswered(NamedTuple):
    """A replay has no outcome for the job, which waits until it is cancelled, or for ever if it `began`."""

    began: Open | None = None


class Past:
    """These answers are those of a past that has nothing to say."""

    earlier: Sequence[Entry] = ()  # These entries come before the run's own log.
    is_live = True  # This is False for as long as the run only goes through what was recorded.
    logs_again = False  # This says whether recorded outcomes go into the run's own log.

    # The scheduler asks these.

    def begin(self, root: Fiber) -> None:
        """The run is about to take its first step."""

    def look_up(self, job: Job) -> Recorded | Open | Unanswered | None:
        """What this very run has recorded of `job`."""

    def borrow(self, job: Job, fiber: Fiber) -> Recorded | WhatIf | None:
        """What another run has that will do for `job`."""

    def take(self, job: Job, outcome: Outcome, cancelling: bool) -> Outcome | None:
        """A recorded outcome's turn has come. Give None if it does not count after all."""
        return outcome

    def holds_back(self) -> bool:
        """Whether no unsafe effect may start just now."""
        return False

    def was_handled(self, emit: Job) -> bool | None:
        """Whether a handler answered this `Emit`, if that is known."""

    def deadline(self, timer: Job) -> Opened | None:
        """The deadline that the timeout of a question was given."""

    def wants_checkpoint(self, address: str, due: bool) -> bool:
        return due

    def is_new(self, draft: Draft) -> bool:
        """Whether a visit, a decision or an `Emit` belongs in the log."""
        return True

    def catch_up(self, root: Fiber) -> None:
        """All that is known has been delivered, and nothing has gone live yet."""

    def check_end(self, root: Fiber, ended: Callable[[], Ended]) -> None:
        """The run has ended so."""

    # Flows ask these.

    def enter(self, fiber: Fiber, address: str, name: str, write: Callable[[Patch[Any]], object]) -> Steps[None] | None:
        """Take charge of a visit that finished before, and `write` its patch."""

    def reach(self, fiber: Fiber, address: str, name: str) -> None:
        """`fiber` has come to a node or a named flow."""

    def holds(self, address: str) -> bool:
        """Whether the visit or effect at `address` was over before this run began."""
        return False

    def decision(self, address: str) -> Any:
        """The decision that stands at `address`, or None."""

    def decide(self, fiber: Fiber, address: str, ask: Callable[[], Any] | None) -> Any:
        """The same, as `fiber` comes to it. `ask()` gives what a router would say now; items have none."""
        return self.decision(address)

    def arrive(self, fiber: Fiber, scope: str | None = None) -> None:
        """`fiber` has been given other fibers' writes, or has begun the subflow with the prefix `scope`."""

    def state_for(self, fiber: Fiber, address: str) -> Any:
        """The state that the node at `address` is to see."""
        return fiber.state

    def input(self, fiber: Fiber, address: str, schema: StateType, state: Any) -> Any:
        """A subflow's first state."""
        return state

    def skip(self, fiber: Fiber, prefix: str, undo: str) -> Steps[None] | None:
        """Pass over a flow whose failure has been dealt with."""
