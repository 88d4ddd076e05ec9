"""A recording as a story: steps in the order in which they began, each with its effects and what became of it.

A recording has no entry for a node that was cut short, and no time for one that made no request. Both are worked
out here, once, for the text and for the page.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeAlias
from urllib.parse import unquote

import attrs

from flowcore.core import Checkpoint, enclosing
from flowcore.core.machine import (
    Decision,
    Due,
    Ended,
    Entry,
    Failure,
    Opened,
    Outcome,
    Raised,
    Resumed,
    Started,
    Upgrade,
    Visit,
    Waiting,
    amended,
    standing,
)
from flowcore.journal import Recording
from flowcore.journal.runs.summaries import ENDED
from flowcore.viewer.refusals import Refusal, refusals_in

StepKind: TypeAlias = Literal["node", "route", "retry", "timeout", "patch", "resume"]
Status: TypeAlias = Literal["done", "failed", "rejected", "cancelled", "undone", "waiting", "unfinished"]

_WITHIN_A_NODE = ("arm:", "attempt:", "backoff:", "call:")
_OF_ITEMS = ("item:", "item=", "items:")
_WAITS_AS: dict[str, Literal["question", "unsafe"]] = {"question": "question", "held": "unsafe"}
_ATTEMPT = re.compile(r"(?:^|/)attempt:(\d+)")


@attrs.define
class Call:
    """An effect, or a model's call of a tool that was `rejected` before it became one.

    Times, here and in a step, are seconds since the run began, less the time that it spent paused.
    """

    entry: Outcome | Opened
    start: float
    end: float
    void: bool = False  # a resume has made it again
    waits: Waiting | None = None
    run_status: str = ""
    rejected: bool = False
    retried: Raised | None = None  # what the node raised within itself, if this is the wait that followed

    @property
    def error(self) -> Failure | None:
        return self.entry.error if isinstance(self.entry, Outcome) else None

    @property
    def status(self) -> Status:
        if isinstance(self.entry, Opened):
            if self.entry.why == "started" and not self.waits:
                return "unfinished"
            return "cancelled" if self.run_status in ENDED else "waiting"
        if self.rejected:
            return "rejected"
        if self.error is None:
            return "done"
        return "cancelled" if self.error.kind == "cancelled" else "failed"

    @property
    def is_effect(self) -> bool:
        return not (self.retry or self.rejected)

    @property
    def retry(self) -> int | None:
        """The attempt that this is the wait before, if it is one."""
        return attempt_of(self.entry.address) if "/backoff:" in self.entry.address else None


@attrs.define
class Step:
    """A visit of a node, finished or not, or something that happened between nodes."""

    address: str
    name: str
    kind: StepKind
    rank: float  # when it began, as far as that orders it
    start: float
    end: float
    status: Status = "done"
    calls: list[Call] = attrs.field(factory=list)
    visit: Visit | None = None
    reducers: Mapping[str, str] = attrs.field(factory=dict)  # of the state that it writes to
    error: Failure | None = None
    raised: Raised | None = None  # without an `error`, this was before a resume
    targets: tuple[str, ...] = ()  # of a route
    idle: float = 0.0  # how long a resume was in coming
    upgrade: Upgrade | None = None  # how a resume fitted the run to changed code

    @property
    def is_between_nodes(self) -> bool:
        """Whether it is a loop's test or a join, which have a step only if they fail."""
        return self.address.rpartition("/")[2].startswith(("until:", "join:"))


def story_of(recording: Recording) -> list[Step]:
    reader = _Reader(recording.started)
    stands = dict(standing(recording.entries))
    settled = {entry.address for entry in stands.values() if isinstance(entry, Outcome)}
    opened = {entry.address: entry for entry in stands.values() if isinstance(entry, Opened)}
    for position, entry in enumerate(amended(recording.entries)):
        if isinstance(entry, Outcome):
            reader.call(entry, void=position not in stands)
        elif isinstance(entry, Opened):
            if entry.why == "deadline":
                reader.deadlines.add(entry.address)
            elif entry.address not in settled and opened.get(entry.address) is entry:
                reader.call(entry)
        elif isinstance(entry, Due):
            if entry.is_sleep and entry.address not in settled:
                node = _name_in(owner_of(entry.address))
                reader.call(Opened(entry.address, node, "Sleep", {"seconds": entry.seconds}, "deadline", entry.time))
        elif position in stands:
            reader.read(entry, position)
    reader.conclude(recording)
    for refusal in refusals_in(recording):
        reader.reject(refusal)
    return sorted(reader.steps.values(), key=lambda step: step.rank)


