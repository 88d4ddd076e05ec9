"""The Hypothesis strategies: `states` and `worlds`."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar
from weakref import WeakSet

import attrs
from hypothesis import note
from hypothesis import strategies as st

from flowcore.core import FlowError, did_you_mean
from flowcore.core.values import Slot, form_of, name_of, state_type
from flowcore.testing.generation.dice import Dice, Inventor
from flowcore.testing.generation.drawing import Drawn, thrown
from flowcore.testing.generation.scalars import Unfit
from flowcore.testing.generation.values import build, inventor, persistent
from flowcore.testing.simulation.improviser import Like, Replies, Setting
from flowcore.testing.simulation.story import Story
from flowcore.testing.simulation.world import World

S = TypeVar("S")

GUESSED: WeakSet[st.SearchStrategy[Any]] = WeakSet()
"""The strategies that invent fields which nobody named as inputs."""


def states(cls: type[S], /, **fields: Any) -> st.SearchStrategy[S]:
    """States to start a run from. Fields with no default are invented from their types, and the others keep theirs.

    `field=strategy` draws a field from that, `field=...` from its type, and any other value is used as it is.
    If no field is required or named, nothing tells inputs from results, so any of them may be invented.
    """
    if not isinstance(cls, type):
        raise FlowError(f"states takes the class of a state, not {cls!r}.")
    slots = state_type(cls).slots
    for key in fields.keys() - slots.keys():
        raise FlowError(f"states was given {key!r}, which {cls.__name__} does not have. {did_you_mean(key, slots)}")
    wanted = {key: ... for key, slot in slots.items() if slot.required} | fields
    if not wanted:
        return guessed_states(cls, slots)
    return _states(cls, {key: _field(cls, slots[key], given) for key, given in wanted.items()}, always=True)


def guessed_states(cls: type[S], keys: Iterable[str]) -> st.SearchStrategy[S]:
    """States in which each of these fields may be invented, or keep its default."""
    slots = state_type(cls).slots
    strategy = _states(cls, {key: make for key in keys if (make := _if_possible(cls, slots[key]))}, always=False)
    GUESSED.add(strategy)
    return strategy


def _states(cls: type[S], fields: Mapping[str, Inventor], always: bool) -> st.SearchStrategy[S]:
    def attempt(dice: Dice) -> Any:
        return build(form_of(cls), {key: make(dice) for key, make in fields.items() if always or dice.maybe(75)})

    invent = persistent(attempt, cls.__name__)

    def state(dice: Dice) -> Any:
        try:
            return invent(dice)
        except Unfit as error:
            raise _unfit(cls, "field", error) from None

    return thrown(state)


def _field(cls: type, slot: Slot, given: Any) -> Inventor:
    if isinstance(given, st.SearchStrategy):
        return lambda dice: dice.draw(given)
    if given is not ...:
        return lambda dice: given
    try:
        make = inventor(slot.type)
    except Unfit as error:
        raise _unfit(cls, slot.key, error.under(slot.name)) from None

    def invent(dice: Dice) -> Any:
        try:
            return make(dice)
        except Unfit as error:
            raise _unfit(cls, slot.key, error.under(slot.name)) from None

    return invent


def _if_possible(cls: type, slot: Slot) -> Inventor | None:
    try:
        return _field(cls, slot, ...)
    except FlowError:
        return None


def _unfit(cls: type, key: str, error: Unfit) -> FlowError:
    return FlowError(
        f"Nothing can be invented for {name_of(cls)}{error.path}: {error.problem}. "
        f"Give a strategy: states({name_of(cls)}, {key}=strategy)."
    )


def worlds(
    faults: bool = False,
    replies: Replies | None = None,
    like: Like | None = None,
    *,
    bad_calls: bool = False,
) -> st.SearchStrategy[World]:
    """Worlds that invent every reply from its request's types, pick who finishes first, and keep a virtual clock.

    With `faults`, calls also fail, end in doubt and outlast timeouts. With `bad_calls`, models get tool calls wrong.
    `replies` maps a class of request, a tool or an `Extract`'s schema to a strategy, a function of the request, a list
    to choose from, or one reply.
    `like` is a real run, a list of them or a journal, whose replies are used with small changes.
    """
    return _worlds(Setting.of(faults, bad_calls, replies, like))


@st.composite
def _worlds(draw: st.DrawFn, setting: Setting) -> World:
    return World(setting, Drawn(draw, first=1000), lambda story: note(_Untold(story)))


@attrs.frozen(repr=False)
class _Untold:
    """Hypothesis prints only the notes of the smallest failing example, so no other story is told or saved."""

    story: Story

    def __repr__(self) -> str:
        return self.story.tell()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
