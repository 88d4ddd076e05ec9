"""The inside of the machine: it steps fibers, and finds each request its answer. Flows reach it as `fiber.scheduler`.

A request is answered by the first of these that can: the run's own past, an earlier attempt, the run that this one is a
fork of, a person, or the driver.

The invariants:

1. It is deterministic. The same outcomes in the same order give the same entries, so the log, which has them in that
   order, is all that a replay needs.
2. Outcomes that are known wait on the agenda, and are delivered one at a time, in their recorded order, before anything
   goes live. So a resume has met every `Divergence` before it starts or writes anything, and a race goes as it went.
3. Every job that a fiber waits for gets exactly one outcome, also when the fiber is cancelled. `Cancelled` is thrown
   into the fiber only then, and at most once, so that clean-up effects can run.
4. Nothing gets past an effect that a crash left in doubt until a person has answered for it. Its fiber's cancellation
   waits for that, and so do the races and timeouts around it.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from heapq import heappop, heappush
from typing import Any, Final

from flowcore.core.accounts import UNKNOWN_MODEL, Account, Pricer, no_price
from flowcore.core.builtins import AskHuman, Checkpoint, Emit, RunAgain, Timeout
from flowcore.core.editions import EDITION
from flowcore.core.errors import (
    AnswerError,
    Cancelled,
    CodecError,
    Divergence,
    EffectError,
    FlowError,
    Halt,
    LimitExceeded,
    divergence,
)
from flowcore.core.limits import Limits, exceeded
from flowcore.core.machine.blame import Blame
from flowcore.core.machine.drafts import DecisionDraft, OpenedDraft, Rules, VisitDraft
from flowcore.core.machine.entries import NO_USAGE, Decision, Failure, Outcome, Stopped, Waiting
from flowcore.core.machine.events import EffectStarted
from flowcore.core.machine.fiber import HERE, WAIT, Cause, Fiber, Frame, Steps, Upstream
from flowcore.core.machine.job import Job, Meter, RequestType, missing_handler, type_of
from flowcore.core.machine.jobs import ENDED, EXPECTED, NEW, PARKED, QUEUED, STARTED, Jobs
from flowcore.core.machine.log import Log
from flowcore.core.machine.past import Open, Past, Recorded, Unanswered, WhatIf
from flowcore.core.machine.retries import KeptOutcomes
from flowcore.core.values import Mismatch, plain

RECORDED, OWN, EXPIRED, ANSWERED, REUSED = range(5)
"""The parts of the agenda, in the order in which they are served. What is `OWN` is the scheduler's own doing."""

_VISITS_A_CHECKPOINT = 256
_HALTS_A_FIBER = 100
_EXTRA_FOR_CLEAN_UP = 100  # A clean-up may make this many requests over `Limits.effects`.
_WAITS_AS: Final[dict[str, Any]] = {"started": "in_doubt", "question": "question", "held": "unsafe"}