def pending_of(recording: Recording) -> tuple[Waiting, ...]:
    """What a person can still answer. A queued run has had its answer, and a cancelled one takes none."""
    ended = recording.ended
    if recording.status in (*ENDED, "queued"):
        return ()
    if ended is None:  # Other branches may run on, or sleep.
        settled = {entry.address for entry in recording.standing(Outcome)}
        last = {entry.address: entry for entry in recording.standing(Opened) if entry.address not in settled}
        return tuple(
            Waiting(at, _WAITS_AS[one.why], at, call=one.call) for at, one in last.items() if one.why in _WAITS_AS
        )
    if recording.started.edition < 2 and len(ended.pending) == 1:  # That edition kept only the earliest deadline.
        return (attrs.evolve(ended.pending[0], due=ended.wake_at),)
    return ended.pending


def owner_of(address: str) -> str:
    """The address of the visit that made the effect at `address`."""
    parts = address.split("/")[:-1]
    while parts and parts[-1].startswith(_WITHIN_A_NODE):
        parts.pop()
    return "/".join(parts)


def attempt_of(address: str) -> int:
    return int(found[-1]) if (found := _ATTEMPT.findall(address)) else 1


def _name_in(address: str) -> str:
    last = next((part for part in reversed(address.split("/")) if not part.startswith(_OF_ITEMS)), "")
    if last.startswith(("until:", "join:")):
        return last.partition(":")[0]
    return unquote(last.rpartition(":")[2].partition("~")[0])


