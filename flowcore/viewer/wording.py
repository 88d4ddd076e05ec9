"""Requests, replies and patches in a few words. The data is JSON from a recording, so no shape is taken for granted."""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from rich.cells import cell_len, set_cell_size

from flowcore.core.machine import Failure, Opened, Upgrade, Write
from flowcore.core.values import untagged
from flowcore.journal.runs.summaries import ENDED
from flowcore.viewer.story import Call, Step

LONGEST = 400
_JOINERS = "\u200c\u200d"  # invisible, but part of ordinary Persian, Hindi and emoji
_WAITS = {
    "question": "waiting for an answer",
    "in_doubt": "in doubt: it started, and may have happened",
    "unsafe": "unsafe, so it waits for a person",
    "held": "unsafe, so it waits for a person",
    "started": "started, and has no outcome",
}
_SOURCES = {"fork": "reused", "retry": "reused", "what_if": "what if", "answer": "answered"}


def visible(text: str) -> str:
    """`text` on one line, with all that a terminal would obey or hide spelled out."""
    if text.isprintable():
        return text
    return "".join(char if _harmless(char) else ascii(char)[1:-1] for char in text)


def _harmless(char: str) -> bool:
    return char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs"


def cut(text: str, columns: int) -> str:
    return text if cell_len(text) <= columns else f"{set_cell_size(text, max(columns - 3, 0))}..."


def brief(data: Any, is_plain: bool = False) -> str:
    """The start of `data` as JSON. What lies past that is not looked at."""
    text = ""
    for piece in _pieces(data, is_plain):
        text += piece
        if len(text) > LONGEST:
            return f"{text[:LONGEST]}..."
    return text


def may_be_tagged(data: Any) -> bool:
    """Tags are taken out only where they are met, since most of a long conversation is never looked at."""
    return isinstance(data, dict) and any(key.startswith("$") for key in data)


def _pieces(data: Any, is_plain: bool = False) -> Iterator[str]:
    if not is_plain and may_be_tagged(data):
        data, is_plain = untagged(data), True
    if isinstance(data, dict):
        yield "{"
        for index, (key, value) in enumerate(data.items()):
            yield f"{', ' if index else ''}{key[:LONGEST]}: "
            yield from _pieces(value, is_plain)
        yield "}"
    elif isinstance(data, list | tuple):
        yield "["
        for index, value in enumerate(data):
            yield ", " if index else ""
            yield from _pieces(value, is_plain)
        yield "]"
    else:
        yield json.dumps(data[: LONGEST + 1] if isinstance(data, str) else data, ensure_ascii=False)


def fields(data: Any) -> str:
    if not isinstance(data := untagged(data), dict):
        return brief(data, True)
    return ", ".join(f"{name}={brief(value, True)}" for name, value in data.items())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def title(call: Call) -> str:
    """What an effect is called: its kind, or its tool."""
    entry = call.entry
    if call.retry:
        return "retry"
    match entry.kind, entry.request:
        case "CallTool", {"name": str(name)}:
            return name
    return entry.kind


def asked(call: Call) -> str:
    """The heart of a request. Of a conversation, that is the last turn."""
    match call.entry.kind, call.entry.request:
        case "Sleep", {"seconds": int(seconds) | float(seconds)} if call.retry:
            return f"attempt {call.retry} after {duration(seconds)}"
        case "Chat" | "Extract", {"prompt": [*_, {"content": content}] as turns}:
            return f"({counted(len(turns), 'message')}) {brief(content)}"
        case "Chat" | "Extract", {"prompt": text}:
            return brief(text)
        case ("Search" | "Rerank", {"query": text}) | ("AskHuman", {"question": text}) | ("Emit", {"value": text}):
            return brief(text)
        case "CallTool", {"name": _, **rest}:
            return fields(rest.get("arguments", {}))
    return fields(call.entry.request)


def answered(call: Call) -> str:
    """The heart of an outcome, or nothing if there is no reply to speak of."""
    entry = call.entry
    if isinstance(entry, Opened):
        if call.status == "cancelled":
            return "cancelled" if entry.why == "deadline" else "never answered"
        if entry.why == "deadline":
            with suppress(OverflowError, OSError, ValueError):
                return f"sleeping until {datetime.fromtimestamp(entry.time or 0, UTC):%Y-%m-%d %H:%M:%S} UTC"
            return "sleeping with no end in sight"
        if call.run_status == "queued":
            return "waiting for a worker"
        return _WAITS[call.waits.kind if call.waits else "in_doubt" if call.run_status in ENDED else entry.why]
    if entry.error and call.rejected:
        return f"{entry.error.kind}: {entry.error.message}"
    if entry.error:
        message = entry.error.message.removeprefix(f"{entry.error.kind}: ")
        what = "cancelled" if call.status == "cancelled" else f"failed ({entry.error.kind}): {message}"
        return what + (" (in doubt)" if entry.error.in_doubt else "")
    match entry.kind, entry.reply:
        case "Chat", {"tool_calls": [_, *_] as calls} if all(isinstance(one, dict) for one in calls):
            return "calls " + ", ".join(f"{one.get('name')}({fields(one.get('arguments', {}))})" for one in calls)
        case "Chat", {"text": text}:
            return brief(text)
        case "Search", list(hits) if all(isinstance(hit, dict) for hit in hits):
            names = ", ".join(str(hit.get("title") or hit.get("id")) for hit in hits[:20])
            return counted(len(hits), "hit") + (f": {names}" if hits else "")
        case "Embed", list(vectors):
            return counted(len(vectors), "vector")
        case _, None:
            return ""
    return brief(entry.reply)


def provenance(call: Call) -> str:
    """Where an outcome came from, if not from doing the effect in the ordinary way."""
    if call.void:
        return "before the resume"
    return "" if isinstance(call.entry, Opened) else _SOURCES.get(call.entry.source, "")


def adds(step: Step, write: Write) -> bool:
    """Whether `write` went through a reducer."""
    return not write.replace and step.reducers.get(write.field, "overwrite") != "overwrite"


def raised(error: Failure) -> str:
    name = error.kind if error.type == "EffectError" else error.type
    return f"{name}: {error.message.removeprefix(f'{name}: ')[:LONGEST]}"  # A handler's exception is named in both.


def _upgraded(upgrade: Upgrade) -> str:
    renamed = [f"{old} to {new}" for old, new in upgrade.renamed.items()]
    changes = {"skipped": upgrade.skipped, "removed": upgrade.removed, "renamed": renamed}
    return ", upgraded" + "".join(f"; {how} {', '.join(nodes)}" for how, nodes in changes.items() if nodes)


def happening(step: Step) -> str:
    """What a step that is no node's visit comes to."""
    match step.kind:
        case "route" if step.error:
            return "failed"
        case "resume":
            return f"after {duration(step.idle)}{_upgraded(step.upgrade) if step.upgrade else ''}"
        case "route":
            return "to " + (", ".join("the end" if to == "__end__" else to for to in step.targets) or "nothing")
        case "retry":
            return f"{step.name}: {asked(step.calls[0])}"
        case "timeout":
            return f"{step.name} ran out of time ({asked(step.calls[0])})"
        case "patch":
            return f"written by the fork before {step.name}"
    return ""
