"""Which part of a new flow is which of the old one, and so where each recorded address lies now.

An address moves when its node is renamed. It also moves when a namesake comes or goes before it, and when the wrapper
or the decision that it belongs to is named after a first node which is first no longer.
"""

import re
from collections import Counter
from collections.abc import Mapping

from flowcore.core.history.layout import Construct, Layout, Part

_ATTEMPT = re.compile(r"(attempt:\d+)(.*)")
_NAMED_AFTER_A_PART = re.compile(r"(undo:|sends:|route:|joins:|)([^#]*)(.*)")


class Matching:
    """`renamed` maps names, or the segments of namesakes such as `pay~2`. `unsure` has those that could be another."""

    def __init__(self, old: Layout, new: Layout, renamed: Mapping[str, str]) -> None:
        self.old, self.new = old, new
        self.parts, self.unsure = _pairs(old, new, renamed)
        self.inner = {
            own: Matching(before, after, renamed)
            for own, to in self.parts.items()
            if (before := old.parts[own].inner) and (after := new.parts[to].inner)
        }
        # A graph's node may become a group of nodes, or the other way. This has the one in the group that it is.
        self.regrouped = {
            own: _namesake_inside(old.parts[own], new.parts[to], renamed)
            for own, to in self.parts.items()
            if own not in self.inner and old.parts[own].is_group != new.parts[to].is_group
        }
        self.constructs: dict[Construct, Construct] = {}
        free = list(new.constructs)
        for made in old.constructs:
            kept = {self.parts[own] for own in made.members if own in self.parts}
            alike = [one for one in free if one.kind == made.kind and not kept.isdisjoint(one.members)]
            if alike:
                self.constructs[made] = min(alike, key=lambda one: len(kept ^ {*one.members} & {*self.parts.values()}))
                free.remove(self.constructs[made])
        self._segments = {was.own: now.own for was, now in self.constructs.items() if was.kind != "retry"}
        for was, now in self.constructs.items():
            for source, own in was.routes.items():
                name = new.parts[to].name if (to := self.parts.get(was.arms.get(source, [""])[0])) else source
                self._segments |= {own: now.routes[name]} if name in now.routes else {}
        # A decision that is gone must not be taken for one that has its segment now.
        self._segments = {own: f"{own}~gone" for own in old.deciders if own in new.deciders} | self._segments

    def names(self) -> dict[str, str]:
        """The nodes that were renamed."""
        pairs = ((self.old.parts[own].name, self.new.parts[to].name) for own, to in self.parts.items())
        found = {was: now for was, now in pairs if was != now}
        return found | {was: now for inner in self.inner.values() for was, now in inner.names().items()}

    def former(self, construct: Construct) -> "tuple[Construct, Matching] | None":
        """The old flow's form of a new one's combinator or graph, and the matching of the layouts that have them."""
        found = [(was, self) for was, now in self.constructs.items() if now is construct]
        return next(filter(None, (*found, *(inner.former(construct) for inner in self.inner.values()))), None)

    def is_new(self, path: list[str]) -> bool:
        """Whether the part with these segments, outermost first, is none of the old flow's."""
        own = next((own for own, to in self.parts.items() if to == path[0]), None)
        if own in self.regrouped:
            return self.regrouped[own] is None or path[1:] not in ([], [self.regrouped[own]])
        return own is None or (len(path) > 1 and (own not in self.inner or self.inner[own].is_new(path[1:])))

    def is_unsure(self, address: str) -> bool:
        matching: Matching | None = self
        for step in self.old.steps(address) or ():
            if matching is None or step.part.own in matching.unsure:
                return matching is not None
            matching = matching.inner.get(step.part.own)
        return False

    def moved(self, address: str) -> str:
        """A part that is gone keeps its address, unless a namesake has taken that."""
        head, slash, rest = address.partition("/")
        if attempt := _ATTEMPT.fullmatch(head):
            return self._attempt(attempt[1], attempt[2], rest)
        if head in self._segments:
            return self._segments[head] + slash + rest
        named = _NAMED_AFTER_A_PART.fullmatch(head)
        if named is None or named[2] not in self.old.parts:
            return head + slash + (self.moved(rest) if head.startswith(("round:", "send:")) else rest)
        own = to = named[2]
        if own in self.regrouped and not named[1]:
            return self._regrouped(own, address[len(own) :])
        while own not in self.parts and to in self.new.parts:
            to = f"{to}~gone"
        rest = self.inner[own].moved(rest) if rest and own in self.inner else rest
        return named[1] + self.parts.get(own, to) + named[3] + slash + rest

    def _regrouped(self, own: str, rest: str) -> str:
        inside, to = self.regrouped[own], self.parts[own]
        if not self.old.parts[own].is_group:
            return f"{to}/{inside}{rest}" if inside else f"{to}~gone{rest}"
        found = inside and re.match(rf"/{re.escape(inside)}($|[/#])", rest)
        return to + rest[len(inside or "") + 1 :] if found else f"{to}~gone{rest}"

    def _attempt(self, number: str, own: str, rest: str) -> str:
        named = {segment.rpartition(":")[2].partition("#")[0] for segment in rest.split("/")}
        for was, now in self.constructs.items():
            if was.kind == "retry" and was.own == own and not named.isdisjoint(was.members):
                first, new_first = was.members[0], now.members[0]
                for form in ("undo:{}", "{}/backoff:/"):
                    if rest == form.format(first) or (form[-1] == "/" and rest.startswith(form.format(first))):
                        return f"{number}{now.own}/{form.format(new_first)}{rest[len(form.format(first)) :]}"
                return f"{number}{now.own}/{self.moved(rest)}"
        return f"{number}{own}/{self.moved(rest)}"


