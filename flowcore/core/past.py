"""What a machine asks of an earlier run. Replay, resume and fork are three ways of answering."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.entries import (
    Closed,
    Decision,
    Draft,
    Ended,
    Entry,
    ForkPatch,
    Opened,
    Outcome,
    Started,
    Stopped,
    Visit,
    Write,
    standing,
)
from flowcore.core.errors import CodecError, Divergence, Halt
from flowcore.core.fiber import Fiber, Steps
from flowcore.core.job import Job, Phase
from flowcore.core.machine import RECORDED, Machine
from flowcore.core.values import Mismatch, Patch, StateType, explain
from flowcore.core.visit import Site, commit, recorded_patch


class Past:
    """A recording by address. These answers are those of a past that has no say."""

    over = True  # whether the run has caught up with it
    logs_again = False  # whether the recorded outcomes go into the run's own log
    machine: Machine

    def __init__(self, entries: Sequence[Entry]) -> None:
        started = entries[0]
        assert isinstance(started, Started)
        self.entries, self.started = entries, started
        last = next(entry for entry in reversed(entries) if not isinstance(entry, Closed))
        self.ended = last if isinstance(last, Ended) else None
        self.outcomes: dict[str, tuple[int, Outcome]] = {}
        self.visits: dict[str, tuple[int, Visit]] = {}
        self.decisions: dict[str, tuple[int, Decision]] = {}
        self.opened: dict[str, list[tuple[int, Opened]]] = {}
        self.fork_patch = started.fork_patch
        self._patched: set[str] = set()
        self.stops: list[tuple[int, Stopped]] = []
        for position, entry in standing(entries):
            if isinstance(entry, Outcome | Visit | Decision):
                self.table_of(entry)[entry.address] = (position, entry)
            elif isinstance(entry, Opened):
                self.opened.setdefault(entry.address, []).append((position, entry))
            elif isinstance(entry, Stopped):
                self.stops.append((position, entry))

    def attach(self, machine: Machine) -> None:
        self.machine, machine.past = machine, self
        machine.edition, machine.forgotten = self.started.edition, self.started.forgotten

    def catch_up(self) -> bool:
        """All that is known has been delivered. Say whether that leaves the machine more to do."""
        return False

    def knows(self, job: Job) -> bool:
        """Take charge of `job` if it is of this very run."""
        return False

    def lends(self, job: Job) -> bool:
        """Take charge of `job` if another run's outcome will do."""
        return False

    def was_handled(self, emit: Job) -> bool | None:
        """Whether a handler answered this `Emit`, if that is known."""
        _, outcome = self.outcomes.get(emit.address, (0, None))
        return None if outcome is None else (outcome.source != "machine" or outcome.error is not None)

    def breathes(self, address: str, due: bool) -> bool:
        return due

    def is_news(self, draft: Draft) -> bool:
        return True

    def holds(self, address: str) -> bool:
        """Whether the visit or effect at `address` was over before this run began."""
        return False

    def decision(self, address: str) -> Any:
        """The decision that stands at `address`, or None."""
        return None

    def input(self, address: str, schema: StateType, state: Any) -> Any:
        """A subflow's first state."""
        return state

    def restore(self, timer: Job) -> bool:
        """Give the timeout of a question the deadline that it had."""
        return False

    def skip(self, fiber: Fiber, prefix: str, undo: str) -> Steps[None] | None:
        """Pass over a flow whose failure has been dealt with."""
        return None

    def enter(self, fiber: Fiber, site: Site, address: str) -> Steps[None] | None:
        """Take charge of a visit."""
        self.reach(fiber, address, site.name)
        return None

    def reach(self, fiber: Fiber, address: str, name: str) -> None:
        """`fiber` has come to a node or a named flow. Write a fork's patch if it belongs here, on every attempt."""
        patch = self.fork_patch
        if patch is None or address in self._patched or not is_at(patch.at, patch.by_name, address, name):
            return
        if {without_attempts(earlier) for earlier in self._patched} <= {without_attempts(address)}:
            self._patched.add(address)
            self.write_again(fiber, given(name), Visit(f"{address}#patch", name, (), self.patch_writes(fiber, patch)))

    def patch_writes(self, fiber: Fiber, patch: ForkPatch) -> tuple[Write, ...]:
        return patch.writes

    # For the three of them.

    def table_of(self, entry: Outcome | Visit | Decision) -> dict[str, Any]:
        if isinstance(entry, Outcome):
            return self.outcomes
        return self.visits if isinstance(entry, Visit) else self.decisions

    def write_again(self, fiber: Fiber, site: Site, entry: Visit) -> None:
        try:
            patch = recorded_patch(fiber.schema, entry)
        except CodecError as error:
            raise self.diverge(entry.address, f"its recorded patch cannot be read: {error}.") from None
        commit(fiber, site, entry.address, patch)

    def diverge(self, address: str, how: str) -> Halt:
        """Halt the run. Inside a fiber, raise what this gives."""
        return self.machine.abort(
            Divergence(
                f"The code parts from the recording at {repr(address) if address else 'its end'}: {how}", address
            )
        )

    def check(self, job: Job, entry: Outcome | Opened) -> bool:
        """Whether `job` is the request that was recorded. If not, the run is halted."""
        if job.repeats(entry):
            return True
        keyed = " Give a question a key= to be free to reword it." if entry.kind == AskHuman.request_tag else ""
        self.diverge(job.address, f"the {entry.kind} request differs.{keyed}{explain(entry.request, job.request_data)}")
        return False

    def expect(self, job: Job, position: int, outcome: Outcome) -> None:
        job.phase = Phase.KNOWN
        self.machine.plan(RECORDED, position, partial(self.give, job, outcome))

    def give(self, job: Job, outcome: Outcome) -> None:
        """Deliver a recorded outcome, unless it is of a timer that was dropped."""
        if job.phase is Phase.OVER:
            return
        try:
            reply = None if outcome.error else job.keep(self.reply(job, outcome))
        except (CodecError, Mismatch) as error:
            self.diverge(job.address, f"its recorded reply no longer fits the request's type: {error}.")
            return
        job.failure, job.usage, job.model, job.source = outcome.error, outcome.usage, outcome.model, outcome.source
        job.time, job.seconds = outcome.time, outcome.seconds
        self.delivered(job, reply, outcome)

    def reply(self, job: Job, outcome: Outcome) -> Any:
        return job.replies.read(outcome.reply)

    def delivered(self, job: Job, reply: Any, outcome: Outcome) -> None:
        error = job.failure.error(job.address, job.usage) if job.failure else None
        self.machine.deliver(job, reply, error, self.logs_again)

    def park(self, job: Job, news: bool) -> None:
        """Leave `job` waiting as the recording does."""
        opened = [entry for _, entry in self.opened[job.address]]
        if opened[-1].why == "started":
            job.time = opened[-1].time
            self.machine.park(job, "in_doubt", news=news, times=sum(entry.why == "started" for entry in opened))
        else:
            self.machine.park(job, "question" if opened[-1].why == "question" else "unsafe", news=news)


def is_at(at: str, by_name: bool, address: str, name: str) -> bool:
    return name == at if by_name else f"{without_attempts(address)}/".startswith(f"{at}/")


def given(name: str) -> Site:
    """The site of a patch that a fork wrote."""
    site = Site(name, "", Patch, None, None)
    site.kind = "patch"
    return site