class Scheduler:
    """A run that is `stopped` is being cancelled, and cleans up. One that is `halted` goes no further at all."""

    root: Fiber
    price: Pricer
    spare_visits: list[VisitDraft] | None = None  # These are the root's own visits, if the run's end needs none.
    has_undone = _has_new_undo = False  # These say whether there has been an undo, at all and since the last `trim`.
    _causes_kept: Cause | None = None

    def __init__(self, limits: Limits, rules: Rules, find: Callable[[type], Any], log: Log, past: Past | None) -> None:
        self.stopped: BaseException | None = None
        self.fatal: BaseException | None = None  # This is why it was halted, if that is an error.
        self.halted = self._has_caught_up = False
        self.spent = Account()
        self.visits_until_checkpoint = self._order = self._emits = 0
        self.limits, self.rules, self.log, self.past, self._find = limits, rules, log, past, find
        self.jobs, self.kept, self.blame = Jobs(limits.concurrency), KeptOutcomes(), Blame()
        self.to_cancel: list[Job] = []  # The driver has yet to hear that these are no longer wanted.
        self._ready: deque[tuple[Fiber, Any, BaseException | None]] = deque()
        self._agenda: list[tuple[int, int, int, Callable[[], None]]] = []
        self._log_sizes: dict[Job, int] = {}  # This has the log's size as each open checkpoint began.

    # Running fibers.

    def run(self) -> None:
        """Go on until all that is left waits for the driver or for a person."""
        ready = self._ready
        self.visits_until_checkpoint = _VISITS_A_CHECKPOINT if self.limits.seconds is None else 1
        try:
            while not self.halted:
                if ready:
                    fiber, value, error = ready.popleft()
                    self.step(fiber, value, error)
                elif self._agenda:
                    *_, action = heappop(self._agenda)
                    action()
                elif self.past is not None and not self._has_caught_up:
                    self._has_caught_up = True
                    self.past.catch_up(self.root)
                elif self.stopped is None and not self.root.ended and (error := self.overspent()):
                    self.stop(error)
                else:
                    return
        except (Divergence, AnswerError) as refusal:
            self.abort(refusal)
        self.halt()

    def step(self, fiber: Fiber, value: Any = None, error: BaseException | None = None) -> None:
        """Run `fiber` until it waits or ends."""
        work, halts = fiber.work, 0
        while halts < _HALTS_A_FIBER:
            if self.halted:
                error, fiber.cancelled, halts = Halt(), True, halts + 1
            elif fiber.cancelling:
                error, fiber.cancelling, fiber.cancelled = Cancelled(), False, True
            try:
                item = work.send(value) if error is None else work.throw(error)
            except StopIteration as returned:
                fiber.value = returned.value
                break
            except BaseException as raised:
                fiber.error = raised
                if self.past and not (self.past.is_live or isinstance(raised, Exception | Cancelled | Halt)):
                    self.abort(raised)  # It is Ctrl-C, which says nothing of whether the code fits the recording.
                break
            value, error = fiber if item is HERE else item, None
            if item is not HERE and not self.halted:
                try:
                    if item is WAIT or self._request(fiber, item):
                        return
                    value = None
                except (FlowError, CodecError, Halt) as refused:
                    error = refused
        else:  # The fiber catches everything, so it is left behind.
            fiber.error = Halt()
        fiber.ended = True
        if fiber.on_end is not None:
            fiber.on_end(fiber)

    def wake(self, fiber: Fiber) -> None:
        self._ready.append((fiber, None, None))

    def schedule(self, part: int, position: int, action: Callable[[], None]) -> None:
        """Put `action` on the agenda."""
        self._order += 1
        heappush(self._agenda, (part, position, self._order, action))

    # Spending.

    def charge(self, accounts: Iterable[Account], made: Job | Outcome) -> None:
        """An outcome that was recorded with no price may have one by now."""
        cost = self._priced(made) if made.cost is None else made.cost
        for account in accounts:
            account.charge(made.usage, cost, made.model)

    def overspent(self) -> LimitExceeded | None:
        """The error for a limit on spending that the run is past."""
        spent, limits = self.spent, self.limits
        if limits.tokens is not None and spent.tokens > limits.tokens:
            return exceeded("tokens", limits.tokens, f"The run has used {spent.tokens} tokens")
        if limits.cost is not None and spent.unpriced:
            return no_price(spent.unpriced)
        if limits.cost is not None and spent.cost > limits.cost:
            return exceeded("cost", limits.cost, f"The run has cost ${spent.cost:.6g}")
        return None

    def _priced(self, made: Job | Outcome) -> float | None:
        return self.price(made.model or UNKNOWN_MODEL, made.usage, made.time) if made.usage.total_tokens else None

    def _lacks_price(self, job: Job, fiber: Fiber) -> bool:
        needs_one = self.limits.cost is not None or any(account.counts_money for account in fiber.accounts)
        return needs_one and job.cost is None and job.usage.total_tokens > 0

    # Cancelling.

    def cancel(self, fiber: Fiber) -> None:
        """Have `Cancelled` thrown into `fiber`, once what it waits for has an outcome."""
        if fiber.cancelled or fiber.cancelling or fiber.ended or self.halted:
            return
        fiber.cancelling, job = True, fiber.job
        if job is None:
            if fiber.wake is not None:
                fiber.wake()
        elif job.phase is STARTED:
            self.to_cancel.append(job)
        elif job.phase is not EXPECTED and job not in self.jobs.doubts:
            job.no_slot = job.phase is QUEUED and job.kind.takes_a_slot and not self.jobs.free_slots
            self._withdraw(job)

    def stop(self, error: BaseException) -> None:
        """Cancel the whole run, once the fibers that are ready have run. It then ends with `error`."""
        if self.stopped is None and not self.root.ended:
            self.stopped = error
            self.schedule(OWN, 0, partial(self.stop_now, error))

    def stop_now(self, error: BaseException) -> None:
        if self.root.ended or self.root.cancelled or self.root.cancelling:
            return
        self.stopped, jobs = error, self.jobs
        self.log.append(Stopped(Failure.of(error)))
        # A run that ends so gets past nothing, and a resume asks about these again.
        for job in [job for job in jobs.parked.values() if job in jobs.doubts]:
            jobs.let_past(job)
            if jobs.fibers[job].cancelling:
                self._withdraw(job)
        self.cancel(self.root)

    def abort(self, error: BaseException | None) -> Halt:
        """Halt from inside a fiber, which must raise what this gives."""
        self.halted, self.fatal = True, error if self.fatal is None else self.fatal
        return Halt()

    def halt(self, fatal: BaseException | None = None) -> None:
        """Unwind every fiber, with no clean-up effects. The root is left with the last state."""
        self.abort(fatal)
        if not self.root.ended:
            self.step(self.root)

    # What flows ask for, besides their nodes' requests.

    def start_timer(self, fiber: Fiber, seconds: float, address: str, node: str) -> Job:
        """Cancel `fiber` after `seconds`. The fiber does not wait for this job."""
        job = self._new_job(fiber, type_of(request := Timeout(seconds), node), request, address, node)
        self._dispatch(job, fiber)
        return job

    def drop_timer(self, timer: Job) -> None:
        """Forget a timeout that has not run out. That leaves no entry."""
        if timer.phase is not ENDED:
            self.jobs.move(timer, ENDED)

    def checkpoint(self, fiber: Fiber, address: str, node: str, due: bool | None = None) -> Steps[None] | None:
        """Let the driver in, if the recording did here or if that is `due`, by default every so many visits."""
        due = self.visits_until_checkpoint <= 0 if due is None else due
        address += "#breath"  # Recordings know a checkpoint by that name.
        if not (due if self.past is None else self.past.wants_checkpoint(address, due)):
            return None
        job = fiber.job = self._new_job(fiber, type_of(request := Checkpoint(), node), request, address, node)
        self._log_sizes[job] = self.log.size
        self._dispatch(job, fiber)
        return _wait()

    def record(self, draft: VisitDraft | DecisionDraft) -> None:
        if self.past is None or self._ask(self.past.is_new, draft):
            self.log.append(draft)
            if self.log.watch is not None:
                self.log.tell_of(draft)

    def add_cause(self, fiber: Fiber, what: Job | Outcome | Decision | DecisionDraft) -> None:
        """Count an outcome, or an undo, among what led to where `fiber` is."""
        self._order += 1
        fiber.causes = Cause(self._order, what, fiber.causes)
        if type(what) is not Job and type(what) is not Outcome:
            self.has_undone = self._has_new_undo = True
        elif fiber.accounts:
            self.charge(fiber.accounts, what)

    def trim(self, fiber: Fiber) -> None:
        """Let go of what led `fiber` to a point that no flow around it will look back from.

        The causes around an undo stay, since a later node may ask which unsafe effects the state does not show.
        """
        if fiber.visits is self.spare_visits:
            if self._has_new_undo:
                self._causes_kept, self._has_new_undo = fiber.causes, False
            fiber.causes = self._causes_kept
            fiber.visits.clear()

    # From a request to whoever answers it.

    def _request(self, fiber: Fiber, request: Any) -> bool:
        """Take a node's request, and say whether its fiber must wait."""
        frame, limit = fiber.frame, self.limits.effects
        kind, visit = type_of(request, frame.node), frame.whole or frame
        if frame.allowed is not None and not kind.builtin and not isinstance(request, frame.allowed):
            raise _undeclared(kind.cls, frame)
        job = self._new_job(fiber, kind, request, f"{frame.prefix}{kind.tag}#{frame.count(kind.tag)}", frame.node)
        visit.requests += 1
        if kind.cls is Emit and visit.requests <= limit and not self._is_handled(job):
            return self._emit(job, fiber)
        over = visit.requests > limit + _EXTRA_FOR_CLEAN_UP * fiber.cancelled
        self._dispatch(
            job, fiber, exceeded("effects", limit, f"node {job.node!r} made too many requests") if over else None
        )
        fiber.job = job
        return True

    def _new_job(self, fiber: Fiber, kind: RequestType, request: Any, address: str, node: str) -> Job:
        try:
            request = kind.admit(request if self.rules.edition > 1 else request._in_edition_1(), 0)
        except Mismatch as error:
            raise CodecError(f"node {node!r} made a {kind.tag} that cannot be recorded: {error}.") from None
        data = kind.write(request) if kind.mutable else None
        job = Job(kind, request, address, node, request.is_safe(), fiber.timer, fiber.round, Meter(), data)
        if not job.safe:
            job.clean_up = fiber.in_clean_up()
        self.jobs.fibers[job] = fiber
        return job

    def _is_handled(self, emit: Job) -> bool:
        recorded = None if self.past is None else self.past.was_handled(emit)
        return bool(self._find(Emit)) if recorded is None else recorded

    def _emit(self, job: Job, fiber: Fiber) -> bool:
        """Answer an `Emit` on the spot, so that adding one changes no race."""
        job.source, self._emits = "machine", self._emits + 1
        self.jobs.move(job, ENDED)
        if self.past is None or self._ask(self.past.is_new, job):
            self.log.add_outcome(job, None, None)
        # A stream's reader can hold a run back only at a checkpoint.
        due = bool(self.log.watch) and self._emits % _VISITS_A_CHECKPOINT == 0 and (not self.past or self.past.is_live)
        return self.checkpoint(fiber, job.address, job.node, due) is not None

    def _dispatch(self, job: Job, fiber: Fiber, refusal: Exception | None = None) -> None:
        """Find who answers `job`. If nobody knows its outcome and there is a `refusal`, that ends the run."""
        past = self.past
        verdict = None if past is None else self._ask(past.look_up, job)
        if verdict is None and self.kept.by_address:
            verdict = self.kept.look_up(job)
        if verdict is None and past is not None:
            verdict = past.borrow(job, fiber)
        if verdict is not None:
            self._follow(job, verdict)
        elif refusal is not None:
            self._refuse(job, refusal)
        else:
            self._go_live(job)

    def _ask(self, question: Callable[[Any], Any], subject: Any) -> Any:
        """Ask the past from inside a fiber, whose node must not be able to catch a `Divergence`."""
        try:
            return question(subject)
        except Divergence as error:
            raise self.abort(error) from None

    def _follow(self, job: Job, verdict: Recorded | Open | WhatIf | Unanswered | None) -> None:
        if isinstance(verdict, Recorded):
            self.jobs.move(job, EXPECTED)
            part, deliver = (REUSED, self._deliver_reused) if verdict.reused_by else (RECORDED, self._deliver_recorded)
            self.schedule(part, verdict.position, partial(deliver, job, verdict))
        elif isinstance(verdict, WhatIf):
            self.jobs.move(job, EXPECTED)
            self.schedule(REUSED, verdict.position, partial(self._deliver_what_if, job, verdict.value))
        elif isinstance(verdict, Open):
            self.park(job, verdict)
        elif verdict is None:
            self._go_live(job)
        elif verdict.began is not None:
            self.jobs.move(job, EXPECTED)
            job.meter.started = verdict.began.started
            self.log.append(OpenedDraft(job, "started"))

    def _go_live(self, job: Job) -> None:
        kind = job.kind
        job.handler = self._find(kind.cls)
        if self.jobs.fibers[job].cancelling and kind.cls is not Timeout:
            self._withdraw(job)
        elif job.handler is None and not kind.builtin:
            self._refuse(job, missing_handler(kind.cls, job.node))
        elif job.handler is None and isinstance(job.request, AskHuman):
            self.park(job, Open("question"))
        elif not (job.safe or job.allowed) and (self._asks_before_unsafe() or self._is_forgotten(job)):
            self.park(job, Open("held"))
        else:
            self.jobs.move(job, QUEUED)

    def _asks_before_unsafe(self) -> bool:
        return self.rules.ask_before_unsafe or (self.past is not None and self.past.holds_back())

    def _is_forgotten(self, job: Job) -> bool:
        """Whether an earlier turn did this already. A request may say that a person has accepted that."""
        return any(map(job.repeats, self.rules.forgotten or ())) and not getattr(job.request, "may_repeat", False)

    def release(self) -> list[Job]:
        """The jobs for the driver to start. Each unsafe one is logged first, so that a crash leaves it in doubt."""
        started = self.jobs.release()
        for job in started:
            if job.handler is None:
                job.source = "machine"
            if not job.safe:
                self.log.append(OpenedDraft(job, "started"))
            if self.log.watch and not job.kind.quiet:
                self.log.tell(EffectStarted, job.address, job.node, job.request)
        return started

    def park(self, job: Job, how: Open) -> None:
        """Leave a job for a person. Each start of an effect is asked about under an id of its own."""
        job.meter.started, job.times_started = how.started, how.times_started
        name = job.address if how.times_started < 2 else f"{job.address}~{how.times_started}"
        call = job.request.call if isinstance(job.request, AskHuman) else None
        job.waits_as = Waiting(name, _WAITS_AS[how.why], job.address, call=call and plain(call))
        self.jobs.move(job, PARKED)
        if not how.in_the_log:
            self.log.append(OpenedDraft(job, how.why))
        for timer in job.timers() if how.why == "question" else ():
            self._keep_deadline(timer)
        if how.why == "started" and self.rules.waits_for_doubt and self.stopped is None:
            self.jobs.doubts.add(job)
        elif self.jobs.fibers[job].cancelling:
            self._withdraw(job)

    def _keep_deadline(self, timer: Job) -> None:
        """A timeout around a question runs on while the run is paused."""
        if not timer.has_deadline_entry:
            timer.has_deadline_entry, past = True, self.past
            if recorded := past and past.deadline(timer):
                timer.meter.due = recorded.time
            if not (recorded and past and not past.logs_again):
                self.log.append(OpenedDraft(timer, "deadline"))

    def _refuse(self, job: Job, error: Exception) -> None:
        """End the run for a job that may not start. Cancelling the run settles it, unless it is part of a clean-up."""
        self.blame.record(self.jobs.fibers[job], error, job.address.rpartition("/")[0])
        self.stop(error)
        if self.jobs.fibers[job].in_clean_up():
            if isinstance(error, LimitExceeded):
                self.halted = True
            else:
                self._withdraw(job, EffectError(str(error), kind="missing_handler"))

    def _withdraw(self, job: Job, error: EffectError | None = None) -> None:
        """Settle a job that the driver does not have."""
        self.jobs.move(job, EXPECTED)
        job.source = "machine"
        self.schedule(OWN, 0, partial(self.settle, job, None, error or Cancelled()))

    # From an outcome back to the fiber.

    def settle(self, job: Job, reply: Any = None, error: EffectError | Cancelled | None = None) -> None:
        """Give `job` an outcome that is new."""
        fiber = self.jobs.fibers[job]
        if error is None:
            try:
                reply = job.keep(reply)
            except EffectError as unfit:
                error = unfit
        if error is not None:
            reply, error = None, job.fail(error)
        if self.past is not None and not (fiber.cancelling or job.kind.quiet):
            fiber.upstream = max(fiber.upstream, Upstream.CHANGED)
        if self.past is not None and self.rules.edition < EDITION and self.rules.waits_for_doubt:
            job.edition = EDITION
        if job.meter.usage is not NO_USAGE or job.meter.cost is not None:
            job.meter.cost = self._priced(job) if job.cost is None else job.cost
            self.spent.charge(job.usage, job.cost, job.model)
            if self._lacks_price(job, fiber):
                # The run stops before the node has the reply, or its last call would go unnoticed.
                self.stop(no_price(job.model or UNKNOWN_MODEL))
                return self.schedule(OWN, 0, partial(self._deliver, job, reply, error))
        self._deliver(job, reply, error)

    def answer(self, job: Job, value: Any) -> None:
        """Give a parked job a person's answer, unless its time ran out first."""
        if job.phase is not PARKED:
            return
        job.meter.started = None
        if isinstance(value, RunAgain):
            self.jobs.move(job, NEW)
            job.allowed = True
            self._go_live(job)
        else:
            job.source = "answer"
            self.settle(job, value)

    def expire(self, timer: Job) -> None:
        """A question's timeout ran out while the run was paused."""
        if timer.phase is QUEUED:
            timer.source = "machine"
            self.settle(timer)

    def _deliver_recorded(self, job: Job, recorded: Recorded) -> None:
        assert self.past is not None
        if job.phase is ENDED:  # It is a timeout that was dropped.
            return
        if (outcome := self.past.take(job, recorded.outcome, self.jobs.fibers[job].cancelling)) is None:
            self.jobs.move(job, NEW)
            return self._follow(job, self.past.look_up(job))
        try:
            reply, error = job.adopt(outcome, None)
        except (CodecError, Mismatch) as unfit:
            raise divergence(job.address, f"its recorded reply no longer fits the request's type: {unfit}.") from None
        self._deliver(job, reply, error, is_new=self.past.logs_again)

    def _deliver_reused(self, job: Job, reused: Recorded) -> None:
        """An outcome that was only a cancellation, or whose reply no longer fits its type, is not reused after all."""
        if job.phase is ENDED:
            return
        failure = reused.outcome.error
        if not (failure and reused.outcome.cancelled) or failure.may_have_run or self.jobs.fibers[job].cancelling:
            try:
                return self._deliver(job, *job.adopt(reused.outcome, reused.reused_by))
            except (CodecError, Mismatch):
                pass
        self.jobs.move(job, NEW)
        self._go_live(job)

    def _deliver_what_if(self, job: Job, value: Any) -> None:
        job.source = "what_if"
        self.settle(job, *((None, value) if isinstance(value, EffectError) else (job.accept(value), None)))

    def _deliver(self, job: Job, reply: Any, error: BaseException | None, is_new: bool = True) -> None:
        """End a job. If its fiber is being cancelled, the outcome is logged, and the fiber gets `Cancelled` instead."""
        fiber, cls, was_started = self.jobs.fibers[job], job.kind.cls, job.phase is STARTED
        self.jobs.move(job, ENDED)
        if cls is Timeout:
            self._order += 1
            fiber.timed_out = Cause(self._order, job)  # It comes before the outcomes that it is about to cancel.
            self.cancel(fiber)
        else:
            fiber.job, job.cancelled = None, fiber.cancelling
            self._ready.append((fiber, reply, error))
            if cls is not Checkpoint:
                self.add_cause(fiber, job)
            elif self._log_sizes.pop(job) == self.log.size and not job.cancelled:
                return  # Nothing happened meanwhile, so a replay need not know of it.
        if is_new:
            self.log.add_outcome(job, reply, error, was_started)


def _wait() -> Steps[None]:
    yield WAIT


def _undeclared(cls: type, frame: Frame) -> FlowError:
    declared = " | ".join(allowed.__name__ for allowed in frame.allowed or ()) or "no requests"
    return FlowError(
        f"node {frame.node!r} made a {cls.__name__} request, but its annotation declares {declared}. "
        f"Add {cls.__name__} to its Effect[...]."
    )
