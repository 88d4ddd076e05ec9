"""An outside that may stay bad: a model that says the same for ever, a service that stays down, a small context."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import attrs

from flowcore.core import EffectError, Now, Request, Usage
from flowcore.core.machine import Job
from flowcore.core.values import MISSING
from flowcore.effects import Chat, Extract, Reply, Search
from flowcore.testing.generation.dice import Dice
from flowcore.testing.simulation.improviser import Improviser, Setting, own_key, place_of
from flowcore.testing.simulator import is_deadline

Mood: TypeAlias = Literal["usual", "stuck", "cramped"]

MOOD = "world"  # the key of the choice among the moods
MOODS: tuple[Mood, ...] = ("usual",) * 12 + ("stuck", "stuck", "cramped")
WINDOW = 8000  # characters, besides the system text, that a cramped model can read

_PATIENCE = 16  # how many times it is bad at one place, before it gives in
_MOST_WEIGHT = 300_000_000
_HEAVY = 600  # messages
_COSTLY = Usage(4000, 1000)
_SLOW, _CALLS_A_DEADLINE = 120, 40  # seconds that a call takes, and calls that a timeout lasts, in a relentless world


class Adversary(Improviser):
    """In a stuck run, each place in the flow goes on as it did on one of its first visits, if that was bad.

    A tool's good replies are never repeated, since a flow may rely on a list of pages or a queue to end.
    """

    patience: float = _PATIENCE

    def __init__(self, setting: Setting, dice: Dice) -> None:
        super().__init__(setting, dice)
        self.bad: defaultdict[tuple[str, Any], list[Job]] = defaultdict(list)  # by place
        self.gave_in: Job | None = None  # the first request that it could have been bad to, and was not
        self._visits: defaultdict[tuple[str, Any], list[str]] = defaultdict(list)

    @cached_property
    def mood(self) -> Mood:
        mood = self.dice.at(MOOD).flavour(MOODS)
        return "usual" if mood == "cramped" and not self.setting.faults else mood

    @property
    def was_hard(self) -> bool:
        """Whether it did something that can make a sound loop long."""
        return bool(self.bad or vars(self).get("_is_long"))

    @cached_property
    def _stuck_on(self) -> int:
        return self.dice.at("stuck on").flavour((0, 0, 1, 2))

    @cached_property
    def _is_long(self) -> bool:
        return self.dice.at("long").vary(2) == 1 if self.mood == "cramped" else super()._is_long

    def _improvise(self, job: Job, now: float) -> Any:
        if not job.kind.builtin and self.mood != "usual":
            place = place_of(job.address), own_key(job.request)
            self._visits[place].append(job.address)
            outcome = self._stuck(job, now, self._visits[place]) if self.mood == "stuck" else _overflow(job.request)
            if outcome is not MISSING:
                if len(self.bad[place]) < self.patience:
                    self.bad[place].append(job)
                    return outcome
                self.gave_in = self.gave_in or job
        return super()._improvise(job, now)

    def _stuck(self, job: Job, now: float, visits: Sequence[str]) -> Any:
        if len(visits) <= self._stuck_on + 1:
            return MISSING
        outcome = self._invent(job, now, self._dice_for(job, self.dice, visits[self._stuck_on]), may_fail=True)
        finds_nothing = isinstance(job.request, Search) and not outcome
        is_bad = isinstance(job.request, Chat | Extract) or isinstance(outcome, Exception) or finds_nothing
        return outcome if is_bad else MISSING


class Spent(BaseException):
    """A relentless run has taken all the time or memory that it may."""


class Relentless(Adversary):
    """It never gives in. Its calls are slow and costly, so that a budget of time or tokens runs out in a few rounds."""

    patience = float("inf")

    def __init__(self, setting: Setting, dice: Dice, calls: int) -> None:
        super().__init__(setting, dice)
        self.last = ""  # the address of the latest request
        self.is_heavy = False  # whether a conversation is so long that watching each call in the run takes minutes
        self._calls, self._weight = calls, 0
        self._outlasted: Counter[str] = Counter()

    def _improvise(self, job: Job, now: float) -> Any:
        self.last, request = job.address, job.request
        if isinstance(request, Chat | Extract):
            # Time goes by the number of messages, and memory by the text of those that are new.
            messages = request.messages
            self._weight += 50 * len(messages) + sum(len(message.text) for message in messages[-1:])
            self.is_heavy = len(messages) > _HEAVY
        if len(self.said) > self._calls or self._weight > _MOST_WEIGHT:
            raise Spent
        outcome = super()._improvise(job, now)
        if isinstance(request, Now) and isinstance(outcome, float):
            return outcome + _SLOW * len(self.said)
        return attrs.evolve(outcome, usage=_COSTLY) if isinstance(outcome, Reply) else outcome

    def next_to_end(self, calls: Sequence[Job], timer: Job | None) -> Job | None:
        if timer is not None and is_deadline(timer):
            self._outlasted[timer.address] += 1
            if self._outlasted[timer.address] > _CALLS_A_DEADLINE:
                return None
        return super().next_to_end(calls, timer)


def size_of(request: Chat | Extract[Any]) -> int:
    """The characters of a prompt, without its system text."""
    return sum(len(message.text) for message in request.messages if message.role != "system")


def _overflow(request: Request[Any]) -> Any:
    if isinstance(request, Chat | Extract) and size_of(request) > WINDOW:
        return EffectError("The prompt is longer than the model's context.", kind="too_long")
    return MISSING
