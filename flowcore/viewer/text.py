"""A recording as a short timeline in plain text."""

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from flowcore.core import Usage
from flowcore.journal import Outcome, Recording
from flowcore.viewer import wording
from flowcore.viewer.story import Call, Step, story_of


def as_text(recording: Recording, *, width: int | None = 120) -> str:
    """Each node with its requests, replies and patch. Control characters are shown as text.

    Lines that hold data are cut to `width` columns; errors and the ids of questions never are.
    """
    lines = []
    for line, whole in _lines(recording):
        shown = wording.visible(line.rstrip(" "))
        cut = not whole and width is not None and cell_len(shown) > width
        lines.append(f"{set_cell_size(shown, max(width - 3, 0))}..." if cut and width is not None else shown)
    return "\n".join(lines)


def _lines(recording: Recording) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it must be kept whole."""
    started, ended = recording.started, recording.ended
    facts = [
        recording.status,
        wording.duration(max(0.0, ended.time - started.time)) if ended else "",
        wording.counted(len(recording.effects), "effect"),
        _tokens(recording.usage),
        f"thread {started.thread}" if started.thread else "",
        f"fork of {started.forked_from}" if started.forked_from else "",
    ]
    yield f"run {recording.run_id}: {', '.join(filter(None, facts))}", True
    for name, value in started.input.items():
        if value not in ("", None, [], {}):
            yield f"  {name} = {wording.brief(value)}", False
    yield "", False
    for step in story_of(recording):
        yield from _step(step, dict(started.reducers))
    if ended and ended.error:
        where = f" at {ended.error.node}" if ended.error.node else ""
        first, *rest = ended.error.message.split("\n")
        yield "", False
        yield f"{recording.status}{where}: {ended.error.type}: {first}", True
        yield from ((f"  {line}", True) for line in rest)


def _step(step: Step, reducers: dict[str, str]) -> Iterator[tuple[str, bool]]:
    if step.kind == "node":
        yield step.address + ("" if step.status == "done" else f"  [{step.status}]"), True
        for call in step.calls:
            yield from _call(call)
    else:
        yield f"({step.kind} {wording.happening(step)}".rstrip() + ")", False
    if visit := step.visit:
        yield from ((f"  {write}", False) for write in wording.written(visit.writes, reducers))
        yield from ((f"  goto {target}", False) for target in visit.goto)
        yield from ((f"  send {len(send.copies)} to {send.to}", False) for send in visit.sends)


def _call(call: Call) -> Iterator[tuple[str, bool]]:
    entry, facts = call.entry, [wording.provenance(call)]
    if isinstance(entry, Outcome) and not call.retry:
        facts += [wording.duration(entry.seconds) if entry.seconds >= 0.001 else "", _tokens(entry.usage)]
    noted = f" [{', '.join(filter(None, facts))}]" if any(facts) else ""
    yield f"  {wording.title(call)}{noted} {wording.asked(call)}", False
    if reply := wording.answered(call):
        yield f"    -> {reply}" + (f" (id {call.waits[0]})" if call.waits else ""), call.status != "done"


def _tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens" if usage.total_tokens else ""