class _Reader:
    def __init__(self, started: Started) -> None:
        self.steps: dict[str, Step] = {}
        self.reducers = {"": started.reducers}  # of each state, by the address of the flow that has it
        self.undone: set[str] = set()  # visits that finished, and were taken back
        self.given_up: set[str] = set()  # visits that made effects in work that was taken back
        self.deadlines: set[str] = set()
        self.retried: dict[str, Raised] = {}  # by the address of the wait that followed
        self.fatal: list[Failure] = []  # what ended the run, each time that it failed
        self.has_errors = started.edition > 1  # An earlier edition has no entry for a node that raised.
        self.zero = started.time
        self.latest = self.now = 0.0  # the last start and the last end so far

    def step(self, address: str, kind: StepKind = "node", name: str = "") -> Step:
        if address not in self.steps:
            self.steps[address] = Step(address, name or _name_in(address), kind, self.latest, self.now, self.now)
        return self.steps[address]

    def call(self, entry: Outcome | Opened, void: bool = False) -> None:
        address = entry.address
        if entry.kind == Checkpoint.request_tag or (entry.kind == "Random" and "/backoff:" in address):
            return
        time = self._time_of(entry)
        start = self.now if time is None else max(0.0, time - self.zero)
        call = Call(entry, start, start + (entry.seconds if isinstance(entry, Outcome) else 0), void)
        owner = owner_of(address)
        kind: StepKind = "node"
        if "/backoff:/" in address:  # a flow's lies under its next attempt's first node, but is no part of that visit
            owner, kind = f"{owner}#backoff", "retry"
        elif owner.rpartition("/")[2].startswith("timeout:"):
            kind = "timeout"
        first = owner not in self.steps
        step = self.step(owner, kind, entry.node)
        if time is not None:
            step.rank = start if first else min(step.rank, start)
            self.latest = max(self.latest, start)
        step.start, step.end = start if first else min(step.start, start), max(call.end, start if first else step.end)
        step.calls.append(call)
        self.now = max(self.now, call.end)

    def _time_of(self, entry: Outcome | Opened) -> float | None:
        """A timer belongs where it ran out. For one that guards a question, that is where the recording has it."""
        if isinstance(entry, Opened) and entry.why == "deadline":
            return entry.time and entry.time - float(entry.request.get("seconds", 0))  # This is a sleep's end.
        if entry.kind != "Timeout" or entry.time is None:
            return entry.time
        return None if entry.address in self.deadlines else entry.time + float(entry.request["seconds"])

    def read(self, entry: Entry, position: int) -> None:
        match entry:
            case Visit(kind="input"):
                self.step(owner_of(entry.address))
                self.reducers[entry.address.rpartition("/")[0]] = entry.reducers or {}
            case Visit(kind="node" | "patch"):
                step = self.step(entry.address, "node" if entry.kind == "node" else "patch")
                step.name, step.visit, step.end, step.error = entry.node, entry, max(step.end, self.now), None
                home = [at for at in ("", *enclosing(entry.address)) if at in self.reducers][-1]
                step.reducers = self.reducers[home]
            case Decision(kind="route"):
                self.step(entry.address, "route").targets = tuple(entry.value)
            case Decision(kind="undo"):
                self.undone.update(entry.value["visits"])
                self.given_up.update(owner_of(at) for at in entry.value["effects"] if "/backoff:" not in at)
            case Raised() if "/backoff:" in entry.address and entry.address.endswith("/Sleep#0"):
                self.retried[entry.address] = entry
            case Raised():
                step = self.blamed(entry.address)
                step.raised, step.error, step.end = entry, entry.error, max(step.end, self.now)
            case Ended(status="failed", error=Failure() as error):
                self.fatal.append(error)
            case Resumed():
                idle = max(0.0, entry.time - self.zero - self.now)
                self.zero += idle
                step = self.step(f"resume:{position}", "resume", "resumed")
                step.idle, step.upgrade = idle, entry.upgrade

    def blamed(self, address: str) -> Step:
        """The step of an error's address, which may lie within a node."""
        address = owner_of(f"{address}/")
        kinds: dict[str, StepKind] = {"route": "route", "timeout": "timeout"}
        kind, is_special, _ = address.rpartition("/")[2].partition(":")
        return self.step(address, kinds.get(kind, "node") if is_special else "node")

    def reject(self, refusal: Refusal) -> None:
        """Add the call to the step that told the model of it, unless the tool did run and this was its own error."""
        step = self.steps.get(owner_of(refusal.address) if refusal.in_prompt else refusal.address)
        if step is None or any(refusal.came_from(call.entry) for call in step.calls if not call.rejected):
            return
        address = f"{step.address}/rejected#{sum(call.rejected for call in step.calls)}"
        request, error = {"name": refusal.tool, "arguments": refusal.arguments}, Failure(refusal.reason, refusal.kind)
        before = next((n for n, call in enumerate(step.calls) if call.entry.address == refusal.address), None)
        time = step.end if before is None else step.calls[before].start
        call = Call(Outcome(address, step.name, "CallTool", request, error=error), time, time, rejected=True)
        step.calls.insert(len(step.calls) if before is None else before, call)

    def conclude(self, recording: Recording) -> None:
        """Say what became of each step."""
        ended, is_over = recording.ended, recording.status in ENDED
        pending = {waiting.address: waiting for waiting in pending_of(recording)}
        error = ended.error if ended and ended.status == "failed" else None
        for step in self.steps.values():
            if step.error in self.fatal and step.error != error:
                step.error = None  # A resume has gone past it.
        if error and error.node:
            step = self.blamed(error.node)
            if not (step.visit and error.kind == "timeout"):  # A timeout names its first node, finished or not.
                step.error = error
        otherwise: Status = "cancelled" if is_over else "unfinished"
        inside: dict[str, Status] = {}
        for step in reversed(self.steps.values()):  # so that a subflow's nodes are judged before it is
            for call in step.calls:
                call.waits = pending.get(call.entry.address) if isinstance(call.entry, Opened) else None
                call.run_status, call.retried = recording.status, self.retried.get(call.entry.address)
            step.status = self._status(step) or inside.get(step.address, otherwise)
            step.calls.sort(key=lambda call: call.start)
            ended_the_run = error is not None and step.error == error
            if step.status == "waiting" or ended_the_run or (step.status == "failed" and not self.has_errors):
                inside.update(dict.fromkeys(enclosing(step.address), step.status))

    def _status(self, step: Step) -> Status | None:
        statuses = [call.status for call in step.calls if not call.void]
        if step.error or step.kind == "timeout":
            return "failed"
        if step.visit or step.kind != "node":
            return "undone" if step.visit and step.address in self.undone else "done"
        if "waiting" in statuses:
            return "waiting"
        if "unfinished" in statuses:
            return "unfinished"
        ends = [status for status in statuses if status != "cancelled"]
        if ends and ends[-1] == "failed" and not self.has_errors:
            return "failed"
        if "cancelled" in statuses:
            return "cancelled"
        return "failed" if step.address in self.given_up and not self.has_errors else None


def caught_in(story: Iterable[Step], fatal: Failure | None) -> Iterator[Step | Call]:
    """The failures that did not end the run, each where it began: at its effect if it had one, and else at its node."""
    for step in story:
        error = step.error
        if error and error != fatal and not error.effect and not error.node.startswith(f"{step.address}/"):
            yield step
        for call in step.calls:
            failed = call.status in ("failed", "rejected") or (call.entry.kind, call.status) == ("Timeout", "done")
            is_choice = call.rejected and call.error is not None and call.error.kind == "refused"
            if (
                (failed or call.retried)
                and not (call.void or is_choice)
                and not (fatal and fatal.effect == call.entry.address)
            ):
                yield call if step.kind == "node" else step
