"""What holds for every sound flow. Each law takes one simulated run, tries it another way, and compares."""

import json
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from flowcore.core import (
    AskHuman,
    Breath,
    EffectError,
    FlowcoreError,
    LimitExceeded,
    Limits,
    Node,
    RunAgain,
    RunInfo,
    Timeout,
)
from flowcore.core.entries import Decision, Opened, Outcome
from flowcore.core.job import Job
from flowcore.core.values import canonical, differences
from flowcore.effects import Chat
from flowcore.journal import Recording
from flowcore.journal.forms import from_data, to_data
from flowcore.runtime import Run, replay
from flowcore.testing.laws.purity import Mutations, Sentry
from flowcore.testing.simulation.improviser import Improviser
from flowcore.testing.simulation.story import Story, plain, raised, shown
from flowcore.testing.simulation.world import RUN_ID
from flowcore.testing.simulator import LIMITS, Simulator, is_deadline

Order: TypeAlias = Literal["same", "reverse", "any"]

_CRASHES = 4  # tried for each run
_MOST_PAUSES = 12  # after these, questions are answered at once


class Broken(Exception):
    """A law does not hold. `stories` are by their titles."""

    def __init__(self, verdict: str, stories: dict[str, Story], cause: BaseException | None = None) -> None:
        super().__init__(verdict)
        self.verdict, self.stories, self.cause = verdict, stories, cause

    def tell(self) -> str:
        return "\n\n".join([plain(self.verdict), *(story.tell(title) for title, story in self.stories.items())])


class Trial:
    """One run, watched closely, and the laws that it must keep."""

    def __init__(
        self, flow: Node[Any, Any], state: Any, outside: Improviser, limits: Limits | None, sentry: Sentry
    ) -> None:
        self.flow, self.state, self.outside, self.limits = flow, state, outside, limits or LIMITS
        simulator = Simulator(outside).begin(flow, state, RUN_ID, limits)
        simulator.around = self._sentry = sentry
        self._mutations = Mutations(simulator.session.machine)
        self.story = Story(state, simulator, simulator.drive())
        self.run = self.story.run

    def judge(self) -> None:
        """Raises `Broken`."""
        self._is_pure()
        self._raises_only_effect_errors(self.story)
        self._answers_every_tool_call()
        self._replays(self.run, "A replay")
        self._takes_any_order()
        self._survives_pauses()
        self._survives_crashes()

    def _again(self, order: Order) -> "_Again":
        return _Again(self.outside, self.run.recording, order)

    def _broken(self, verdict: str, cause: BaseException | None = None) -> Broken:
        return Broken(verdict, {"The story": self.story}, cause)

    def _is_pure(self) -> None:
        if found := self._sentry.found or self._mutations.found:
            raise self._broken(f"The flow is not pure: {found}")

    def _raises_only_effect_errors(self, story: Story) -> None:
        error = story.run.error
        if error is None or isinstance(error, EffectError):
            return
        verdict = f"The flow raised {raised(error)}"
        if isinstance(error, LimitExceeded):
            verdict = (
                f"The flow does not end, whatever it is told. {str(error).partition(': the limit')[0]}. "
                "Give the loop an exit. If it has one, pass the replies= that lead there, or higher limits=."
            )
        raise Broken(verdict, {"The story": story}, error)

    def _answers_every_tool_call(self) -> None:
        for job in self.story.simulator.calls:
            if isinstance(job.request, Chat) and (fault := _unpaired(job.request)):
                raise self._broken(f"node {job.node!r} sent a conversation that providers refuse: {fault}")

    def _replays(self, run: Run[Any], what: str) -> None:
        stored = (from_data(json.loads(json.dumps(to_data(entry)))) for entry in run.recording.entries)
        try:
            replay(self.flow, Recording(stored, run.recording.state_class), raises=False)
        except FlowcoreError as error:
            raise self._broken(
                f"{what} differs from the run: does a node keep something from one call to the next? {error}", error
            ) from None

    def _takes_any_order(self) -> None:
        if not self.story.simulator.overlapped:
            return
        for order in ("reverse", "any"):
            simulator = Simulator(self._again(order)).begin(self.flow, self.state, RUN_ID, self.limits)
            other = Story(self.state, simulator, simulator.drive())
            self._raises_only_effect_errors(other)
            if difference := _difference(self.run, other.run):
                raise Broken(
                    f"The result depends on who finishes first, though the replies are the same.{difference}",
                    {"One order": self.story, "Another": other},
                )

    def _survives_pauses(self) -> None:
        if any(isinstance(job.request, AskHuman) for job in self.story.simulator.calls):
            simulator = Simulator(self._again("same"), pauses=True).begin(self.flow, self.state, RUN_ID, self.limits)
            self._ends_the_same(simulator, "Pausing at each question")

    def _survives_crashes(self) -> None:
        recording = self.run.recording
        sizes = sorted({1, *self.story.simulator.writes})
        stride = math.ceil(len(sizes) / _CRASHES)
        for size in sizes[self.outside.dice.vary(stride) :: stride]:
            left = Recording(recording.entries[:size], recording.state_class)
            what = f"A crash {_moment(left)}, and a resume,"
            simulator = Simulator(self._again("same")).resume(self.flow, left, {})
            resumed = self._ends_the_same(simulator, what)
            made = self._made(left)
            if repeated := [job for job in simulator.calls if job.address in made]:
                raise self._broken(f"{what} repeats {shown(repeated[0].request)} at {repeated[0].address!r}.")
        self._replays(resumed, f"{what} gives a recording whose replay")

    def _made(self, left: Recording) -> set[str]:
        """The effects that a resume may not make: those that ended, and unsafe ones that began and went well."""
        begun = {entry.address for entry in left.standing(Opened) if entry.why == "started"}
        went_well = {outcome.address for outcome in self.run.recording.effects if outcome.error is None}
        return {outcome.address for outcome in left.effects if not outcome.cancelled} | (begun & went_well)

    def _ends_the_same(self, simulator: Simulator, what: str) -> Run[Any]:
        """Drive a run to its end, answering what it pauses for as the first run was."""
        try:
            run, pauses = simulator.drive(), 0
            while run.status == "paused":
                simulator.pauses &= (pauses := pauses + 1) < _MOST_PAUSES
                run = simulator.resume(self.flow, run.recording, self._answers(simulator, run)).drive()
        except FlowcoreError as error:
            raise self._broken(f"{what} is refused. {error}", error) from None
        if not isinstance(run.error, EffectError | None):
            raise self._broken(f"{what} raises {raised(run.error)}", run.error)
        if difference := _difference(self.run, run):
            raise self._broken(f"{what} changes the result: does a node keep something outside the state?{difference}")
        return run

    def _answers(self, simulator: Simulator, run: Run[Any]) -> dict[str, Any]:
        """For the first thing that is pending. No answer can stand for a failure, so such a call is made again."""
        jobs = [simulator.session.machine.parked[pending.id] for pending in run.pending]
        job = min(jobs, key=self._again("same").place)
        outcome = self.outside.outcome(job, simulator.now)
        if not isinstance(outcome, Exception):
            return {job.waits_as.id: outcome}
        simulator.pauses = False
        return {} if job.waits_as.kind == "question" else {job.waits_as.id: RunAgain()}


