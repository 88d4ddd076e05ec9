"""A recording as a story: steps in the order in which they began, each with its effects and what became of it.

A recording has no entry for a node that did not finish, and no time for one that made no request. Both are worked
out here, once, for the text and for the page.
"""

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias
from urllib.parse import unquote

import attrs

from flowcore.core import Checkpoint, enclosing
from flowcore.core.machine import Decision, Entry, Failure, Opened, Outcome, Resumed, Started, Visit, standing
from flowcore.journal import Recording

StepKind: TypeAlias = Literal["node", "route", "retry", "timeout", "patch", "resume"]
Status: TypeAlias = Literal["done", "failed", "cancelled", "undone", "waiting", "unfinished"]

_WITHIN_A_NODE = ("arm:", "attempt:", "backoff:", "call:")
_ATTEMPT = re.compile(r"(?:^|/)attempt:(\d+)")


@attrs.define
class Call:
    """An effect. One that `waits` has the id and the kind of the answer that it needs.

    Times, here and in a step, are seconds since the run began, less the time that it spent paused.
    """

    entry: Outcome | Opened
    start: float
    end: float
    void: bool = False  # a resume has made it again
    waits: tuple[str, str] | None = None

    @property
    def error(self) -> Failure | None:
        return self.entry.error if isinstance(self.entry, Outcome) else None

    @property
    def status(self) -> Status:
        if isinstance(self.entry, Opened):
            return "waiting" if self.waits or self.entry.why != "started" else "unfinished"
        if self.error is None:
            return "done"
        return "cancelled" if self.error.kind == "cancelled" else "failed"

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
    targets: tuple[str, ...] = ()  # of a route
    idle: float = 0.0  # how long a resume was in coming


def story_of(recording: Recording) -> list[Step]:
    reader = _Reader(recording.started)
    stands = dict(standing(recording.entries))
    settled = {entry.address for entry in stands.values() if isinstance(entry, Outcome)}
    opened = {entry.address: entry for entry in stands.values() if isinstance(entry, Opened)}
    for position, entry in enumerate(recording.entries):
        if isinstance(entry, Outcome):
            reader.call(entry, void=position not in stands)
        elif isinstance(entry, Opened):
            if entry.why == "deadline":
                reader.deadlines.add(entry.address)
            elif entry.address not in settled and opened.get(entry.address) is entry:
                reader.call(entry)
        elif position in stands:
            reader.read(entry, position)
    reader.conclude(recording)
    return sorted(reader.steps.values(), key=lambda step: step.rank)


def owner_of(address: str) -> str:
    """The address of the visit that made the effect at `address`."""
    parts = address.split("/")[:-1]
    while parts and parts[-1].startswith(_WITHIN_A_NODE):
        parts.pop()
    return "/".join(parts)


def attempt_of(address: str) -> int:
    return int(found[-1]) if (found := _ATTEMPT.findall(address)) else 1


def _name_in(address: str) -> str:
    last = next((part for part in reversed(address.split("/")) if not part.startswith(("item:", "item="))), "")
    return unquote(last.rpartition(":")[2].partition("~")[0])


class _Reader:
    def __init__(self, started: Started) -> None:
        self.steps: dict[str, Step] = {}
        self.reducers = {"": started.reducers}  # of each state, by the address of the flow that has it
        self.undone: set[str] = set()  # visits that finished, and were taken back
        self.given_up: set[str] = set()  # visits that made effects in work that was taken back
        self.deadlines: set[str] = set()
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
                step.name, step.visit, step.end = entry.node, entry, max(step.end, self.now)
                home = [at for at in ("", *enclosing(entry.address)) if at in self.reducers][-1]
                step.reducers = self.reducers[home]
            case Decision(kind="route"):
                self.step(entry.address, "route").targets = tuple(entry.value)
            case Decision(kind="undo"):
                self.undone.update(entry.value["visits"])
                self.given_up.update(owner_of(at) for at in entry.value["effects"] if "/backoff:" not in at)
            case Resumed():
                idle = max(0.0, entry.time - self.zero - self.now)
                self.zero += idle
                self.step(f"resume:{position}", "resume", "resumed").idle = idle

    def conclude(self, recording: Recording) -> None:
        """Say what became of each step."""
        ended = recording.ended
        pending = {waiting.address: (waiting.id, waiting.kind) for waiting in ended.pending} if ended else {}
        if ended and ended.error and ended.error.node and ended.status == "failed":
            routing = ended.error.node.rpartition("/")[2].startswith("route:")
            self.step(ended.error.node, "route" if routing else "node").error = ended.error
        otherwise: Status = "cancelled" if ended and ended.status != "paused" else "unfinished"
        inside: dict[str, Status] = {}
        for step in reversed(self.steps.values()):  # so that a subflow's nodes are judged before it is
            for call in step.calls:
                call.waits = pending.get(call.entry.address) if isinstance(call.entry, Opened) else None
            step.status = self._status(step) or inside.get(step.address, otherwise)
            step.calls.sort(key=lambda call: call.start)
            if step.status in ("failed", "waiting"):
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
        if ends and ends[-1] == "failed":
            return "failed"
        if "cancelled" in statuses:
            return "cancelled"
        return "failed" if step.address in self.given_up else None
