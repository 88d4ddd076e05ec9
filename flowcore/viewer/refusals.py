"""Calls of tools that did not run, because their arguments were wrong or they were not allowed.

Such a call makes no request, so a recording has no entry for it. But the model is told, in a tool message that reads
`{"error": ...}`, and that message is in a patch or in the next prompt.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import attrs

from flowcore.core import enclosing
from flowcore.core.machine import Opened, Outcome, Visit, standing
from flowcore.core.values import untagged
from flowcore.journal import Recording

_COPY = re.compile(r"(?:^|/)((?:item[:=]|send:)[^/]*)")


@attrs.frozen
class Refusal:
    """The model was told `reason` at `address`, which is a visit's or, if that was `in_prompt`, a request's."""

    address: str
    in_prompt: bool
    tool: str
    arguments: Any
    reason: str

    @property
    def kind(self) -> str:
        """A person's refusal is nothing that went wrong."""
        return "refused" if self.reason.startswith("A person refused") else "rejected"

    def came_from(self, entry: Outcome | Opened) -> bool:
        """Whether the tool did run, and what the model was told is the failure or the result of `entry`."""
        if not isinstance(entry, Outcome):
            return False
        if entry.error:
            return self.reason.startswith(entry.error.message or entry.error.kind)
        if entry.kind != "CallTool" or entry.request.get("name") != self.tool:
            return False
        reply = untagged(entry.reply)
        return reply == {"error": self.reason} or _reason_in(reply) == self.reason


def refusals_in(recording: Recording) -> Iterator[Refusal]:
    """Each tool message that gives an error, where it first appears in this run."""
    reader = _Reader()
    for value in recording.started.input.values():
        reader.read(value, "")
    for _, entry in standing(recording.entries):
        if isinstance(entry, Visit):
            for write in entry.writes:
                found = reader.read(write.value, entry.address)
                yield from (Refusal(entry.address, False, *told) for told in found if entry.kind == "node")
        elif isinstance(entry, Outcome) and entry.kind == "Chat" and isinstance(entry.request.get("prompt"), list):
            prompt = entry.request["prompt"]
            results = sum(1 for _ in takewhile(_is_result, reversed(prompt)))
            found = reader.read(prompt[-results - 1 :], entry.address)
            yield from (Refusal(entry.address, True, *told) for told in found)


class _Reader:
    """Items and sends may each hold a conversation, whose calls have the same ids. So each is a scope of its own."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str], dict[str, Any]] = {}  # by scope and id
        self._met: set[tuple[str, str, str]] = set()  # the scope, id and reason of each refusal so far
        self._met_inside: set[tuple[str, str, str]] = set()  # likewise, with the scopes around those
        self._told: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)  # the tools and reasons under an address

    def read(self, value: Any, address: str) -> list[tuple[str, Any, str]]:
        """The tool, arguments and reason of each new refusal in a message, or in a list of them."""
        scope, found = "".join(f"{copy}/" for copy in _COPY.findall(address)), []
        traced: Counter[tuple[str, str]] = Counter()
        for item in value if isinstance(value, list) else [value]:
            match item:
                case {"role": "assistant", "tool_calls": list(calls)}:
                    self._calls |= {(scope, str(call.get("id"))): call for call in calls if isinstance(call, dict)}
                case {"role": "tool", "tool_call_id": str(call_id), "content": told} if reason := _reason_in(told):
                    call = self._calls.get((scope, call_id)) or self._calls.get(("", call_id))
                    if self._is_new(scope, call_id, reason) and call:
                        found.append((str(call.get("name")), call.get("arguments", {}), reason))
                case {"tool": str(tool), "args": arguments, "observation": told} if reason := _reason_in(told):
                    # This is the trace of `react`, whose last round reaches the model only in prose.
                    traced[tool, reason] += 1
                    is_new = self._is_new(scope, f"{tool} {traced[tool, reason]}", reason)
                    if is_new and traced[tool, reason] > self._told[address][tool, reason]:
                        found.append((tool, arguments, reason))
        for outer in enclosing(address) if found else ():
            self._told[outer].update((tool, reason) for tool, _, reason in found)
        return found

    def _is_new(self, scope: str, call_id: str, reason: str) -> bool:
        """It is not if it was met in this scope, in one around it, or in one inside it."""
        around = [(outer, call_id, reason) for outer in ("", *(f"{outer}/" for outer in enclosing(scope)))]
        is_new = self._met.isdisjoint(around) and around[-1] not in self._met_inside
        self._met.add(around[-1])
        self._met_inside.update(around)
        return is_new


def _is_result(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "tool"


def _reason_in(text: Any) -> str | None:
    if not isinstance(text, str) or not text.startswith('{"error": "'):
        return None
    try:
        told = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return told["error"] if len(told) == 1 and isinstance(told["error"], str) else None
