"""How two runs differ: in input, requests, replies, patches, last state and usage."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, groupby, islice
from typing import Any, Literal

import attrs

from flowcore.core import Checkpoint, Usage, without_attempts
from flowcore.core.history import content_of
from flowcore.core.machine import Opened, Outcome, Raised, Visit, standing
from flowcore.core.values import differences, show, untagged
from flowcore.journal.recording import Recording, RecordingLike, as_recording

_SHOWN_OF_A_FIELD = 5
_FIELD = re.compile(r"[^.\[]*")


@attrs.frozen
class Difference:
    """At `address`, the part `path` of `what` was `a` in the first run and `b` in the second."""

    what: Literal["input", "request", "reply", "patch", "error", "status", "state"]
    address: str
    path: str
    a: str
    b: str


@attrs.frozen
class Diff:
    """False if the runs did the same. `live` has the addresses at which the second called a handler."""

    differences: tuple[Difference, ...]
    usage: tuple[Usage, Usage]
    live: tuple[str, ...]
    reused: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.differences)

    def __iter__(self) -> Iterator[Difference]:
        return iter(self.differences)

    def __str__(self) -> str:
        """Every field that differs is named. Of a field that differs in many places, the first few are shown."""
        lines = []
        for (address, what, field), group in groupby(self.differences, _field_of):
            places = list(group)
            for found in places[:_SHOWN_OF_A_FIELD]:
                lines += [_where(address, what, found.path), f"  - {found.a}", f"  + {found.b}"]
            if (more := len(places) - _SHOWN_OF_A_FIELD) > 0:
                lines += [f"and {more:,} more in {_where(address, what, field)}"]
        a, b = (f"{usage.input_tokens} in, {usage.output_tokens} out" for usage in self.usage)
        count = len(self.differences)
        lines += [f"{count:,} difference{'s' * (count > 1)}" if count else "The runs did the same."]
        lines += [f"tokens: {a} -> {b}"]
        if self.reused:
            lines += [f"second run: {len(self.reused)} reused, {len(self.live)} live"]
        return "\n".join(lines)


def _field_of(found: Difference) -> tuple[str, str, str]:
    return found.address, found.what, _FIELD.findall(found.path)[0]


def _where(*parts: str) -> str:
    return show(" ".join(filter(None, parts)))[1:-1]


def diff(a: RecordingLike, b: RecordingLike) -> Diff:
    """Compare by address, in the order in which things happened. Of retried work, the last attempt counts.

    The waits between attempts are left out, since their jitter always differs.
    """
    a, b = as_recording(a), as_recording(b)
    live = tuple(made.address for made in b.stored.effects if made.source == "handler" and made.time is not None)
    reused = tuple(made.address for made in b.stored.effects if made.source == "fork")
    return Diff(tuple(differences_between(a, b)), (a.usage, b.usage), live, reused)


def differences_between(a: Recording, b: Recording, most: int | None = None) -> Iterator[Difference]:
    """With `most`, no more than that many in any one request, reply, patch or state."""
    yield from islice(_changes("input", "", a.started.input, b.started.input), most)
    with_errors = min(a.started.edition, b.started.edition) > 1  # Edition 1 did not record them.
    old, new = _by_address(a, with_errors), _by_address(b, with_errors)
    for key in {**old, **new}:
        address, was, now = key[0], old.get(key, {}), new.get(key, {})
        for what in {**was, **now}:
            if what in was and what in now:
                yield from islice(_changes(what, address, was[what], now[what]), most)
            elif what != "reply":
                lacking = "(nothing)" if was and now else "(not reached)"
                shown = [show(untagged(side[what])) if what in side else lacking for side in (was, now)]
                yield Difference(what, address, "", *shown)
    yield from _changes("status", "", a.status, b.status)
    yield from islice(_changes("state", "", a.stored.last_state, b.stored.last_state), most)


def _by_address(recording: Recording, with_errors: bool) -> dict[tuple[str, bool], Mapping[Any, Any]]:
    found: dict[tuple[str, bool], Mapping[Any, Any]] = {}
    for _, entry in standing(recording.entries):
        if not isinstance(entry, Opened | Outcome | Visit | Raised) or "/backoff:" in entry.address:
            continue
        if not isinstance(entry, Raised) and _is_work(entry):
            found[without_attempts(entry.address), isinstance(entry, Visit)] = _compared(entry)
        elif isinstance(entry, Raised) and with_errors and not entry.error.effect:  # An effect's failure is its reply.
            found[without_attempts(entry.address), True] = {"error": f"{entry.error.type}: {entry.error.message}"}
    return found


def _is_work(entry: Opened | Outcome | Visit) -> bool:
    return entry.kind == "node" if isinstance(entry, Visit) else entry.kind != Checkpoint.request_tag


def _compared(entry: Any) -> dict[str, Any]:
    if isinstance(entry, Opened):
        return {"request": entry.request, "reply": "(waiting)"}
    if isinstance(entry, Outcome):
        error = entry.error
        return {"request": entry.request, "reply": f"(failed: {error.message})" if error else entry.reply}
    content = content_of(entry)
    return {"patch": content["patch"] | {f"({key})": content[key] for key in ("goto", "sends") if content[key]}}


def _changes(what: Any, address: str, old: Any, new: Any) -> Iterator[Difference]:
    if next(differences(old, new), None):
        places = differences(untagged(old), untagged(new))
        if first := next(places, None):
            yield from (Difference(what, address, *place) for place in chain([first], places))
        else:
            same = show(untagged(old))
            yield Difference(what, address, "", same, f"{same}, but of another class or with other attributes")
