"""A run's entries and live text as events, for one follower.

A cursor has the position of the next entry, and how many of that entry's events have been told. For each effect in
flight it also has the length and checksum of the text so far. So a follower that comes back, to any process, gets just
the rest; or a `TokenReset` and the whole, if the call has been made again and reads differently now.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import attrs

from flowcore.core import Checkpoint, Emit, FlowError, Timeout
from flowcore.core.machine import (
    Closed,
    Decision,
    EffectFinished,
    EffectStarted,
    Emitted,
    Ended,
    Entry,
    Event,
    NodeFinished,
    Opened,
    Outcome,
    ReasoningToken,
    Routed,
    RunEnded,
    RunPaused,
    Token,
    TokenReset,
    Visit,
)
from flowcore.core.values import Op, brief, patch_of, untagged
from flowcore.effects import Chat
from flowcore.journal import RunUsage
from flowcore.journal.queue.pieces import Piece
from flowcore.journal.runs.summaries import plain_request
from flowcore.runtime.engine.answers import waiting

_CURSOR = re.compile(r"[0-9]{1,10}\.[0-9]{1,10}(-[0-9a-f]{1,8}(\.[0-9a-f]{1,10}){4})*")
_QUIET = (Timeout.request_tag, Checkpoint.request_tag)

_plain = partial(untagged, attributes=False)


@attrs.define
class Live:
    """What an effect in flight has streamed. `resets` counts the times that it has taken all that back."""

    node: str
    text: str = ""
    reasoning: str = ""
    resets: int = 0


class _Mark(NamedTuple):
    """A text that a follower has, by its length and checksum."""

    size: int = 0
    crc: int = 0

    def plus(self, text: str) -> "_Mark":
        return _Mark(self.size + len(text), _crc(text, self.crc))

    def begins(self, text: str) -> bool:
        return len(text) >= self.size and _crc(text[: self.size]) == self.crc


_NOTHING = (_Mark(), _Mark())


class Teller:
    """One follower's place in a run. Each event that it gives has the cursor of the place after that event."""

    def __init__(self, run_id: str, after: str | None) -> None:
        if after is not None and not (isinstance(after, str) and _CURSOR.fullmatch(after)):
            raise FlowError(f"after= takes the cursor of an event that follow gave, not {brief(after)}.")
        place, *streams = (after or "0.0").split("-")
        self._run_id, (self.position, self._told) = run_id, map(int, place.split("."))
        # The reasoning and the text of each effect in flight are here, under the checksum of its address.
        self._marks: dict[int, tuple[_Mark, _Mark]] = {}
        for key, *marks in ([int(part, 16) for part in stream.split(".")] for stream in streams):
            self._marks[key] = (_Mark(*marks[:2]), _Mark(*marks[2:]))
        self._following: dict[str, tuple[Live, int]] = {}  # The marks of these are known to fit, up to a reset.

    def of_entries(self, entries: Sequence[Entry], settled: Callable[[], bool]) -> Iterator[Event]:
        """A run's end is told only once it is `settled`, since an answer may be about to carry it on."""
        while self.position < len(entries):
            entry = entries[self.position]
            if isinstance(entry, Outcome) and not self._told:
                yield from self._rest_of(entry)
            made = list(self._events(entries, entry))
            while self._told < len(made):
                self._told += 1
                yield made[self._told - 1](cursor=self._cursor)
            is_last = self.position == len(entries) - 1
            if is_last and isinstance(entry, Ended | Closed) and not settled():
                return
            self.position, self._told = self.position + 1, 0
            if is_last and isinstance(entry, Ended | Closed):
                yield self._end(entries, entry)

    def of_live(self, texts: Mapping[str, Live]) -> list[Event]:
        events: list[Event] = []
        for address, (was, resets) in list(self._following.items()):
            if texts.get(address) is not was or was.resets != resets:
                events += self._reset(address, was.node)
        for address, live in texts.items():
            wholes, marks = (live.reasoning, live.text), self._marks.get(_crc(address), _NOTHING)
            if address not in self._following:
                # Another process may have shown this follower more than has been stored yet.
                if any(len(whole) < mark.size for whole, mark in zip(wholes, marks, strict=True)):
                    continue
                if not all(map(_Mark.begins, marks, wholes)):
                    events += self._reset(address, live.node)
                self._following[address] = (live, live.resets)
            events += self._more(address, live.node, *wholes)
        return events

    @property
    def _cursor(self) -> str:
        streams = (f"-{key:x}.{a.size:x}.{a.crc:x}.{b.size:x}.{b.crc:x}" for key, (a, b) in self._marks.items())
        return f"{self.position}.{self._told}{''.join(streams)}"

    # Text.

    def _more(self, address: str, node: str, reasoning: str, text: str) -> Iterator[Event]:
        key = _crc(address)
        thought, said = self._marks.get(key, _NOTHING)
        if rest := reasoning[thought.size :]:
            self._marks[key] = (thought := thought.plus(rest), said)
            yield ReasoningToken(self._run_id, address, node, rest, cursor=self._cursor)
        if rest := text[said.size :]:
            self._marks[key] = (thought, said.plus(rest))
            yield Token(self._run_id, address, node, rest, cursor=self._cursor)

    def _reset(self, address: str, node: str) -> Iterator[Event]:
        self._following.pop(address, None)
        if self._marks.pop(_crc(address), None) is not None:
            yield TokenReset(self._run_id, address, node, cursor=self._cursor)

    def _rest_of(self, outcome: Outcome) -> Iterator[Event]:
        """Bring a follower's text to what the effect ended with, as far as its outcome says what that was."""
        address, key = outcome.address, _crc(outcome.address)
        reasoning, text = _texts_of(outcome)
        said = self._marks.get(key, _NOTHING)[1]
        if (outcome.error is not None and not outcome.cancelled) or (text and not said.begins(text)):
            yield from self._reset(address, outcome.node)
        elif isinstance(outcome.reply, str) and said.size and said.begins(outcome.reply):
            text = outcome.reply
        thought = self._marks.get(key, _NOTHING)[0]
        yield from self._more(address, outcome.node, reasoning if thought.begins(reasoning) else "", text)
        self._marks.pop(key, None)
        self._following.pop(address, None)

    # Entries.

    def _events(self, entries: Sequence[Entry], entry: Entry) -> Iterator[Callable[..., Event]]:
        run_id = self._run_id
        request: Any = plain_request(entry.kind, entry.request) if isinstance(entry, Opened | Outcome) else None
        match entry:
            case Visit(kind="node"):
                ops = [Op("replace" if w.replace else "write", w.field, _plain(w.value)) for w in entry.writes]
                patch = patch_of(*ops, *(Op("goto", target) for target in entry.goto))
                yield partial(NodeFinished, run_id, entry.address, entry.node, patch)
            case Opened(why="started" | "question"):
                yield partial(EffectStarted, run_id, entry.address, entry.node, request)
            case Outcome(kind=Emit.request_tag):
                yield partial(Emitted, run_id, entry.address, entry.node, _plain(entry.request["value"]))
            case Outcome() if entry.kind not in _QUIET:
                error = entry.error.error(entry.address, entry.usage) if entry.error else None
                ending = (_plain(entry.reply), error, entry.usage, entry.model, entry.seconds)
                reused = entry.source in ("retry", "fork", "what_if")
                yield partial(EffectFinished, run_id, entry.address, entry.node, request, *ending, reused)
            case Decision(kind="route"):
                node = entry.address.rpartition("route:")[2]
                yield partial(Routed, run_id, entry.address, node, tuple(entry.value))
            case Decision(kind="undo"):
                undone = set(entry.value["effects"])
                for made in entries[: self.position]:
                    if isinstance(made, Outcome) and made.address in undone and _texts_of(made)[1]:
                        yield partial(TokenReset, run_id, made.address, made.node)
            case Ended(status="paused"):
                yield partial(RunPaused, run_id, waiting(entries[: self.position + 1]), entry.wake_at)

    def _end(self, entries: Sequence[Entry], last: Ended | Closed) -> Event:
        usage = RunUsage.of(entry for entry in entries if isinstance(entry, Outcome))
        if isinstance(last, Closed):
            return RunEnded(self._run_id, "cancelled", usage, None, cursor=self._cursor)
        error = last.error.error() if last.error else None
        return RunEnded(self._run_id, last.status, usage, error, cursor=self._cursor)


def piece_of(event: Event) -> Piece | None:
    """What to store of an event for followers, if it is live text."""
    if isinstance(event, Token | ReasoningToken):
        return Piece(event.address, event.node, "text" if isinstance(event, Token) else "reasoning", event.text)
    return Piece(event.address, event.node, "reset") if isinstance(event, TokenReset) else None


def _texts_of(outcome: Outcome) -> tuple[str, str]:
    """The reasoning and the text that an effect leaves on a follower's screen."""
    if outcome.error is not None:
        return "", outcome.error.partial if outcome.cancelled else ""
    reply: Any = outcome.reply if outcome.kind == Chat.request_tag and isinstance(outcome.reply, dict) else {}
    return (_plain(reply.get("reasoning")) or {}).get("text", ""), reply.get("text", "")


def _crc(text: str, before: int = 0) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"), before)
