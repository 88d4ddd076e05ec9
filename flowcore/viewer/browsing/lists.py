"""Runs as lines of a list, and the filters that choose them."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from flowcore.core import JournalError
from flowcore.journal import RunSummary
from flowcore.viewer import wording

FILTERS = ("status", "flow", "thread", "meta", "since", "until", "forked_from")
_MOST_ANCESTORS = 10


def filters_of(query: Mapping[str, str]) -> dict[str, Any]:
    """The keywords of `Journal.runs` for what the form of filters holds. Both of its days are included."""
    filters: dict[str, Any] = {name: query[name] for name in FILTERS if query.get(name)}
    if "meta" in filters:
        filters["meta"] = _meta(filters["meta"])
    if "since" in filters:
        filters["since"] = _day(filters["since"], 0)
    if "until" in filters:
        filters["before"] = _day(filters.pop("until"), 1)
    return filters


def _meta(pair: str) -> dict[str, Any]:
    key, equals, value = pair.partition("=")
    if equals and (name := key.removesuffix(":")):
        with suppress(ValueError, RecursionError):
            return {name: value if name == key else json.loads(value)}
    raise JournalError(f"Meta takes KEY=TEXT, as in user=ada, or KEY:=JSON, as in user:=42, not {pair[:100]!r}.")


def _day(text: str, later: int) -> date:
    with suppress(ValueError):
        if 1970 < (day := date.fromisoformat(text)).year < 9999:
            return day + timedelta(later)
    raise JournalError(f"A day is written as 2026-03-01, and is after 1970. {text[:100]!r} is not one.")


def line_of(run: RunSummary) -> dict[str, Any]:
    named = run.meta.get("flow")
    return {
        "id": run.id,
        "status": run.status,
        "flow": named if run.flow == "flow" and isinstance(named, str) else run.flow,
        "thread": run.thread,
        "time": run.started,
        "seconds": None if run.ended is None else max(0.0, run.ended - run.started),
        "tokens": [run.usage.input_tokens, run.usage.output_tokens],
        "cost": run.cost,
        "forkedFrom": run.forked_from,
        "wakeAt": run.wake_at if run.status in ("sleeping", "queued") else None,
        "note": run.note,
        "says": _says(run),
    }


def _says(run: RunSummary) -> str:
    """Why a run is not simply done."""
    if run.note:
        return run.note[: wording.LONGEST]
    if run.error and run.status == "failed":
        return wording.raised(run.error)
    if run.pending:
        first, more = run.pending[0], len(run.pending) - 1
        asked = first.request["fields"].get("question") if first.kind == "question" else None
        said = asked or f"{first.request['kind']} {'is in doubt' if first.kind == 'in_doubt' else 'is held back'}"
        return str(said)[: wording.LONGEST] + f" (and {more:,} more)" * bool(more)
    return f"{wording.counted(len(run.in_doubt), 'effect')} in doubt" if run.in_doubt else ""


def with_forks_beside(runs: Sequence[RunSummary], find: Callable[[str], RunSummary | None]) -> Iterator[dict[str, Any]]:
    """The lines of `runs`, which are newest first. A run and its forks stand together, where the newest of them would.

    `find` gives an original that is not among `runs`, if it is to be shown all the same.
    """
    known = {run.id: run for run in runs}
    families: dict[str, dict[str, RunSummary]] = {}
    for run in runs:
        family = {run.id: run}
        for _ in range(_MOST_ANCESTORS):
            if run.forked_from is None or (original := known.get(run.forked_from) or find(run.forked_from)) is None:
                break
            known[original.id] = family[original.id] = run = original
        families.setdefault(run.id, {}).update(family)
    for first, family in families.items():
        yield line_of(family.pop(first))
        for fork in sorted(family.values(), key=lambda fork: fork.started):
            yield line_of(fork) | {"isBeside": True, "isOfFirst": fork.forked_from == first}
