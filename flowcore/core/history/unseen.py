"""Changes to a flow that a resume would not meet, because it takes the work around them as it was recorded.

It does not enter a finished subflow or a flow that `recover` gave up, and it follows a finished node's `goto`. Nor does
it check the order of what came before an upgrade.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from flowcore.core.errors import divergence
from flowcore.core.history.layout import Construct, Layout, Step
from flowcore.core.history.matching import Matching
from flowcore.core.history.recall import BOTH_WAYS
from flowcore.core.history.recorded import RecordedPast, shape_of
from flowcore.core.machine import Entry, Resumed, Visit


def unseen_changes(past: RecordedPast, matching: Matching, origin: dict[str, str]) -> Iterator[tuple[str, list[str]]]:
    """The address of each such change, with those of the nodes that it adds.

    The `past` has the new flow's addresses, and `origin` has the old one for each that has moved.
    """
    for address in (*past.visits, *past.outcomes, *past.opened):
        old, new = matching.old.steps(origin.get(address, address)), matching.new.steps(address)
        if not old or not new:
            continue
        was, now = old[-1], new[-1]
        added = None
        if (before := _given_up(was)) and (after := _given_up(now)) and before.shape["body"] != after.shape["body"]:
            added = [now.prefix + own for own in after.arms[0]]
        elif address in past.visits and address == now.prefix + now.part.own:
            added = _inside(was, now) or _behind_goto(past.visits[address][1], now, matching)
        if added:
            yield address, [at for at in added if matching.is_new([s.part.own for s in matching.new.steps(at) or ()])]


def check_nothing_is_unseen(entries: Sequence[Entry], shape: dict[str, Any], replays: Callable[[], bool]) -> None:
    """Refuse a plain resume that would pass over a change, unless the run `replays`, and so is not touched by it."""
    if (was := shape_of(entries)) == shape:
        return
    past = RecordedPast(entries)
    found = [at for at, _ in unseen_changes(past, Matching(Layout(was), Layout(shape), {}), {})]
    if any(isinstance(entry, Resumed) and entry.upgrade for entry in entries):
        found += [*past.visits, *past.outcomes, *past.opened]
    if found and not replays():
        raise divergence(found[0], f"the flow has changed where this run has been already. {BOTH_WAYS}")


def _given_up(step: Step) -> Construct | None:
    """The `recover` whose handler this is."""
    return next((made for made, arm in step.part.trail[-1:] if (made.kind, arm) == ("recover", "handler")), None)


def _inside(was: Step, now: Step) -> list[str]:
    """The nodes of a subflow, if it has changed."""
    before, after = was.part.inner, now.part.inner
    if before is None or after is None or before.shape == after.shape:
        return []
    return list(_nodes(after, f"{now.prefix}{now.part.own}/"))


def _nodes(layout: Layout, prefix: str) -> Iterator[str]:
    for own, part in layout.parts.items():
        yield from _nodes(part.inner, f"{prefix}{own}/") if part.inner else [prefix + own]


def _behind_goto(visit: Visit, now: Step, matching: Matching) -> list[str]:
    """The new targets of a graph's node that lie on a way to where it went."""
    went = {*visit.goto, *(send.to for send in visit.sends)}
    graphs = [(made, name) for made, name in now.part.trail if made.kind == "graph"]
    if not went or not graphs or not (former := matching.former(graphs[-1][0])):
        return []
    graph, name = graphs[-1]
    new = [to for to in graph.targets(name, "goto") if to not in former[0].arms and to not in went]
    return [now.prefix + own for to in new if went & graph.reached_from(to) for own in graph.arms.get(to, ())]