def _namesake_inside(was: Part, now: Part, renamed: Mapping[str, str]) -> str | None:
    for part in layout.parts.values() if (layout := was.inner or now.inner) else ():
        old, new = (part.name, now.name) if was.is_group else (was.name, part.name)
        if renamed.get(old, old) == new:
            return part.own
    return None


def _pairs(old: Layout, new: Layout, renamed: Mapping[str, str]) -> tuple[dict[str, str], set[str]]:
    """Each old segment with its new one, and the old segments of which that is only a guess."""
    names = {part.name for part in old.parts.values()}

    def name_now(part: Part) -> str:
        to = renamed.get(part.name, part.name)
        is_here = any(other.name == to for other in new.parts.values())
        return to if is_here and (to not in names or to in renamed) else part.name

    given = {own: to for own, to in renamed.items() if own in old.parts and to in new.parts}
    given = {own: to for own, to in given.items() if old.parts[own].name == new.parts[to].name or "~" in own + to}
    was = [(own, name_now(part)) for own, part in old.parts.items() if own not in given]
    now = [(own, part.name) for own, part in new.parts.items() if own not in given.values()]
    found, unsure = _aligned(was, now)
    return given | found, unsure


def _aligned(was: list[tuple[str, str]], now: list[tuple[str, str]]) -> tuple[dict[str, str], set[str]]:
    """Each is a list of segments with their names. Namesakes are told apart by the last unique name before them."""
    counts = [Counter(name for _, name in parts) for parts in (was, now)]
    unique = {name for name, count in counts[0].items() if count == counts[1][name] == 1}

    def stretches(parts: list[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = {}
        behind = ""
        for own, name in parts:
            behind = name if name in unique else behind
            found.setdefault((name, behind), []).append(own)
        return found

    old, new, pairs, unsure = stretches(was), stretches(now), dict[str, str](), set[str]()
    for stretch, owns in old.items():
        if len(owns) == len(new.get(stretch, ())):
            pairs.update(zip(owns, new[stretch], strict=True))
    for name in counts[0].keys() - unique:
        left = [own for own, its in was if its == name and own not in pairs]
        free = [own for own, its in now if its == name and own not in pairs.values()]
        pairs.update(zip(left, free, strict=False))
        unsure.update(left if free and len(left) != len(free) else ())
    return pairs, unsure
