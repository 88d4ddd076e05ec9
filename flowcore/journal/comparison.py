"""How two runs differ: in input, requests, replies, patches, last state and usage."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Literal

import attrs

from flowcore.core import Usage, without_attempts
from flowcore.core.history import content_of
from flowcore.core.machine import Opened, Outcome, Visit
from flowcore.core.values import differences, show, untagged
from flowcore.journal.recording import Recording, RecordingLike, as_recording

_SHOWN = 5


@attrs.frozen
class Difference:
    """At `address`, the part `path` of `what` was `a` in the first run and `b` in the second."""

    what: Literal["input", "request", "reply", "patch", "status", "state"]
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
        lines = []
        for found in self.differences:
            where = " ".join(part for part in (found.address, found.what, found.path) if part)
            lines += [show(where)[1:-1], f"  - {found.a}", f"  + {found.b}"]
        a, b = (f"{usage.input_tokens} in, {usage.output_tokens} out" for usage in self.usage)
        lines += [] if lines else ["The runs did the same."]
        lines += [f"tokens: {a} -> {b}"]
        if self.reused:
            lines += [f"second run: {len(self.reused)} reused, {len(self.live)} live"]
        return "\n".join(lines)


def diff(a: RecordingLike, b: RecordingLike) -> Diff:
    """Compare by address, in the order in which things happened. Of retried work, the last attempt counts.

    The waits between attempts are left out, since their jitter always differs.
    """
    a, b = as_recording(a), as_recording(b)
    found = list(_changes("input", "", a.started.input, b.started.input))
    old, new = _by_address(a), _by_address(b)
    for key in {**old, **new}:
        address, was, now = key[0], old.get(key), new.get(key)
        for what in was or now or ():
            if was and now:
                found += _changes(what, address, was[what], now[what])
            elif what != "reply":
                shown = [show(untagged(side[what])) if side else "(not reached)" for side in (was, now)]
                found.append(Difference(what, address, "", *shown))
    found += _changes("status", "", a.status, b.status)
    found += _changes("state", "", a.stored.last_state, b.stored.last_state)
    live = tuple(made.address for made in b.stored.effects if made.source == "handler" and made.time is not None)
    return Diff(
        tuple(found), (a.usage, b.usage), live, tuple(e.address for e in b.stored.effects if e.source == "fork")
    )


def _by_address(recording: Recording) -> dict[tuple[str, bool], Mapping[Any, Any]]:
    shown = {id(entry) for entry in (*recording.stored.effects, *recording.stored.visits, *recording.standing(Opened))}
    found: dict[tuple[str, bool], Mapping[Any, Any]] = {}
    for entry in recording.entries:
        if isinstance(entry, Opened | Outcome | Visit) and id(entry) in shown and "/backoff:" not in entry.address:
            found[without_attempts(entry.address), isinstance(entry, Visit)] = _compared(entry)
    return found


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
        places = list(islice(differences(untagged(old), untagged(new)), _SHOWN))
        same = show(untagged(old))
        for place in places or [("", same, f"{same}, but of another class or with other attributes")]:
            yield Difference(what, address, *place)
