"""The laws about reducers: that none drops a concurrent write, and that none is given what it already holds."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise, permutations
from random import Random
from typing import Any

from flowcore.core.machine import Decision, Visit
from flowcore.core.values import Slot, canonical, form_of, state_type
from flowcore.effects import Message
from flowcore.journal import Recording
from flowcore.testing.generation.tape import Tape
from flowcore.testing.generation.values import inventor
from flowcore.testing.laws.reruns import Again
from flowcore.testing.laws.trial import Broken, Trial, with_items
from flowcore.testing.simulation.story import shown

_PROBES = 12  # invented values that a reducer is tried on
_MOST_WRITES = 24  # of one field in one run, that are looked at
_MARK = "An earlier item."


def keeps_concurrent_writes(trial: Trial) -> None:
    """A reducer that picks by value may meet a tie, and a dict's keys may be alike by chance. Those get a remark."""
    for slot in state_type(type(trial.state)).slots.values():
        if slot.kind not in ("custom", "merge"):
            continue
        recording, old = trial.run.recording, getattr(trial.state, slot.name)
        for (first, a), (second, b) in pairwise(_writes(recording, slot)):
            if a == b or _is_upstream(recording, first, second) or not _depends_on_order(slot, old, a, b):
                continue
            who = f"{first.address!r} and {second.address!r}{trial.subject.source.line_of(second.node)}"
            if _keeps_one(trial, slot, old):
                verdict = (
                    f"{who} write {slot.key!r} side by side, and its reducer keeps only one of the two, by the order "
                    f"in which they are merged: {shown(slot.read(a))} or {shown(slot.read(b))} is lost. "
                    "Use a reducer that keeps both, such as append, or run them in turn. "
                    "If either value will do, pass skip=['lost_writes']."
                )
                raise trial.broken("lost_writes", verdict, None, first.address, second.address)
            trial.remarks["merge", slot.key] = f"What {slot.key!r} keeps of {who} can depend on which is merged last."


def appends_only_what_is_new(trial: Trial) -> None:
    """A node that writes `(*s.items, new)` to a field whose reducer appends doubles all that was there."""
    for slot in state_type(type(trial.state)).slots.values():
        if not (slot.reducer and slot.form.kind == "sequence" and _written_back(trial.run.recording, slot)):
            continue
        # Invented items are often alike. One that nothing could have invented tells chance from a copy.
        mark = Message("user", _MARK) if form_of(slot.form.args[0]).cls is Message else _MARK
        marked = partial(with_items, trial.state, slot, [mark, *getattr(trial.state, slot.name)])
        story = trial.attempt(Again(trial.outside, trial.run.recording, "same"), marked)
        if story and (visit := _written_back(story.run.recording, slot, _MARK)):
            verdict = (
                f"{trial.named(visit.node)} writes all of {slot.key!r} back to it, and its reducer appends, so "
                "every item is there twice. Write only the new items, or use Patch().replace(...)."
            )
            raise Broken("doubled_writes", verdict, {"The story": story}, marked=[visit.address])


def _writes(recording: Recording, slot: Slot) -> list[tuple[Visit, Any]]:
    """The data that went through a field's reducer and was not taken back. A subflow's fields are its own."""
    undone = {at for made in recording.standing(Decision) if made.kind == "undo" for at in made.value["visits"]}
    inner = tuple(f"{made.address.rpartition('/')[0]}/" for made in recording.standing(Visit) if made.kind == "input")
    visits = [
        visit
        for visit in recording.stored.visits
        if visit.address not in undone and not visit.address.startswith(inner)
    ]
    found = [
        (visit, write.value)
        for visit in visits
        for write in visit.writes
        if write.field == slot.key and not write.replace
    ]
    return found[:_MOST_WRITES]


def _written_back(recording: Recording, slot: Slot, mark: str = "") -> Visit | None:
    """A visit whose write began with all that the field held, and was added to it. With a `mark`, it held more too."""
    for visit, new in _writes(recording, slot):
        after = recording.stored.state_after(visit.address)[slot.key]
        old = after[: len(after) - len(new)]
        if len(old) > bool(mark) and after == old + new and new[: len(old)] == old and mark in canonical(old[0]):
            return visit
    return None


def _is_upstream(recording: Recording, first: Visit, second: Visit) -> bool:
    visits = {visit.address: visit for visit in recording.standing(Visit)}
    todo = list(second.after)
    while todo:
        if (address := todo.pop()) == first.address:
            return True
        todo += visits.pop(address).after if address in visits else ()
    return False


def _depends_on_order(slot: Slot, old: Any, a: Any, b: Any) -> bool:
    with suppress(Exception):  # The reducer may refuse an order that no run gives it.
        ends = (slot.fold(_copy(slot, old), [slot.read(x), slot.read(y)]) for x, y in ((a, b), (b, a)))
        return len({_contents(slot.write(end)) for end in ends}) == 2
    return False


def _keeps_one(trial: Trial, slot: Slot, old: Any) -> bool:
    """Whether the reducer always keeps the later of two writes, or always the earlier, whatever they are."""
    known = trial.subject.known.keeps_one
    if slot not in known:
        known[slot] = False
        with suppress(Exception):  # No value of the type can be invented, or the reducer refuses one.
            tape = Tape({}, Random(0), trial.tape.samples)
            values = (slot.admit(inventor(slot.type)(tape), 0) for _ in range(4 * _PROBES))
            data = list({canonical(slot.write(value)): slot.write(value) for value in values if value}.values())

            def merged(*writes: Any) -> Any:
                return slot.write(slot.fold(_copy(slot, old), list(map(slot.read, writes))))

            pairs = list(permutations(data[:_PROBES], 2))
            known[slot] = bool(pairs) and any(
                all(merged(*pair) == merged(pair[kept]) for pair in pairs) for kept in (0, 1)
            )
    return known[slot]


def _copy(slot: Slot, value: Any) -> Any:
    return slot.read(slot.write(value))


def _contents(data: Any) -> str:
    """What JSON data holds, in whatever order, and to whatever the order of a sum can change."""
    if isinstance(data, Mapping):
        return repr(sorted((key, _contents(part)) for key, part in data.items()))
    if isinstance(data, list | str):
        return repr(sorted(map(_contents, data) if isinstance(data, list) else data.strip()))
    return f"{data:.9g}" if isinstance(data, float) else repr(data)
