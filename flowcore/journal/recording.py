"""A recording: all that one run did, readable without the code that did it."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import attrs

from flowcore.core import Checkpoint, FlowError, JournalError, Limits, did_you_mean, enclosing
from flowcore.core.machine import (
    Closed,
    Decision,
    Doubts,
    Ended,
    Entry,
    Outcome,
    Resumed,
    Send,
    Started,
    Upgrade,
    Visit,
    Write,
    standing,
)
from flowcore.core.values import untagged
from flowcore.display import Displayable
from flowcore.journal import files
from flowcore.journal.spending import RunUsage

E = TypeVar("E")


class Recording(Displayable):
    """`entries` has all that was stored, in order. The other views leave out what is void, and hold plain JSON."""

    def __init__(self, entries: Iterable[Entry], state_class: type | None = None) -> None:
        self.entries = tuple(entries)
        self.state_class = state_class  # It is known only in the process that made the run.
        self.is_live = False  # This says whether the run had an owner when it was read from a journal.
        self.waits_as: str | None = None  # This is "queued" or "sleeping" if it was waiting for a worker then.

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Recording":
        return cls(files.load(Path(path)))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the recording as JSON Lines."""
        files.save(self.entries, Path(path))

    @property
    def started(self) -> Started:
        assert isinstance(self.entries[0], Started)
        return self.entries[0]

    @property
    def ended(self) -> Ended | None:
        """How the run ended or paused, unless it is running or was interrupted."""
        last = next(entry for entry in reversed(self.entries) if not isinstance(entry, Closed))
        return last if isinstance(last, Ended) else None

    @property
    def run_id(self) -> str:
        return self.started.run_id

    @property
    def status(self) -> str:
        """A run's status, or if the recording stops short of one, "running", "queued", "sleeping" or "interrupted"."""
        if isinstance(self.entries[-1], Closed):
            return "cancelled"
        return self.ended.status if self.ended else "running" if self.is_live else self.waits_as or "interrupted"

    @property
    def limits(self) -> Limits:
        """Those that the run last had."""
        return next(entry for entry in reversed(self.entries) if isinstance(entry, Started | Resumed)).limits

    @property
    def upgrade(self) -> Upgrade | None:
        """The run's last upgrade, if it has had one."""
        return next((one.upgrade for one in reversed(self.entries) if isinstance(one, Resumed) and one.upgrade), None)

    @cached_property
    def stored(self) -> "Recording":
        """This recording, whose views keep the tags by which values are read back as their own types."""
        return _Stored(self.entries, self.state_class)

    @cached_property
    def effects(self) -> tuple[Outcome, ...]:
        """The effects that ended, in that order."""
        ended = (outcome for outcome in self.standing(Outcome) if outcome.kind != Checkpoint.request_tag)
        return tuple(map(self._shown, ended))

    @cached_property
    def visits(self) -> tuple[Visit, ...]:
        """The visits of nodes that finished, in that order."""
        return tuple(self._shown(visit) for visit in self._visits.values() if visit.kind == "node")

    @cached_property
    def in_doubt(self) -> tuple[str, ...]:
        """The addresses of the unsafe effects that started, and of which nobody knows whether they happened."""
        return Doubts(self.entries).addresses

    @cached_property
    def usage(self) -> RunUsage:
        return RunUsage.of(entry for entry in self.entries if isinstance(entry, Outcome))

    @property
    def last_state(self) -> dict[str, Any]:
        """The state as the run ended. For an interrupted one, the input with the writes of all that finished."""
        if self.ended:
            return self._shown(dict(self.ended.state))
        undone = {at for made in self.standing(Decision) if made.kind == "undo" for at in made.value["visits"]}
        subflows = {at.rpartition("/")[0] for at, visit in self._visits.items() if visit.kind == "input"}
        return self._fold([at for at in self._visits if at not in undone and subflows.isdisjoint(enclosing(at))])

    def state_after(self, address: str) -> dict[str, Any]:
        """The state as the visit at `address` left it. Inside a subflow, that is the subflow's own."""
        if address not in self._visits:
            raise JournalError(f"No node finished at {address!r}. {did_you_mean(address, self._visits)}")
        return self._fold([address])

    def standing(self, cls: type[E]) -> list[E]:
        """The entries of one class that no resume has made void."""
        return [entry for _, entry in standing(self.entries) if isinstance(entry, cls)]

    def __eq__(self, other: object) -> bool:
        return self.entries == other.entries if isinstance(other, Recording) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        counts = f"{len(self.stored.visits)} visits, {len(self.stored.effects)} effects"
        return f"<Recording of run {self.run_id}: {self.status}, {counts}>"

    @cached_property
    def _start(self) -> Started:
        return self.standing(Started)[0]

    @cached_property
    def _visits(self) -> dict[str, Visit]:
        return {visit.address: visit for visit in self.standing(Visit)}

    def _upstream_first(self, addresses: Sequence[str]) -> Iterable[Visit]:
        seen, todo = set(), [(address, False) for address in reversed(addresses)]
        while todo:
            address, ready = todo.pop()
            if ready:
                yield self._visits[address]
            elif address not in seen and address in self._visits:
                seen.add(address)
                visit = self._visits[address]
                todo.append((address, True))
                todo += [(earlier, False) for earlier in reversed(visit.after) if visit.kind != "input"]

    def _fold(self, addresses: Sequence[str]) -> dict[str, Any]:
        state, reducers, own = dict(self._start.input), self._start.reducers, set[str]()
        for visit in self._upstream_first(addresses):
            if visit.kind == "input":
                state, reducers = {}, visit.reducers or {}
            for write in visit.writes:
                field, old = write.field, state.get(write.field)
                kind = "overwrite" if write.replace or visit.kind == "input" else reducers.get(field)
                if kind == "append" and isinstance(old, list) and isinstance(write.value, list):
                    state[field] = old if field in own else list(old)
                    state[field] += write.value
                    own.add(field)
                else:
                    state[field] = _merged(old, write.value) if kind == "merge" else write.value
                    own.discard(field)
            state.update(visit.values or {})
        return self._shown(state)

    def _shown(self, part: E) -> E:
        """An entry or a state, without its tags."""
        return cast(E, _without_tags(part))


class _Stored(Recording):
    def _shown(self, part: E) -> E:
        return part


def _without_tags(part: Any) -> Any:
    plain = partial(untagged, attributes=False)
    match part:
        case Outcome():
            return attrs.evolve(part, request=plain(part.request), reply=plain(part.reply))
        case Write():
            return attrs.evolve(part, value=plain(part.value))
        case Visit():
            sends = tuple(Send(send.to, _without_tags(send.copies)) for send in part.sends)
            return attrs.evolve(part, writes=_without_tags(part.writes), values=plain(part.values), sends=sends)
        case tuple():
            return tuple(map(_without_tags, part))
    return plain(part)


RecordingLike: TypeAlias = Recording | str | PathLike[str]


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if old.keys() != {"$dict"} != new.keys():
        return old | new
    pairs = [pair for data in (old, new) for pair in (data["$dict"] if data.keys() == {"$dict"} else data.items())]
    return {"$dict": list({repr(key): [key, value] for key, value in pairs}.values())}


def as_recording(given: Any) -> Recording:
    if isinstance(given, str | PathLike):
        return Recording.load(given)
    recording = getattr(given, "recording", given)
    if not isinstance(recording, Recording):
        raise FlowError(f"Give a Recording, such as run.recording, or the path of one, not a {type(given).__name__}.")
    return recording
