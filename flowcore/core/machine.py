"""The machine: it is told "this request got this outcome", and says "start these, cancel those".

Live runs, replay, simulation and Temporal all drive it, the same way:

    jobs = machine.advance()         # run all that can run; start `jobs`, and stop those in `machine.cancels`
    machine.settle(job, reply)       # one outcome, and then `advance` again

Its invariants:

1. It is deterministic. The same outcomes in the same order give the same entries, so `log`, which has them in that
   order, is all that a replay needs.
2. Outcomes that are known (recorded, reused, or its own doing) wait on the `agenda` and are delivered one at a time,
   in their recorded order, before anything goes live. So a resume has met every `Divergence` before it starts or writes
   anything, and a race goes as it went.
3. Every job that a fiber waits for gets exactly one outcome, also when it is cancelled. `Cancelled` is thrown into the
   fiber only then, and at most once, so that clean-up effects can run.
4. Nothing gets past an effect that a crash left in doubt until a person has answered for it. Its fiber's cancellation
   waits for that, and so do the races and timeouts around it, since the effect may have ended before them.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from flowcore.core import events
from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman, Breath, Emit, RunAgain, Timeout
from flowcore.core.editions import EDITION, RUNNING
from flowcore.core.entries import (
    NO_USAGE,
    Decided,
    Decision,
    Draft,
    Entry,
    Failure,
    Forgotten,
    Outcome,
    Stopped,
    Waiting,
)
from flowcore.core.errors import Cancelled, CodecError, EffectError, FlowError, Halt, LimitExceeded
from flowcore.core.fiber import HERE, WAIT, Fiber, Group, Novelty, Steps, wait
from flowcore.core.job import Job, Opening, Phase, changed_on_retry, kind_of, missing_handler, undeclared
from flowcore.core.limits import Limits, exceeded
from flowcore.core.request import Request
from flowcore.core.values import Mismatch

if TYPE_CHECKING:
    from flowcore.core.past import Past

RECORDED, OWN, REUSED = range(3)
"""The parts of the agenda, in the order in which they are served."""

_VISITS_A_BREATH = 256
_HALTS_A_FIBER = 100


class Machine:
    """One run. `find(cls)` gives the handler for a class of request, or None; the machine only hands it back."""

    guarded = False  # unsafe effects wait for leave
    edition = EDITION
    forgotten: tuple[Forgotten, ...] | None = None  # by the earlier turns of its thread
    has_undone = False
    keeps_doubt = True  # Only a run that edition 1 began on Temporal is free of invariant 4.
    root: Fiber

    def __init__(self, run_id: str, limits: Limits, find: Callable[[type], Any]) -> None:
        self.run_id, self.limits, self.find = run_id, limits, find
        self.past: Past | None = None
        self.watch: Callable[[events.Event], None] | None = None
        self.stopped: BaseException | None = None  # why the whole run was cancelled
        self.halted = False
        self.fatal: BaseException | None = None  # why it was halted, if that is an error
        self.credit = 0  # the visits left before the next breath
        self.tokens = self.in_flight = self._ticket = self._emits = 0
        self.log: list[Entry | Draft] = []
        self.ready: deque[tuple[Fiber, Any, BaseException | None]] = deque()
        self.agenda: list[tuple[int, int, int, Callable[[], None]]] = []
        self.queue: deque[Job] = deque()  # to start, once there is room
        self.starts: list[Job] = []
        self.cancels: list[Job] = []
        self.parked: dict[str, Job] = {}
        self.doubts: set[Job] = set()  # These are the parked jobs that are in doubt.
        self.held: list[Job] = []  # These would get past one.
        self.sleepers: dict[Fiber, Group] = {}
        self.kept: dict[str, tuple[int, Outcome]] = {}  # what retries keep, by the address that is to reuse it
        self.kept_once: dict[str, tuple[int, Outcome]] = {}  # of that, what cannot be done again, whatever the attempt
        self.outdone: dict[int, list[BaseException]] = {}  # by an error's id: it, and those that were lost to it
        self.blamed: dict[int, tuple[BaseException, str]] = {}

    # For drivers.

    def begin(self, root: Fiber, work: Steps[Any]) -> None:
        self.root, root.work = root, work
        self.ready.append((root, None, None))

    def advance(self, release: bool = True) -> list[Job]:
        """Run until all that is left waits for the driver, and with `release` give the jobs that it must start."""
        if self.edition != RUNNING.get():
            outer = RUNNING.set(self.edition)
            try:
                return self.advance(release)
            finally:
                RUNNING.reset(outer)
        ready = self.ready
        self.credit = _VISITS_A_BREATH if self.limits.seconds is None else 1
        while not self.halted:
            if ready:
                fiber, value, error = ready.popleft()
                self.step(fiber, value, error)
            elif self.agenda:
                heappop(self.agenda)[3]()
            elif self.past is not None and self.past.catch_up():
                continue
            elif self.limits.tokens is not None and self.is_over_tokens and not self._ending:
                self.stop(exceeded("tokens", self.limits.tokens, f"The run has used {self.tokens} tokens"))
            else:
                return self._release() if release and (self.starts or self.queue) else []
        self.halt()
        return []

    @property
    def is_over_tokens(self) -> bool:
        return self.limits.tokens is not None and self.tokens > self.limits.tokens

    def settle(self, job: Job, reply: Any = None, error: BaseException | None = None) -> None:
        """Give `job` its outcome. A cancelled job's is its reply if that came all the same, or else `Cancelled`."""
        fiber = job.fiber
        if job.phase is Phase.STARTED and job.kind.counted:
            self.in_flight -= 1
        elif job.phase is Phase.PARKED:
            self._unpark(job)
        if error is None:
            try:
                reply = job.keep(reply)
            except EffectError as bad:
                error = bad
        if error is not None:
            reply, error = None, job.fail(error)
        if self.past is not None and not (fiber.cancelling or job.kind.quiet):
            fiber.novelty = max(fiber.novelty, Novelty.CHANGED)
        if job.usage is not NO_USAGE:
            self.tokens += job.usage.total_tokens
        self.deliver(job, reply, error)

    def answer(self, job: Job, value: Any) -> None:
        """Give a parked job a person's answer."""
        if isinstance(value, RunAgain):
            self._unpark(job)
            job.phase, job.time = Phase.NEW, None
            self.go_live(job, allowed=True)
        else:
            job.source, job.time = "answer", None
            self.settle(job, value)

    def stop(self, error: BaseException) -> None:
        """Cancel the whole run, which then ends with `error`."""
        if not self._ending:
            self.stopped = error
            self.plan(OWN, 0, partial(self.stop_now, error))

    def halt(self, fatal: BaseException | None = None) -> None:
        """Go no further: unwind every fiber, with no clean-up effects. The root is left with the last state."""
        self.abort(fatal)
        if not self.root.ended:
            self.step(self.root)

    # For fibers.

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
                if self.past and not (self.past.over or isinstance(raised, Exception | Cancelled | Halt)):
                    self.abort(raised)  # It is Ctrl-C, which says nothing of whether the code fits the recording.
                break
            value = error = None
            if item is WAIT and not self.halted:
                return
            if item is HERE:
                value = fiber
            elif not self.halted:
                try:
                    value = self._request(fiber, item)
                except (FlowError, CodecError, Halt) as refused:
                    error = refused
                if value is WAIT:
                    return
        else:  # it catches everything, and is left behind
            fiber.error = Halt()
        fiber.ended = True
        if fiber.group is not None:
            fiber.group.finished(fiber)

    def cancel(self, fiber: Fiber) -> None:
        if fiber.cancelled or fiber.cancelling or fiber.ended or self.halted:
            return
        fiber.cancelling = True
        job = fiber.job
        if job is None:
            if group := self.sleepers.get(fiber):
                group.wake()
        elif job.phase is Phase.STARTED:
            self.cancels.append(job)
        elif job.phase is not Phase.KNOWN and job not in self.doubts:
            job.no_slot = job.phase is Phase.NEW and job.kind.counted and self.in_flight >= self.limits.concurrency
            self._withdraw(job)

    def submit(self, fiber: Fiber, request: Request[Any], address: str, node: str) -> Job:
        """Make a request of the machine's own. The fiber is not made to wait for a `Timeout`, but cancelled by it."""
        job = Job(fiber, kind_of(request, node), request, address, node)
        if type(request) is not Timeout:
            fiber.job = job
        if not self._known(job):
            self.go_live(job)
        return job

    def drop(self, timer: Job) -> None:
        """Forget a timer that has not run out. That leaves no entry."""
        if timer.phase is Phase.STARTED:
            self.cancels.append(timer)
        timer.phase = Phase.OVER

    def breathe(self, fiber: Fiber, address: str, node: str, wanted: bool = True) -> Steps[None] | None:
        """Let the driver in, if the recording did here, or if that is `wanted` and due."""
        address += "#breath"
        due = wanted and self.credit <= 0
        if not (due if self.past is None else self.past.breathes(address, due)):
            return None
        self.submit(fiber, Breath(), address, node).log_size = len(self.log)
        return wait()

    def record(self, draft: Draft) -> bool:
        """Log a visit, a decision or an `Emit`, and say whether it is news."""
        if self.past is not None and not self.past.is_news(draft):
            return False
        self.log.append(draft)
        return True

    def recall(self, fiber: Fiber, outcome: Outcome | Decision | Decided) -> None:
        """Count a recorded outcome, or an undo, among what led to where `fiber` is."""
        self.has_undone |= not isinstance(outcome, Outcome)
        self._ticket += 1
        fiber.causes = (self._ticket, outcome, fiber.causes)

    def blame(self, error: BaseException, address: str) -> None:
        """Remember where `error` first rose."""
        self.blamed.setdefault(id(error), (error, address))

    def failed_with(self, error: BaseException | None) -> tuple[str, ...]:
        """The effects whose failures were on their way up when `error` overtook them."""
        found, seen = [error], {id(error)}
        for each in found:
            found += [lost for lost in self.outdone.get(id(each), ()) if id(lost) not in seen]
            seen.update(map(id, self.outdone.get(id(each), ())))
        return tuple(lost.address for lost in found[1:] if isinstance(lost, EffectError) and lost.address)

    def abort(self, error: BaseException | None) -> Halt:
        """Halt from inside a fiber, which must raise what this gives."""
        self.halted, self.fatal = True, error if self.fatal is None else self.fatal
        return Halt()

    # For the past.

    def plan(self, part: int, position: int, action: Callable[[], None]) -> None:
        self._ticket += 1
        heappush(self.agenda, (part, position, self._ticket, action))

    def stop_now(self, error: BaseException) -> None:
        if not (self.root.ended or self.root.cancelled or self.root.cancelling):
            self.stopped = error
            self.log.append(Stopped(Failure.of(error)))
            doubts, self.doubts = self.doubts, set()
            for job in [job for job in self.parked.values() if job in doubts and job.fiber.cancelling]:
                self._withdraw(job)
            self._let_go()
            self.cancel(self.root)

    def go_live(self, job: Job, allowed: bool = False) -> None:
        """Have a job answered by whoever does that."""
        kind = job.kind
        job.handler, job.allowed = self.find(kind.cls), allowed
        if job.fiber.cancelling and kind.cls is not Timeout:
            self._withdraw(job)
        elif job.handler is None and not kind.builtin:
            self._refuse(job, missing_handler(kind.cls, job.node))
        elif job.handler is None and isinstance(job.request, AskHuman):
            self.park(job, "question")
        elif not (job.safe or allowed) and (self.guarded or self._is_forgotten(job)):
            self.park(job, "unsafe")
        else:
            (self.queue if kind.counted else self.starts).append(job)

    def park(self, job: Job, why: Any, *, news: bool = True, times: int = 1) -> None:
        """Leave a job for a person. The timeouts around it then go on running between resumes."""
        job.phase = Phase.PARKED
        job.waits_as = Waiting(job.address if times < 2 else f"{job.address}~{times}", why, job.address)
        self.parked[job.waits_as.id] = job
        if news:
            self.log.append(Opening(job, "question" if why == "question" else "held"))
        timer = job.timer if why == "question" else None
        while timer is not None and not timer.noted:
            timer.noted = True
            if self.past is None or not self.past.restore(timer):
                self.log.append(Opening(timer, "deadline"))
            timer = timer.timer
        if why == "in_doubt" and self.keeps_doubt and self.stopped is None:
            self.doubts.add(job)
        elif job.fiber.cancelling:
            self._withdraw(job)

    def reuse(self, job: Job, position: int, outcome: Outcome, source: str) -> None:
        """Answer `job` as an earlier attempt or run was, at no cost."""

        def deliver() -> None:
            if job.phase is Phase.OVER:
                return
            job.phase, error = Phase.NEW, outcome.error
            if error and outcome.cancelled and not error.may_have_run and not job.fiber.cancelling:
                return self.go_live(job)
            try:
                reply = None if error else job.replies.read(outcome.reply)
            except (CodecError, Mismatch):  # the reply's type has changed since
                return self.go_live(job)
            job.source, job.failure, job.model = source, error, outcome.model
            reply = None if error else job.keep(reply)
            self.deliver(job, reply, error.error(job.address) if error else None)

        job.phase = Phase.KNOWN
        self.plan(REUSED, position, deliver)

    def deliver(self, job: Job, reply: Any, error: BaseException | None, news: bool = True) -> None:
        fiber, announced = job.fiber, job.phase is Phase.STARTED
        job.phase, job.fiber = Phase.OVER, None  # type: ignore[assignment]
        job.order = self._ticket = self._ticket + 1
        if job.kind.cls is Timeout:
            fiber.timed_out = True
            self.cancel(fiber)
        else:
            fiber.job = None
            self.ready.append((fiber, reply, error))
            if fiber.cancelling:
                job.cancelled = True
            if job.kind.cls is not Breath:
                fiber.causes = (job.order, job, fiber.causes)
            elif job.log_size == len(self.log) and not job.cancelled:
                return  # nothing happened meanwhile, so a replay need not know
        if news:
            self.log.append(job)
            if self.watch:
                events.announce(self.watch, self.run_id, job, reply, error, announced)

    # Inside.

    @property
    def _ending(self) -> bool:
        return self.stopped is not None or self.root.ended

    def _request(self, fiber: Fiber, request: Any) -> Any:
        """Take a node's request, and give its reply or `WAIT`."""
        frame = fiber.frame
        kind = kind_of(request, frame.node)
        if frame.allowed is not None and not kind.builtin and not isinstance(request, frame.allowed):
            raise undeclared(kind.cls, frame)
        number = frame.count(kind.tag)
        address = f"{frame.prefix}{kind.tag}#{number}" if number else frame.prefix + kind.first
        job = fiber.job = Job(fiber, kind, request, address, frame.node)
        spent = frame.spent[0] = frame.spent[0] + 1
        over = spent > self.limits.effects
        if kind.cls is Emit and not over and self._emitted(job):
            fiber.job = None
            return self._after_emit(fiber, job)
        if (self.past is not None or self.kept) and self._known(job):
            return WAIT
        if over and (not fiber.cancelled or spent > self.limits.effects + _HALTS_A_FIBER):
            self._refuse(job, exceeded("effects", self.limits.effects, f"node {job.node!r} made too many requests"))
        else:
            self.go_live(job)
        return WAIT

    def _after_emit(self, fiber: Fiber, job: Job) -> Any:
        """A stream's reader can hold a run back only at a breath, so emitting counts towards one."""
        self._emits += 1
        wanted = bool(self.watch) and self._emits % _VISITS_A_BREATH == 0 and (self.past is None or self.past.over)
        self.credit *= not wanted
        return None if self.breathe(fiber, job.address, job.node, wanted) is None else WAIT

    def _is_forgotten(self, job: Job) -> bool:
        """Whether an earlier turn did this already. A tool call that a person has approved is not put to them again."""
        return any(map(job.repeats, self.forgotten or ())) and not getattr(job.request, "approved", False)

    def _unpark(self, job: Job) -> None:
        del self.parked[job.waits_as.id]
        if job in self.doubts:
            self.doubts.remove(job)
            self._let_go()

    def _let_go(self) -> None:
        for job in self.held:
            (self.queue if job.kind.counted else self.starts).append(job)
        self.held.clear()

    def behind_doubts(self) -> Callable[[Job], bool]:
        """The test of whether a job would get past an effect that is in doubt."""
        races = {race for job in self.doubts for race in job.fiber.races()}
        timers = {timer for job in self.doubts for timer in job.timers() if not timer.noted}
        return lambda job: not job.allowed and (job in timers or not races.isdisjoint(job.fiber.races()))

    def _known(self, job: Job) -> bool:
        if self.past is not None and self.past.knows(job):
            return True
        if self.kept and (kept := self.kept.get(job.address) or self.kept_once.get(without_attempts(job.address))):
            if job.repeats(kept[1]):
                self.reuse(job, *kept, "retry")
                return True
            if not (job.safe or kept[1].safe):
                job.fiber.job = None
                raise changed_on_retry(job, kept[1])
        return self.past is not None and self.past.lends(job)

    def _emitted(self, job: Job) -> bool:
        """Answer an `Emit` on the spot, unless it has a handler, so that adding one changes no race."""
        handled = None if self.past is None else self.past.was_handled(job)
        if self.find(Emit) if handled is None else handled:
            return False
        job.source, job.fiber = "machine", None  # type: ignore[assignment]
        if self.record(job) and self.watch:
            events.announce(self.watch, self.run_id, job, None, None, False)
        return True

    def _refuse(self, job: Job, error: Exception) -> None:
        """End the run for a job that may not start. Cancelling the run settles it, unless it is part of a clean-up."""
        self.blame(error, job.address.rpartition("/")[0])
        self.stop(error)
        if job.fiber.in_clean_up() and isinstance(error, LimitExceeded):
            self.halted = True
        elif job.fiber.in_clean_up():
            self._withdraw(job, EffectError(str(error), kind="missing_handler"))

    def _withdraw(self, job: Job, error: BaseException | None = None) -> None:
        """Settle a job that the driver never had."""
        if job.phase is Phase.PARKED:
            self._unpark(job)
        job.phase, job.source = Phase.KNOWN, "machine"
        self.plan(OWN, 0, partial(self.settle, job, None, error or Cancelled()))

    def _release(self) -> list[Job]:
        waits = self.behind_doubts() if self.doubts else None
        starts: list[Job] = []
        for job in self.starts:
            if job.phase is Phase.NEW:
                (self.held if waits and waits(job) else starts).append(job)
        self.starts.clear()
        while self.queue and self.in_flight < self.limits.concurrency:
            job = self.queue.popleft()
            if job.phase is Phase.NEW and waits and waits(job):
                self.held.append(job)
            elif job.phase is Phase.NEW:
                self.in_flight += 1
                starts.append(job)
        for job in starts:
            job.phase = Phase.STARTED
            if not job.safe:
                self.log.append(Opening(job, "started"))
            if self.watch and not job.kind.quiet:
                self.watch(events.EffectStarted(self.run_id, job.address, job.node, job.request))
        return starts
