"""The outside of a simulated run, made up as the run goes: its replies, its faults, and who finishes first."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

import attrs
from hypothesis.strategies import SearchStrategy

from flowcore.core import NEED_NO_HANDLER, AskHuman, CodecError, EffectError, FlowError, Now, Random, Request
from flowcore.core.machine import Job, Outcome
from flowcore.core.values import MISSING, admit, form_of, name_of
from flowcore.effects import CallTool, Chat, Extract, Reply, Search, Tool
from flowcore.journal import Journal, Recording
from flowcore.journal.recording import RecordingLike, as_recording
from flowcore.testing.generation.dice import Dice, Restless
from flowcore.testing.generation.likeness import changed, recorded_reply
from flowcore.testing.generation.replies import fault_of, lengthened, reply_to, spoiled
from flowcore.testing.generation.scalars import Unfit
from flowcore.testing.simulator import is_deadline

Replies: TypeAlias = Mapping[Any, Any]
"""From a class of request, a tool or a schema, to a strategy, a function of the request, a list, or one reply."""

Like: TypeAlias = RecordingLike | Journal | Sequence[RecordingLike]
"""One real run, several, or all that a journal has."""

_SCHEMAS = ("record", "typeddict", "model")
LIKE = "like"  # the key of the choice among the real runs
_PATIENCE = 4  # the replies at one place in a flow that are chosen one by one, and so shrink
_STUCK_FOR = 12  # how many more times a model that is stuck says the same
_MOST_CHOSEN = 40  # in a whole run
_FAULT_RATES = (10, 1, 40)  # in percent; each run has one of them
_SLOW_RATE = _CHANGE_RATE = 25
_ONE_LONG_IN = 12  # runs; in that one, the results are all long
_CHANCES = (0.5, 0.0, 0.999999, 0.25, 0.75, 0.1, 0.9, 0.01)


@attrs.frozen(eq=False)
class Setting:
    """What the user has said about the outside."""

    faults: bool
    bad_calls: bool
    replies: Mapping[type | str, Any]
    like: tuple[Mapping[str, tuple[int, Outcome]], ...]  # for each real run, its outcomes and their order

    @classmethod
    def of(cls, faults: bool, bad_calls: bool, replies: Replies | None, like: Like | None) -> "Setting":
        if not isinstance(replies, Mapping | None):
            raise FlowError(f"replies is a dict, such as {{Chat: strategy}}, not a {type(replies).__name__}.")
        return cls(
            faults,
            bad_calls,
            {_checked_key(kind, source): source for kind, source in (replies or {}).items()},
            tuple(
                {outcome.address: (place, outcome) for place, outcome in enumerate(recording.stored.effects)}
                for recording in recordings_in(like)
            ),
        )

    def source_for(self, request: Request[Any]) -> Any:
        keys = (own_key(request), *type(request).__mro__)
        return next((self.replies[key] for key in keys if key in self.replies), MISSING)


def recordings_in(like: Like | None) -> list[Recording]:
    if like is None:
        return []
    if isinstance(like, Journal):
        like = [like.recording(run.id) for run in like.runs()]
    if isinstance(like, list | tuple) and not like:
        raise FlowError("like has no run in it. Give a recording, a list of them, or a journal that has runs.")
    return list(map(as_recording, like if isinstance(like, list | tuple) else [like]))


def own_key(request: Request[Any]) -> Any:
    """The narrowest key of `replies` that `request` comes under."""
    if isinstance(request, CallTool):
        return request.name
    return form_of(request.schema).cls if isinstance(request, Extract) else type(request)


def _checked_key(kind: Any, source: Any) -> type | str:
    key = kind.name if isinstance(kind, Tool) else getattr(kind, "__origin__", kind)
    is_class = isinstance(key, type) and (issubclass(key, Request) or form_of(key).kind in _SCHEMAS)
    if not (is_class or isinstance(kind, Tool)):
        raise FlowError(f"The keys of replies are classes of request, tools, or an Extract's schemas, not {kind!r}.")
    name = getattr(key, "__name__", key)
    if key in NEED_NO_HANDLER - {AskHuman, Now, Random}:
        raise FlowError(f"The run answers {name} itself. Leave it out of replies.")
    if isinstance(source, list) and not source:
        raise FlowError(f"replies has nothing to choose from for {name}. For an empty reply, write [[]] or ().")
    if iscoroutinefunction(source):
        raise FlowError(f"A simulation awaits nothing. Give replies a plain function for {name}.")
    return key


class Improviser:
    """For one run. Asked the same at the same address, it says the same, so the run can be tried again another way."""

    def __init__(self, setting: Setting, dice: Dice) -> None:
        self.setting, self.dice = setting, dice
        self.said: dict[str, tuple[Request[Any], Any]] = {}
        self.unusual: list[str] = []  # the addresses whose outcomes are not the plainest
        self._times: Counter[str] = Counter()
        self._restless: dict[str, Dice] = {}
        self._mood: int | None = None

    @property
    def ran_on(self) -> bool:
        """Whether the run went on for so long that its dice were put aside."""
        return self._mood is not None

    @cached_property
    def _fault_rate(self) -> int:
        return self.dice.at("faults").flavour(_FAULT_RATES)

    @cached_property
    def _is_long(self) -> bool:
        return self.dice.at("long").vary(_ONE_LONG_IN) == _ONE_LONG_IN - 1

    @cached_property
    def _is_careful(self) -> bool:
        """Without such runs, hardly any would get past several parsers in a row."""
        return self.dice.at("careful").vary(3) == 2

    @cached_property
    def _real(self) -> Mapping[str, tuple[int, Outcome]]:
        """The outcomes of the real run that this one is like."""
        return self.dice.at(LIKE).flavour(self.setting.like or ({},))

    def outcome(self, job: Job, now: float) -> Any:
        said = self.said.get(job.address)
        if said is None or said[0] != job.request:
            said = job.request, self._improvise(job, now)
            self.said.setdefault(job.address, said)
        return said[1]

    def _improvise(self, job: Job, now: float) -> Any:
        source = self._dice_at(place_of(job.address))
        dice = self._dice_for(job, source, job.address)
        turns = dice.turns
        outcome = self._invent(job, now, dice, may_fail=source is self.dice)
        # The reply is invented all the same, so that a run which shrinks to short results keeps its other choices.
        if source is self.dice and self._may_lengthen(job.request, outcome) and self._is_long:
            outcome = lengthened(job.request, outcome, dice.hints)
        if dice.turns > turns:
            self.unusual.append(job.address)
        return outcome

    def _dice_for(self, job: Job, source: Dice, key: str) -> Dice:
        dice = source.at(key)
        dice.is_careful = source is self.dice and isinstance(job.request, Chat) and self._is_careful
        return dice

    def _may_lengthen(self, request: Request[Any], outcome: Any) -> bool:
        is_text = isinstance(request, CallTool) and request.reply_type() is str
        has_length = (is_text or isinstance(request, Search)) and not isinstance(outcome, Exception)
        return has_length and self.setting.source_for(request) is MISSING

    def next_to_end(self, calls: Sequence[Job], timer: Job | None) -> Job | None:
        dice = self._dice_at("", _MOST_CHOSEN)
        if timer is None or is_deadline(timer):
            slow = timer is not None and self.setting.faults and dice is self.dice and dice.maybe(_SLOW_RATE)
            return None if slow else self._first(calls, dice)
        first = self._first([*calls, timer], dice)
        return None if first is timer else first

    def _first(self, jobs: Sequence[Job], dice: Dice) -> Job:
        if like := self._real:
            jobs = sorted(jobs, key=lambda job: like.get(job.address, (len(like),))[0])
            if len(jobs) == 1 or not dice.maybe(_CHANGE_RATE):
                return jobs[0]
        return dice.among(jobs)

    def _dice_at(self, place: str, patience: int = _PATIENCE) -> Dice:
        """The plainest choice, made for ever, would keep many a sound loop going. So in the end, anything may come."""
        times = self._times[place] = self._times[place] + 1
        if times <= patience and len(self.said) < _MOST_CHOSEN:
            return self.dice
        if self._mood is None:
            self._mood = self.dice.at("mood").vary(64)
        if self._mood % 4 == 3 and times <= patience + _STUCK_FOR and len(self.said) < _MOST_CHOSEN:
            return Restless(self.dice, self._mood)
        if place not in self._restless:
            self._restless[place] = Restless(self.dice, self._mood + 64 * len(self._restless))
        return self._restless[place]

    def _invent(self, job: Job, now: float, dice: Dice, may_fail: bool) -> Any:
        request, setting = job.request, self.setting
        if setting.faults and may_fail and not job.kind.builtin and dice.maybe(self._fault_rate):
            return fault_of(request, dice)
        if setting.replies and (source := setting.source_for(request)) is not MISSING:
            return _given(job, source, dice)
        try:
            if job.address in self._real and (like := self._like(job, dice)) is not MISSING:
                return like
            if job.kind.builtin and not isinstance(request, AskHuman):
                return now if isinstance(request, Now) else _chance(job.address, dice)
            reply = reply_to(request, job.address, dice)
        except Unfit as error:
            key = getattr(own := own_key(request), "__name__", own)
            raise FlowError(
                f"Nothing can be invented for {name_of(request.reply_type())}{error.path}, in the reply to "
                f"{job.kind.tag} in node {job.node!r}: {error.problem}. Give a strategy, or a function of the request: "
                f"replies={{{key}: strategy}}."
            ) from None
        if setting.bad_calls and isinstance(reply, Reply) and reply.tool_calls and dice.maybe(25):
            return spoiled(reply, dice)
        return reply

    def _like(self, job: Job, dice: Dice) -> Any:
        _, outcome = self._real[job.address]
        if outcome.error and not outcome.cancelled and outcome.kind == job.kind.tag:
            return MISSING if dice.maybe(_CHANGE_RATE) else outcome.error.error()
        reply = recorded_reply(job, outcome)
        if reply is MISSING or isinstance(job.request, Now) or not dice.maybe(_CHANGE_RATE):
            return reply
        return MISSING if isinstance(job.request, Random) else changed(job.request, reply, job.address, dice)


def _given(job: Job, source: Any, dice: Dice) -> Any:
    """What the user's `replies` say. An `EffectError` is a fault; a reply of the wrong type is the test's mistake."""
    request, draw = job.request, dice.draw
    if isinstance(source, list):
        source = dice.among(source)
    elif callable(source) and not isinstance(source, type):
        try:
            source, draw = source(request), dice.draw_once
        except EffectError as error:
            return error
    value = draw(source) if isinstance(source, SearchStrategy) else source
    if isinstance(value, type) and issubclass(value, Exception):
        value = value("A simulated fault.")
    if isinstance(value, Exception):
        return value
    try:
        return admit(job.replies.type, request.as_reply(value))
    except CodecError as error:
        raise FlowError(
            f"replies gave {job.kind.tag} in node {job.node!r} a reply that does not fit: {error}."
        ) from None


def _chance(address: str, dice: Dice) -> float:
    """A retry's jitter is worth no choice."""
    if "/backoff:" in address:
        return 0.5
    return dice.flavour(_CHANCES) if dice.vary(2) == 0 else dice.vary(1 << 16) / (1 << 16)


@lru_cache(4096)
def place_of(address: str) -> str:
    """An address with its counts left out: the same in every round, item and attempt."""
    return re.sub(r"(?<=[:#])[\d.]+|(?<==)[^/]*", "", address)
