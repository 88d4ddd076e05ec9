"""A recording as a short timeline in plain text."""

from collections.abc import Iterator

from flowcore.core import Usage, enclosing
from flowcore.core.machine import Failure
from flowcore.core.values import untagged
from flowcore.journal import Outcome, Recording
from flowcore.viewer import wording
from flowcore.viewer.story import Call, Step, caught_in, story_of
from flowcore.viewer.subjects import Past, recording_of


def as_text(recording: Past, *, width: int | None = 120) -> str:
    """Each node with its requests, replies and patch. Control characters are shown as text.

    Lines that hold data are cut to `width` columns; errors and the ids of questions never are.
    """
    lines = []
    for line, whole in _lines(recording_of(recording)):
        shown = wording.visible(line.rstrip(" "))
        lines.append(shown if whole or width is None else wording.cut(shown, width))
    return "\n".join(lines)


def _lines(recording: Recording) -> Iterator[tuple[str, bool]]:
    """Each line, and whether it must be kept whole."""
    started, ended, story = recording.started, recording.ended, story_of(recording)
    caught = len(list(caught_in(story, ended.error if ended else None)))
    facts = [
        recording.status,
        wording.duration(max(0.0, ended.time - started.time)) if ended else "",
        wording.counted(sum(call.is_effect for step in story if step.kind == "node" for call in step.calls), "effect"),
        _tokens(recording.usage),
        f"{wording.counted(caught, 'failure')} caught" if caught else "",
        f"{len(recording.in_doubt)} in doubt" if recording.in_doubt and not recording.is_live else "",
        f"thread {started.thread}" if started.thread else "",
        f"fork of {started.forked_from}" if started.forked_from else "",
    ]
    yield f"run {recording.run_id}: {', '.join(filter(None, facts))}", True
    for name, value in untagged(started.input).items():
        if value not in ("", None, [], {}):
            yield f"  {name} = {wording.brief(value, is_plain=True)}", False
    yield "", False
    yield from _steps(story, ended.error if ended else None)
    if ended and ended.error:
        where = f" at {ended.error.node}" if ended.error.node else ""
        first, *rest = ended.error.message.split("\n")
        yield "", False
        yield f"{recording.status}{where}: {ended.error.type}: {first}", True
        yield from ((f"  {line}", True) for line in rest)
        trace = next((step.raised.trace for step in story if step.raised and step.error == ended.error), ())
        yield from ((f"  at {line}", True) for line in trace)


def _steps(story: list[Step], fatal: Failure | None) -> Iterator[tuple[str, bool]]:
    """A subflow's patch comes after the last of its nodes."""
    last_inside = {outer: step for step in story for outer in enclosing(step.address)}
    visited = {step.address: step for step in story if step.visit}
    for step in story:
        if step.kind == "node":
            yield step.address + ("" if step.status == "done" else f"  [{step.status}]"), True
            for call in step.calls:
                yield from _call(call)
        else:
            yield f"({step.kind} {wording.happening(step)})", False
        if step.error and step.error != fatal and not step.error.effect:
            yield f"  raised {wording.raised(step.error)}", True
        if step.address not in last_inside:
            yield from _patch(step)
        for outer in reversed(list(enclosing(step.address))):
            if last_inside[outer] is step and outer in visited:
                yield f"(end of {outer})", True
                yield from _patch(visited[outer])


def _patch(step: Step) -> Iterator[tuple[str, bool]]:
    if visit := step.visit:
        for write in visit.writes:
            yield f"  {write.field} {'+=' if wording.adds(step, write) else '='} {wording.brief(write.value)}", False
        yield from ((f"  goto {target}", False) for target in visit.goto)
        yield from ((f"  send {len(send.copies)} to {send.to}", False) for send in visit.sends)


def _call(call: Call) -> Iterator[tuple[str, bool]]:
    entry, facts = call.entry, [wording.provenance(call)]
    if isinstance(entry, Outcome) and not call.retry:
        facts += [wording.duration(entry.seconds) if entry.seconds >= 0.001 else "", _tokens(entry.usage)]
    noted = f" [{', '.join(filter(None, facts))}]" if any(facts) else ""
    if call.retried:
        yield f"  raised {wording.raised(call.retried.error)}", True
    yield f"  {wording.title(call)}{noted} {wording.asked(call)}", False
    match entry:
        case Outcome(kind="Chat", reply={"reasoning": {"text": str(thoughts)}}) if thoughts:
            yield f"    reasoning: {wording.brief(thoughts)}", False
    if reply := wording.answered(call):
        yield f"    -> {reply}" + (f" (id {call.waits.id})" if call.waits else ""), call.status != "done"


def _tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} + {usage.output_tokens:,} tokens" if usage.total_tokens else ""
