"""The machine, as every driver sees it. Outcomes, answers and cancellations go in; commands and entries come out.

start, cancel = machine.advance()    # Run all that can run, and get the commands.
store(machine.log)                   # Do this before any unsafe job starts.
machine.settle(job, reply)           # Give one outcome, and then advance again.
ending = machine.end(now)            # Do this once no job is left with the driver.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from flowcore.core.accounts import Pricer
from flowcore.core.addresses import in_order
from flowcore.core.builtins import RunDetails
from flowcore.core.editions import RUNNING
from flowcore.core.errors import Cancelled, EffectError, Halt
from flowcore.core.limits import Limits
from flowcore.core.machine.answers import check_answers, give_answers
from flowcore.core.machine.drafts import Rules, StartedDraft, entry_of
from flowcore.core.machine.entries import Ended, Status
from flowcore.core.machine.events import Event, Pending
from flowcore.core.machine.fiber import Fiber, Steps
from flowcore.core.machine.job import Job
from flowcore.core.machine.jobs import STARTED
from flowcore.core.machine.log import Log
from flowcore.core.machine.past import Open, Past
from flowcore.core.machine.scheduler import Scheduler
from flowcore.core.machine.unsafe_effects import forgotten_after
from flowcore.core.values import StateType


class Commands(NamedTuple):
    """The driver owes an outcome for each job that it is to `start`, and still does once it is to `cancel` it.

    It stops a safe job at once. It lets an unsafe one finish for up to `Limits.grace`, and the reply is then recorded
    although no node gets it. Only after that does it stop the job and settle it as `Cancelled`, which leaves it in
    doubt. The run then goes on, and lists that doubt.
    """

    start: Sequence[Job] = ()
    cancel: Sequence[Job] = ()


_NO_COMMANDS = Commands()


class Machine:
    """One run of `work` on `state`. `find(cls)` gives the handler for a class of request, or None."""

    _was_cut_short = False

    def __init__(
        self,
        run_id: str,
        work: Callable[[Fiber[Scheduler], str], Steps[Any]],
        schema: StateType,
        state: Any,
        limits: Limits,
        rules: Rules,
        find: Callable[[type], Any],
        watch: Callable[[Event], None] | None,
        past: Past | None,
        price: Pricer,
    ) -> None:
        self.run_id, self.limits, self.rules = run_id, limits, rules
        self.earlier = past.earlier if past else ()  # These entries of a resumed run come before those of its log.
        self.log = log = Log()
        log.run_id, log.watch, log.dropped = run_id, watch, 0
        self._scheduler = scheduler = Scheduler(limits, rules, find, log, past)
        scheduler.price = price
        self._schema = schema  # The root has another one for as long as it is in a subflow.
        scheduler.root = root = Fiber(scheduler, schema, state, (), None, [])
        root.work = work(root, "")
        scheduler.wake(root)
        if past is not None:
            past.begin(root)
        elif rules.thread is None:
            scheduler.spare_visits = root.visits

    # What goes in.

    def begin(self, started: StartedDraft) -> None:
        """Log a new run's first entry."""
        if started.schema.mutable:
            started.entry()  # A node may change such a state, so it is encoded now.
        self.log.append(started)

    def settle(self, job: Job, reply: Any = None, error: EffectError | Cancelled | None = None) -> None:
        """Give a started job its outcome. A cancelled job has its reply if that came after all, or else `Cancelled`."""
        self._scheduler.settle(job, reply, error)

    def lose(self, job: Job) -> bool:
        """The worker that had `job` is gone. An unsafe job is then in doubt. Say whether it is to be started again."""
        scheduler = self._scheduler
        if not job.safe:
            scheduler.park(job, Open("started", True, job.meter.started, job.times_started))
        elif scheduler.jobs.fibers[job].cancelling:
            scheduler.settle(job, None, Cancelled())
        return job.phase is STARTED

    def answer(self, answers: Mapping[str, Any], *, only_check: bool = False) -> None:
        """Answer what is `pending`, or raise `AnswerError` and change nothing."""
        (check_answers if only_check else give_answers)(self._scheduler, answers)

    def stop(self, error: BaseException) -> None:
        """Cancel the whole run, which cleans up and then ends with `error`."""
        self._scheduler.stop(error)

    def halt(self, error: BaseException | None = None) -> None:
        """Go no further, and make no clean-up effects. The run ends with `error`, even if it had been stopped."""
        self._scheduler.halt(error)

    def cut_short(self, interruption: BaseException) -> None:
        """Halt because the caller will wait no longer. A run that had been stopped still ends with that error."""
        self._was_cut_short = True
        self._scheduler.halt(self.stopped_by or interruption)

    # What comes out.

    def advance(self, release: bool = True) -> Commands:
        """Run until all that is left waits. Without `release`, the jobs that could start stay in the queue."""
        scheduler = self._scheduler
        if self.rules.edition != RUNNING.get():
            outer = RUNNING.set(self.rules.edition)
            try:
                return self.advance(release)
            finally:
                RUNNING.reset(outer)
        scheduler.run()
        if not scheduler.jobs.fibers:
            return _NO_COMMANDS
        if scheduler.halted:
            return Commands((), [job for job in scheduler.jobs.fibers if job.phase is STARTED])
        cancel, scheduler.to_cancel = scheduler.to_cancel, []
        return Commands(scheduler.release() if release else (), cancel)

    @property
    def is_finished(self) -> bool:
        """Whether the flow has returned, failed or been halted."""
        return self._scheduler.root.ended

    @property
    def stopped_by(self) -> BaseException | None:
        return self._scheduler.stopped

    @property
    def halted_by(self) -> BaseException | None:
        return self._scheduler.fatal

    @property
    def is_overspent(self) -> bool:
        return self._scheduler.overspent() is not None

    def details(self, job: Job, deadline: float | None) -> RunDetails:
        """The reply to a `RunInfo`."""
        spent, fiber = self._scheduler.spent, self._scheduler.jobs.fibers[job]
        return RunDetails(
            self.run_id,
            self.rules.thread,
            job.address.rpartition("/")[0],
            job.round,
            deadline,
            user=self.rules.user,
            tokens=spent.tokens,
            cost=None if spent.unpriced else spent.cost,
            over_budget=any(account.is_spent for account in fiber.accounts),
        )

    @property
    def has_queue(self) -> bool:
        return self._scheduler.jobs.has_queue

    @property
    def open_jobs(self) -> list[Job]:
        return list(self._scheduler.jobs.fibers)

    @property
    def pending(self) -> dict[str, Job]:
        """The jobs that wait for a person, by their ids."""
        return dict(self._scheduler.jobs.parked)

    def end(self, now: float) -> "Ending":
        """Unwind what is left of the run, and log its end. A replay raises its `Divergence` here."""
        scheduler, root = self._scheduler, self._scheduler.root
        ending = Ending(now, self._schema, self.log[0] if self.log else None)
        if not root.ended or root.error is not None or scheduler.fatal is not None:
            _explain(ending, scheduler, self._was_cut_short)
        ending.state, ending.value = root.state, root.value
        if ending.is_mutable:
            ending.entry()  # The caller may change such a state, so it is encoded now.
        self.log.append(ending)
        if scheduler.past is not None:
            scheduler.past.check_end(root, ending.entry)
        if self.rules.thread is not None and self.rules.edition > 1:
            # Safe effects are left out, since encoding a long conversation's requests is much of a run's cost.
            own = [entry_of(item) for item in self.log if not (isinstance(item, Job) and item.safe)]
            forgotten = forgotten_after([*self.earlier, *own], self.rules.forgotten, {v.address for v in root.visits})
            ending.details = {**ending.details, "forgotten": forgotten}
        del root.scheduler  # This is a cycle, which would keep the run in memory until a collection.
        return ending


