"""Finding the way through a changed graph to where a run went in the old one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from flowcore.core.flow import START
from flowcore.core.history.layout import Construct
from flowcore.core.history.matching import Matching
from flowcore.core.history.recall import Recall

_TURNS = r"((round|send):\d+/)*"


class Detours:
    """The `old` and the `new` form of one graph, for a fiber under `prefix` that `has` these past visits."""

    def __init__(self, past: Recall, old: Construct, matching: Matching, new: Construct, prefix: str, has: int) -> None:
        self._moved = matching.moved
        self._past, self._old, self._new, self._prefix, self._has = past, old, new, prefix, has
        self._renamed = past.upgrade.renamed
        self._old_names = {self._renamed.get(name, name): name for name in (START, *old.arms)}

    def choose(self, source: str, targets: list[str]) -> list[str]:
        """Those of `source`'s `targets` that lead, through new nodes alone, to where the run went from here."""
        new, known = self._new, self._old_names
        sources = [source] if source in known else [name for name in known if source in self._ahead(new.targets(name))]
        since = {name: self._last_visit(name) for name in sources}
        latest = max(since, key=since.__getitem__, default=START)
        wanted = set(self._went(known[latest], since.get(latest, 0), set()))
        chosen = [to for to in targets if to in wanted]
        wanted -= {*chosen, *self._ahead([to for to in new.targets(source, "edge") if to not in targets])}
        for to in targets:
            if wanted & (ahead := self._ahead([to])):
                chosen.append(to)
                wanted -= ahead
        return chosen

    def _ahead(self, names: list[str]) -> set[str]:
        """These nodes, and those that they lead to through new ones."""
        added = self._new.arms.keys() - self._old_names.keys()
        return {to for name in names for to in self._new.reached_from(name, added)}

    def _last_visit(self, name: str) -> int:
        here = self._in_any_round(self._segment(self._old_names[name]), "(/.*)?")
        found = (
            at for address, (at, _) in self._past.visits.items() if self._has >> at & 1 and here.fullmatch(address)
        )
        return max(found, default=0 if name == START else -1)

    def _went(self, name: str, since: int, seen: set[str]) -> Iterator[str]:
        """Where the old node `name` led on its first visit from the position `since`, past the nodes that are gone."""
        own, decided = self._segment(name), self._past.upgrade.decided
        since, visit = self._first(self._past.visits, own, since)
        gotos = decided.get(visit.address if visit else self._prefix + own, visit.goto if visit else ())
        went = [*gotos, *(send.to for send in (visit.sends if visit else ()))]
        if not gotos:
            went += self._old.targets(name, "edge")
        if not gotos and name in self._old.routes:
            _, route = self._first(self._past.decisions, router := self._moved(self._old.routes[name]), since)
            went += decided.get(self._prefix + router, decided.get(route.address, route.value) if route else ())
        for to in went:
            if (now := self._renamed.get(to, to)) in self._new.arms or to not in self._old.arms:
                yield now
            elif to not in seen:
                yield from self._went(to, since, seen | {to})

    def _first(self, table: Mapping[str, tuple[int, Any]], segment: str, since: int) -> tuple[int, Any]:
        """The first entry of this graph with that segment, in any round."""
        here = self._in_any_round(segment)
        return next((found for at, found in table.items() if found[0] >= since and here.fullmatch(at)), (since, None))

    def _in_any_round(self, segment: str, rest: str = "") -> re.Pattern[str]:
        return re.compile(re.escape(re.sub(f"{_TURNS}$", "", self._prefix)) + _TURNS + re.escape(segment) + rest)

    def _segment(self, name: str) -> str:
        """The segment under which the recording now has the old node `name`."""
        return self._moved(self._old.arms.get(name, [START])[0])
