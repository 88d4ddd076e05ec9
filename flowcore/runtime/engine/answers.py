"""What a run waits for, as its entries alone tell it, and answers on their way to another process.

A token names a pause by how many entries its run had then. An answer that has one is read against what was pending at
that point, so a key such as "pay" cannot reach a later question. Ids are never used twice, so what has been answered
since is simply left out.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar
from zlib import crc32

import attrs

from flowcore.core import AnswerError, AskHuman, CodecError, Limits, RunAgain, did_you_mean
from flowcore.core.machine import (
    Closed,
    Ended,
    Entry,
    Opened,
    Outcome,
    Pending,
    Resumed,
    Started,
    Waiting,
    amended,
    standing,
)
from flowcore.core.values import Json, Sent, alike, brief, decode, encode, plain
from flowcore.effects import ToolCall
from flowcore.journal.runs.summaries import plain_request
from flowcore.runtime.options import check_answers

T = TypeVar("T")

_TOKEN = re.compile(r"([0-9]{1,10})-[0-9a-f]{8}")


def dumps(message: object) -> str:
    return json.dumps(encode(type(message), message), separators=(",", ":"))


def loads(cls: type[T], text: str) -> T:
    message: T = decode(cls, json.loads(text))
    return message


@attrs.frozen
class Resumption:
    """How a run is to go on: with `answers` by pending id, and performing those in `again` once more.

    `dues` and `deadline` are the timers of a run that goes on only because its history was full.
    """

    answers: Json = attrs.field(factory=dict)
    again: tuple[str, ...] = ()
    limits: Limits | None = None
    dues: Json = attrs.field(factory=dict)
    deadline: float | None = None
    typed: Mapping[str, Sent] = attrs.field(factory=dict, metadata={"flowcore.added": True})  # These are no plain JSON.

    @classmethod
    def of(cls, answers: Mapping[str, Any], limits: Limits | None) -> "Resumption":
        check_answers(answers)
        again = tuple(name for name, value in answers.items() if isinstance(value, RunAgain) or value is RunAgain)
        try:
            data = {name: plain(value) for name, value in answers.items() if name not in again}
            typed = {name: Sent.of(answers[name]) for name in data if not alike(answers[name], data[name])}
            return cls({name: part for name, part in data.items() if name not in typed}, again, limits, typed=typed)
        except CodecError as error:
            raise AnswerError(f"An answer cannot be sent: {error} Nothing was changed.") from None

    def only(self, ids: Collection[str]) -> "Resumption":
        """This without the answers to what is not among `ids`."""
        answers, typed = ({name: part[name] for name in part if name in ids} for part in (self.answers, self.typed))
        return attrs.evolve(self, answers=answers, typed=typed, again=tuple(name for name in self.again if name in ids))

    @property
    def all_answers(self) -> dict[str, Any]:
        return {**self.answers, **self.typed, **dict.fromkeys(self.again, RunAgain())}


def token_of(entries: Sequence[Entry]) -> str:
    """The token of what is pending after these entries. It fits no other run."""
    started = entries[0]
    assert isinstance(started, Started)
    return f"{len(entries)}-{crc32(ascii((started.run_id, started.time, len(entries))).encode()):08x}"


def waiting(entries: Sequence[Entry]) -> tuple[Pending, ...]:
    """What waits for a person after these entries, also while other branches run on or sleep."""
    last, token = entries[-1], token_of(entries)
    opened = {entry.address: entry for entry in amended(entries) if isinstance(entry, Opened)}
    found = last.pending if isinstance(last, Ended) else () if isinstance(last, Closed) else _open_now(entries)
    requests = {one.id: plain_request(opened[one.address].kind, opened[one.address].request) for one in found}
    return tuple(
        Pending(one.id, one.kind, requests[one.id], token=token, call=one.call and ToolCall(**one.call))
        for one in found
    )


def _open_now(entries: Sequence[Entry]) -> list[Waiting]:
    """An unsafe effect is in doubt only if it began before the latest resume."""
    still_open: dict[str, tuple[int, Opened]] = {}
    starts: Counter[str] = Counter()
    resumed = 0
    for position, entry in standing(entries):
        if isinstance(entry, Opened) and entry.why != "deadline":
            still_open[entry.address] = (position, entry)
            starts[entry.address] += entry.why == "started"
        elif isinstance(entry, Outcome):
            still_open.pop(entry.address, None)
        elif isinstance(entry, Resumed):
            resumed = position
    found = []
    for address, (position, entry) in still_open.items():
        if entry.why != "started":
            kind: Any = "question" if entry.why == "question" else "unsafe"
            found.append(Waiting(address, kind, address, call=entry.call))
        elif position < resumed:
            name = address if starts[address] < 2 else f"{address}~{starts[address]}"
            found.append(Waiting(name, "in_doubt", address))
    return found


def resolve(
    entries: Sequence[Entry], answers: Mapping[str, Any], token: str | None = None, sent: Collection[str] = ()
) -> dict[str, Any]:
    """`answers` by their exact ids. Those that were `sent` already count as answered.

    With a `token`, what has been answered since that pause is left out. Without one, it is an `AnswerError`.
    """
    check_answers(answers)
    now = waiting(entries)
    before = entries if token is None else _up_to(entries, token)
    then, since = {one.id: one for one in (now if token is None else waiting(before))}, entries[len(before) :]
    for moved in (entry.upgrade.moved for entry in since if isinstance(entry, Resumed) and entry.upgrade):
        then = {name: attrs.evolve(one, id=moved.get(one.id, one.id)) for name, one in then.items()}
    is_open, by_id = {one.id for one in now}.difference(sent), {}
    for name, value in answers.items():
        keyed = [one for one in then.values() if _key_of(one) == name]
        one = then.get(name) or (keyed[0] if len(keyed) == 1 else None)
        if one is None or (token is None and one.id not in is_open):
            was = one is not None or any(isinstance(entry, Outcome) and entry.address == name for entry in entries)
            why = "has been answered already" if was else "is not the id of anything pending"
            raise AnswerError(f"{name!r} {why}. {did_you_mean(str(name), sorted(is_open))} Nothing was changed.")
        if one.id in by_id:
            raise AnswerError(f"{one.id!r} was answered both by its id and by its key. Give one answer.")
        if one.kind == "question" and (isinstance(value, RunAgain) or value is RunAgain):
            raise AnswerError(f"{name!r} is a question, so it takes an answer. RunAgain() is for unsafe effects.")
        by_id[one.id] = value
    return {name: value for name, value in by_id.items() if name in is_open}


def _key_of(pending: Pending) -> str | None:
    is_question = pending.kind == "question" or pending.request["kind"] == AskHuman.request_tag
    return pending.request["fields"].get("key") if is_question else None


def _up_to(entries: Sequence[Entry], token: str) -> Sequence[Entry]:
    found = _TOKEN.fullmatch(token) if isinstance(token, str) else None
    then = entries[: int(found[1])] if found else ()
    if not then or token_of(then) != token:
        raise AnswerError(
            f"{brief(token)} is not the token of a pause of this run. Take it from what `pending` gives. "
            "Nothing was changed."
        )
    return then
