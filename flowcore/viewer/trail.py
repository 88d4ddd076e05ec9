"""The path that a run took through its flow's diagram."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from flowcore.core import enclosing, without_attempts
from flowcore.journal import Decision, Recording, Visit
from flowcore.viewer.diagram import Arrow, Box, Diagram
from flowcore.viewer.story import Status, Step

Reached: TypeAlias = Status | Literal["skipped"]

_GRAVEST_FIRST: tuple[Reached, ...] = ("failed", "waiting", "unfinished", "cancelled", "undone", "done", "skipped")
_NAMESAKE = re.compile(r"~\d+$")


class Mark(NamedTuple):
    """What became of a box. `times` counts its rounds, items and sends.

    Of those, `retried` had more than one attempt, and `alike` ended as `status` says, which is the gravest.
    """

    status: Reached
    times: int = 0
    retried: int = 0
    alike: int = 1


def place_of(address: str) -> str:
    """The `Box.place` of an entry's address."""
    *outer, last = address.split("/")
    kept = [part for part in outer if ":" not in part and "=" not in part]
    own = last.startswith(("route:", "until:")) or (":" not in last and "=" not in last)
    return "/".join([*kept, last] if own else kept)


class Trail:
    def __init__(self, diagram: Diagram, recording: Recording, story: Iterable[Step]) -> None:
        self.marks: dict[Box, Mark] = {}
        self.taken: set[Arrow] = set()
        self._statuses: dict[str, dict[str, Status]] = defaultdict(dict)  # of each visit's last attempt, by place
        self._retried: dict[str, set[str]] = defaultdict(set)
        self._choices: dict[str, set[str]] = defaultdict(set)
        for step in story:
            if step.kind in ("node", "route") and not step.is_between_nodes:
                self._note(step)
        self._note_loops(recording.standing(Decision))
        for visit in recording.standing(Visit):
            if visit.kind == "join" and ":" not in visit.address.rpartition("/")[2]:  # an `each`, perhaps of nothing
                self._statuses.setdefault(place_of(visit.address), {visit.address: "done"})
        self._follow(diagram, entered=True, ends=recording.status == "done")

    def _note(self, step: Step) -> None:
        place, visit = place_of(step.address), without_attempts(step.address)
        if visit in self._statuses[place] or any(call.retry for call in step.calls):
            self._retried[place].add(visit)
        self._statuses[place][visit] = step.status
        if step.kind == "route":
            self._choices[place].update(step.targets)
            self._choices[_NAMESAKE.sub("", place)].update(step.targets)  # a graph's node may have several routers
        elif step.visit:
            targets = [*(step.visit.goto or [""]), *(send.to for send in step.visit.sends)]
            for at in (place, *enclosing(place)):
                self._choices[at].update(targets)

    def _note_loops(self, decisions: Iterable[Decision]) -> None:
        loops: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for decision in decisions:
            if decision.kind == "until":
                loops[place_of(decision.address)][decision.address.count("round:")].add(str(decision.value))
        for shared, nested in loops.items():
            for number, depth in enumerate(sorted(nested, reverse=True)):
                self._choices[f"{shared}@{number}"] = nested[depth]
                self._statuses[f"{shared}@{number}"] = {"": "done"}

    def _follow(self, diagram: Diagram, entered: bool, ends: bool) -> None:
        for box in diagram.boxes:
            self.marks[box] = Mark("done") if box.kind == "start" and entered else self._mark(box)
        out_of = defaultdict(list)
        for arrow in diagram.arrows:
            out_of[arrow.source].append(arrow)
            recovered = arrow.kind == "error" and self.marks[arrow.target].status != "skipped"
            if recovered and self.marks[arrow.source].status != "failed":  # as when its time ran out
                failures = self.marks[arrow.target].times
                self.marks[arrow.source] = self.marks[arrow.source]._replace(status="failed", alike=failures)
        todo = [box for box in diagram.boxes if self.marks[box].status != "skipped"]
        for box in todo:
            for arrow in filter(self._chosen, out_of[box]):
                target = arrow.target
                if self.marks[target].status == "skipped" and target.kind in ("junction", "end" if ends else ""):
                    self.marks[target] = Mark("done")
                    todo.append(target)
                if self.marks[target].status != "skipped":
                    self.taken.add(arrow)

    def _mark(self, box: Box) -> Mark:
        own = self._statuses.get(box.place or "", {})
        status = _gravest(own.values())
        if box.inside:
            status = status if own else _gravest(self._within(box.inside))
            self._follow(box.inside, entered=status != "skipped", ends=status == "done")
        alike = sum(ended == status for ended in own.values())
        return Mark(status, len(own), len(self._retried.get(box.place or "", ())), alike or 1)

    def _within(self, diagram: Diagram) -> Iterator[Status]:
        """What became of the work in a frame. Where a fallback took over, that is what became of the fallback."""
        errors = (arrow for arrow in diagram.arrows if arrow.kind == "error")
        recovered = {arrow.source for arrow in errors if self._statuses.get(arrow.target.place or "")}
        for box in diagram.boxes:
            own = self._statuses.get(box.place or "", {})
            if box not in recovered:
                yield from self._within(box.inside) if box.inside and not own else own.values()

    def _chosen(self, arrow: Arrow) -> bool:
        source = arrow.source
        if arrow.kind == "error":
            return True  # if its target was reached, this is how
        statuses = {self.marks[source].status, *self._statuses.get(source.place or "", {}).values()}
        if statuses.isdisjoint(("done", "undone")):
            return False
        if arrow.when is None:
            return True
        place, value, others = arrow.when
        return value in self._choices[place] if value is not None else not self._choices[place] <= set(others)


def _gravest(statuses: Iterable[Status]) -> Reached:
    found = set(statuses)
    return next((status for status in _GRAVEST_FIRST if status in found), "skipped")