class _Again:
    """The outside of an earlier run once more: the same replies, and the same deadlines missed."""

    def __init__(self, outside: Improviser, earlier: Recording, order: Order) -> None:
        self.outcome, self._outside, self._order = outside.outcome, outside, order
        self._places = {outcome.address: place for place, outcome in enumerate(earlier.effects)}
        self._missed = {
            outcome.address
            for outcome in earlier.effects
            if outcome.kind == Timeout.request_tag or (outcome.error and outcome.error.kind == "cancelled")
        }

    def place(self, job: Job) -> float:
        return self._places.get(job.address, math.inf)

    def next_to_end(self, calls: Sequence[Job], timer: Job | None) -> Job | None:
        if timer is not None and is_deadline(timer):
            if timer.address in self._missed and self.place(timer) <= min(map(self.place, calls)):
                return None
            timer = None
        if self._order == "any":
            return self._outside.next_to_end(calls, timer)
        first = (min if self._order == "same" else max)([*calls, timer] if timer else calls, key=self.place)
        return None if first is timer else first


def _difference(a: Run[Any], b: Run[Any]) -> str:
    """How two runs' results differ, unless timing had a say in them that it is meant to have."""
    if _timing(a.recording) != _timing(b.recording):
        return ""
    old, new = ({"status": run.status, **(run.recording.last_state if run.error is None else {})} for run in (a, b))
    return "".join(f"\n  {path}: {was} or {now}" for path, was, now in list(differences(old, new))[:5])


def _timing(recording: Recording) -> set[str]:
    """Who won each race, which timeouts ran out, what was cut short, and what a node was told of its deadline."""
    facts = {f"{made.address} {made.value}" for made in recording.standing(Decision) if made.kind == "winner"}
    for outcome in recording.standing(Outcome):
        if outcome.cancelled or outcome.kind in (Timeout.request_tag, RunInfo.request_tag):
            facts.add(canonical([outcome.address, outcome.error is None, outcome.reply]))
    return facts


def _moment(recording: Recording) -> str:
    for entry in reversed(recording.entries):
        if isinstance(entry, Opened):
            return f"during {entry.address!r}"
        if hasattr(entry, "node") and getattr(entry, "kind", "") != Breath.request_tag:
            return f"after {entry.address!r}"  # type: ignore[union-attr]
    return "at the start"


def _unpaired(request: Chat) -> str | None:
    """Each tool call must have one result, before the conversation goes on."""
    waiting: dict[str, str] = {}
    for message in request.messages:
        if message.role == "tool" and waiting.pop(message.tool_call_id, None) is None:
            return f"the tool message for {message.tool_call_id!r} answers no call that is waiting for a result."
        if message.role != "tool" and waiting:
            break
        waiting |= {call.id: call.name for call in message.tool_calls}
    for call_id, name in waiting.items():
        return f"the call {call_id!r} of {name} has no result. Answer every call with a tool message, a failed one too."
    return None