class Ending:
    """How a run ended or paused, and the draft of its `Ended`. `value` is what a lone effect gave."""

    status: Status = "done"
    error: BaseException | None = None
    failed_node = ""
    pending: tuple[Pending, ...] = ()
    wake_at: float | None = None
    details: Mapping[str, Any] = {}
    state: Any = None
    value: Any = None
    _data: Any = None

    def __init__(self, time: float, schema: StateType, first: object) -> None:
        self.time, self._schema, self._first = time, schema, first
        self.is_mutable = schema is not None and schema.mutable

    def entry(self) -> Ended:
        if self._data is None:
            first = self._first  # What the last state shares with the first is not encoded again.
            like = (first.state, first.data) if isinstance(first, StartedDraft) and first.data is not None else None
            self._data = self._schema.encode(self.state, like)
        return Ended(self.status, self.time, self._data, wake_at=self.wake_at, **self.details)


def _deadline(job: Job) -> float | None:
    dues = [timer.meter.due for timer in job.timers()] if job.waits_as.kind == "question" else []
    return min((due for due in dues if due is not None), default=None)


def _explain(ending: Ending, scheduler: Scheduler, cut_short: bool) -> None:
    """Fill in the ending of a run that is not done."""
    root, blame = scheduler.root, scheduler.blame
    parked = sorted(scheduler.jobs.parked.values(), key=lambda job: in_order(job.address))
    scheduler.halt()
    unwound = isinstance(root.error, Halt)
    errors = (
        scheduler.fatal,
        scheduler.stopped if root.cancelled or unwound else None,
        None if unwound else root.error,
    )
    ending.error = error = next((error for error in errors if error is not None), None)  # An exception may be falsy.
    if error is None:
        waiting = tuple(attrs.evolve(job.waits_as, due=_deadline(job)) for job in parked)
        ending.status, ending.wake_at = "paused", min((one.due for one in waiting if one.due is not None), default=None)
        ending.pending = tuple(Pending(job.waits_as.id, job.waits_as.kind, job.request) for job in parked)
        ending.details = {"pending": waiting if scheduler.rules.edition > 1 else tuple(job.waits_as for job in parked)}
        return
    ending.status, node = "failed" if isinstance(error, Exception) else "cancelled", blame.node_of(error)
    ending.failed_node = node
    failure = blame.failure_of(error)
    ending.details = {"error": failure, "also_failed": blame.effects_overtaken_by(root.error), "cut_short": cut_short}
    with suppress(Exception):  # A frozen exception takes no note.
        error.add_note(f"in flowcore run {scheduler.log.run_id}" + (f", node {node!r}" if node else ""))
