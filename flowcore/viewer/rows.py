"""A run as the page's script gets it: a row for its input, each step, each effect, and its result."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from flowcore.core import Usage, enclosing, without_attempts
from flowcore.core.machine import Failure, Opened, Outcome, Raised, Visit, Write
from flowcore.core.values import untagged
from flowcore.journal import Recording
from flowcore.journal.comparison import differences_between
from flowcore.viewer import wording
from flowcore.viewer.forking import at_option
from flowcore.viewer.pool import Pool
from flowcore.viewer.story import Call, Step, attempt_of, caught_in, pending_of
from flowcore.viewer.trail import place_of

Row: TypeAlias = dict[str, Any]

_SUMMARY = 90
_FAMILIES = {"Chat": "model", "Extract": "model", "CallTool": "tool", "CallAgent": "tool", "AskHuman": "person"}
_FAMILIES |= dict.fromkeys(("Search", "Embed", "Rerank", "Neighbours"), "search")


def rows_of(recording: Recording, story: Sequence[Step], pool: Pool) -> list[Row]:
    """Fields that are empty are left out. `state`, `request`, `reply` and the like are numbers in the pool."""
    started, ended = recording.started, recording.ended
    rows: list[Row] = [{"type": "input", "title": "input", "address": ":input", "state": pool.add(started.input)}]
    rows[0] |= {"meta": pool.add(started.meta) if started.meta else None, "status": "done"}
    nodes = {step.address for step in story if step.kind == "node"}
    fatal = ended.error if ended else None
    caught = set(map(id, caught_in(story, fatal)))
    raised = {step.error: step.raised for step in reversed(story) if step.raised and step.error}
    for step in story:
        depth, parent = sum(outer in nodes for outer in enclosing(step.address)), len(rows)
        rows.append(_step(step, pool) | {"depth": depth or None, "caught": id(step) in caught or None})
        if origin := step.raised or (step.error and raised.get(step.error)):  # a timeout is blamed on its first node
            rows[parent] |= _raised(origin, step, pool)
        if step.kind == "node":
            last = {without_attempts(call.entry.address): call for call in step.calls}
            for call in step.calls:
                is_last = last[without_attempts(call.entry.address)] is call
                flags = {"caught": id(call) in caught or None, "superseded": not is_last or None}
                rows.append(_call(call, pool) | {"depth": depth + 1, "parent": parent} | flags)
            if step.calls:  # the node's own address does the same as its first effect's, and takes a patch too
                rows[parent + 1]["at"] = rows[parent]["at"]
    end = max((step.end for step in story), default=0.0)
    result: Row = {"type": "result", "title": "result", "address": ":result", "status": recording.status}
    result |= {"summary": recording.status, "state": pool.add(recording.stored.last_state), "start": end, "end": end}
    result |= {"trace": list(raised[fatal].trace) if fatal in raised else None}
    result |= {"error": _error(fatal, pool), "models": list(_models(recording))}
    return [{key: value for key, value in row.items() if value not in (None, "", [])} for row in (*rows, result)]


def visits_of(recording: Recording, pool: Pool) -> dict[str, Any]:
    """What assets/state.js needs to work out the state after any visit, when it is asked for."""

    def folded(visit: Visit) -> dict[str, Any]:
        writes = [[write.field, pool.add(write.value), write.replace] for write in visit.writes]
        found = {"after": visit.after, "writes": writes, "values": visit.values and pool.add(visit.values)}
        return found | ({"reducers": visit.reducers or {}} if visit.kind == "input" else {})

    visits = [[visit.address, folded(visit)] for visit in recording.standing(Visit)]
    return {"reducers": dict(recording.started.reducers), "visits": visits}


def _step(step: Step, pool: Pool) -> Row:
    visit, node = step.visit, step.kind == "node"
    usage = sum((call.entry.usage for call in step.calls if isinstance(call.entry, Outcome)), Usage())
    own_error = wording.raised(step.error) if step.error and not step.error.effect else ""
    said = [_whereabouts(step.address), own_error] if node else [wording.happening(step), own_error]
    row: Row = {
        "type": step.kind,
        "title": step.name if node else step.kind,
        "summary": wording.cut(", ".join(filter(None, said)), _SUMMARY if node else wording.LONGEST),
        "address": step.address,
        "place": wording.visible(place_of(step.address)),
        "status": step.status,
        "start": round(step.start, 6),
        "end": round(step.end, 6),
        "tokens": _tokens(usage),
        "error": _error(step.error, pool),
        "at": at_option(step.address) if node and not step.is_between_nodes else None,
    }
    if visit:
        row["patch"] = [[w.field, "+=" if wording.adds(step, w) else "=", pool.add(w.value)] for w in visit.writes]
        row["patch"] += [[target, "goto", None] for target in visit.goto]
        row["patch"] += [[send.to, "send", pool.add(list(map(_private, send.copies)))] for send in visit.sends]
        row["finished"] = True
    return row


def _raised(raised: Raised, step: Step, pool: Pool) -> Row:
    received = {"after": raised.after, "values": raised.values and pool.add(raised.values)}
    if step.error:
        return {"received": received, "trace": list(raised.trace)}
    return {"earlierError": _error(raised.error, pool), "trace": list(raised.trace)}


def asks_of(recording: Recording, pool: Pool, **shared: Any) -> list[Row]:
    """What assets/answering.js needs of each thing that waits for a person. All of them have the `shared` fields."""
    opened, asks = {entry.address: entry for entry in recording.standing(Opened)}, []
    for waiting in pending_of(recording):
        if entry := opened.get(waiting.address):
            call = Call(entry, 0, 0, waits=waiting)
            ask: Row = {"run": recording.run_id, "id": waiting.id, "kind": waiting.kind, "address": waiting.address}
            ask |= {"due": waiting.due, "effect": entry.kind, "request": pool.add(entry.request)}
            ask |= {"title": wording.title(call), "summary": wording.answered(call)}
            if waiting.call:  # It is text, since the script could not write a long integer back.
                ask["arguments"] = json.dumps(untagged(waiting.call["arguments"]), indent=2, ensure_ascii=False)
            asks.append(ask | shared)
    return asks


def _private(writes: Sequence[Write]) -> dict[str, Any]:
    return {write.field: write.value for write in writes}


def _call(call: Call, pool: Pool) -> Row:
    entry = call.entry
    by_request = call.status == "done" and _FAMILIES.get(entry.kind) != "model"  # a prompt starts like the last one
    summary = wording.asked(call) if by_request else wording.answered(call)
    row: Row = {
        "type": "retry" if call.retry else "refusal" if call.rejected else "effect",
        "kind": entry.kind,
        "family": _FAMILIES.get(entry.kind),
        "title": wording.title(call),
        "summary": wording.cut(summary, _SUMMARY),
        "address": entry.address,
        "status": call.status,
        "start": round(call.start, 6),
        "end": round(call.end, 6),
        "request": pool.add(entry.request),
        "error": _error(call.error, pool),
        "source": wording.provenance(call),
        "at": None if not call.is_effect or entry.kind in ("Emit", "Timeout") else at_option(entry.address),
    }
    if call.retried:
        row |= {"error": _error(call.retried.error, pool), "trace": list(call.retried.trace)}
    if isinstance(entry, Outcome):
        row["cost"] = entry.cost or None
        row |= {"tokens": _tokens(entry.usage), "model": entry.model, "unsafe": not entry.safe or None}
        row["reply"] = None if entry.reply is None else pool.add(entry.reply)
    return row


def _whereabouts(address: str) -> str:
    """What tells a visit from the others of its node."""
    found = []
    for part in address.split("/"):
        kind, _, value = part.replace("item=", "item:", 1).partition(":")
        if kind in ("round", "item", "send") and value:
            found.append(f"{kind} {value.partition('~')[0]}")
    return ", ".join([*found, *[f"attempt {attempt_of(address)}"] * (attempt_of(address) > 1)])


def _tokens(usage: Usage) -> list[int]:
    return [usage.input_tokens, usage.output_tokens] if usage.total_tokens else []


def _error(failure: Failure | None, pool: Pool) -> int | None:
    return None if failure is None else pool.add(attrs.asdict(failure))


def _models(recording: Recording) -> Iterator[list[Any]]:
    return ([model, *_tokens(usage)] for model, usage in recording.usage.by("model").items())


def pairs_of(recordings: Sequence[Recording], rows: Sequence[Sequence[Row]]) -> list[dict[str, Any]]:
    """Two runs' rows side by side, by address. Each pair has its rows' numbers, and says whether they differ.

    The script finds the places itself. `changes` is for a difference that plain JSON does not show, as of a class.
    """
    changes: dict[str, list[list[str]]] = {}
    for found in differences_between(recordings[0], recordings[1], most=1):
        address = found.address or (":input" if found.what == "input" else ":result")
        changes.setdefault(address, []).append([f"{found.what} {found.path}".strip(), found.a, found.b])
    first, second = map(_by_key, rows)
    following: dict[str, list[str]] = {}  # what only the second run has, by the shared row before it
    shared = ":input"
    for key in second:
        if key in first:
            shared = key
        else:
            following.setdefault(shared, []).append(key)
    order: list[str] = []
    held: list[str] = []
    for key in first:
        if key in second:
            order += held
            held = following.get(key, [])
        order.append(key)
    return [_pair(rows, first.get(key), second.get(key), changes.get(key, [])) for key in order]


def _by_key(rows: Sequence[Row]) -> dict[str, int]:
    """Of retried work, the last attempt is compared; the earlier ones stand alone."""
    last = {without_attempts(row["address"]): number for number, row in enumerate(rows)}
    keys = {number: key for key, number in last.items()}
    return {keys.get(number, f"{row['address']} earlier"): number for number, row in enumerate(rows)}


def _pair(rows: Sequence[Sequence[Row]], a: int | None, b: int | None, changes: list[list[str]]) -> dict[str, Any]:
    if a is None or b is None:
        return {"rows": [a, b], "differs": True}
    old, new = rows[0][a], rows[1][b]
    rerouted = old["type"] == "route" and old["summary"] != new["summary"]
    refused_otherwise = old["type"] == "refusal" and any(old[key] != new[key] for key in ("request", "error"))
    differs = bool(changes) or rerouted or refused_otherwise or old["status"] != new["status"]
    return {"rows": [a, b], "differs": differs, "changes": changes}
