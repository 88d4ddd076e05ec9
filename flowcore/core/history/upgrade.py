"""Upgrade: working out how a run's past fits a changed flow, so that it can stand while the future follows that flow.

This only makes a plan. The plan is stored in the `Resumed` entry, and resumes and replays follow it without judgement.
The resume still has to account for every recorded effect before it goes live, so a wrong plan is a refusal.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import attrs

from flowcore.core.addresses import enclosing
from flowcore.core.errors import Divergence, FlowError, did_you_mean, divergence, text_of
from flowcore.core.history.layout import Layout
from flowcore.core.history.matching import Matching
from flowcore.core.history.recall import TO_SUPERSEDE
from flowcore.core.history.recorded import RecordedPast, shape_of
from flowcore.core.history.removed import without_item
from flowcore.core.history.survey import Survey
from flowcore.core.history.unseen import unseen_changes
from flowcore.core.machine import Decision, Entry, Opened, Outcome, Past, Resumed, Upgrade, Visit, addresses_of


def check_renamed(renamed: Any, shape: dict[str, Any]) -> None:
    """An old name that a run does not have is no mistake, since one mapping serves all of a worker's runs."""
    if not isinstance(renamed, Mapping) or not all(isinstance(name, str) for pair in renamed.items() for name in pair):
        raise FlowError(f"renamed is a dict from each node's old name to its new one, not {renamed!r}.")
    names = {name for part in Layout(shape).all_parts() for name in (part.name, part.own)}
    for old, new in renamed.items():
        if new not in names:
            raise FlowError(
                f"renamed maps {old!r} to {new!r}, which is no node of the flow. {did_you_mean(new, sorted(names))}"
            )


def plan_upgrade(
    entries: Sequence[Entry], shape: dict[str, Any], renamed: Mapping[str, str], rehearse: Callable[[Past], None]
) -> Resumed:
    """The upgrade of a run to the flow with this `shape`, and what it makes void. `rehearse` runs that flow."""
    return _Planner(entries, shape, renamed).plan(rehearse)


class _Planner:
    def __init__(self, entries: Sequence[Entry], shape: dict[str, Any], renamed: Mapping[str, str]) -> None:
        self.entries, was = entries, shape_of(entries)
        self.matching = matching = Matching(Layout(was), Layout(shape), {} if was == shape else renamed)
        before = RecordedPast(entries)
        earlier = next((one.upgrade for one in entries[::-1] if isinstance(one, Resumed) and one.upgrade), Upgrade())
        addresses = {at for entry in before.entries for at in addresses_of(entry)}
        addresses |= {*earlier.skipped, *earlier.decided}
        moved = {at: to for at in sorted(addresses) if (to := matching.moved(at)) != at}
        self.origin = {to: at for at, to in moved.items()}

        def move(addresses: Sequence[str]) -> tuple[str, ...]:
            return tuple(moved.get(at, at) for at in addresses)

        self.earlier = earlier = Upgrade(
            skipped=move(earlier.skipped),
            removed=move(earlier.removed),
            renamed=matching.names(),
            moved=moved,
            decided={moved.get(at, at): value for at, value in earlier.decided.items()},
            order=move(earlier.order),
            saw={matching.moved(at): move(saw) for at, saw in earlier.saw.items()},
        )
        self.past = past = RecordedPast(entries, Resumed(0.0, upgrade=earlier))
        self.undos = [made.value for _, made in past.decisions.values() if made.kind == "undo"]
        self.undone = {at for undo in self.undos for at in undo["visits"]}
        self.finished = [at for at in past.visits if self._is_outermost(at)]

    def plan(self, rehearse: Callable[[Past], None]) -> Resumed:
        new = self.matching.new
        for entry in self._at_stake():
            if new.steps(entry.address) is None:
                raise self._gone(entry, "is gone")
            if self.matching.is_unsure(was := self.origin.get(entry.address, entry.address)):
                own = (self.matching.old.steps(was) or [])[-1].part.own
                raise divergence(
                    was,
                    f"node {entry.node!r} {_did(entry)}, and the flow now has more or fewer nodes of that name. "
                    f"Say which it is, as in renamed={{{own!r}: {own!r}}}, where {entry.node + '~2'!r} is the second.",
                )
        removed = {at for at in self.finished if new.steps(at) is None and self._is_kept(at)}
        order = self._order()
        while True:
            upgrade = attrs.evolve(self.earlier, removed=tuple(at for at in order if at in removed), order=order)
            rehearse(survey := Survey(self.entries, Resumed(0.0, upgrade=upgrade), self.matching))
            unmet = [
                at for at in self.finished if self.past.visits[at][0] not in survey.met and self._is_kept(at, survey)
            ]
            more = survey.out_of_order - removed - self.undone or {*unmet} - removed
            if more and isinstance(error := survey.failure, Exception):
                raise divergence(
                    min(more, key=self.finished.index),
                    f"the code fails before this, with {type(error).__name__}: {text_of(error)}. {TO_SUPERSEDE}",
                )
            if not more:
                return self._settle(survey, upgrade)
            removed |= more

    def _settle(self, survey: Survey, upgrade: Upgrade) -> Resumed:
        for entry in self._at_stake():
            if not self._was_reached(survey, entry.address):
                raise self._gone(entry, "is no longer where the run came to it")
        left_out = {at for at in survey.confirmed if ":" not in at.rpartition("/")[2]}
        for at in sorted({at for at in left_out if not survey.is_new_node(at)} | survey.confirmed & survey.undecided):
            raise divergence(
                at,
                "this had yet to run, and it now comes before work that is done. An upgrade would leave it out, so "
                f"put it back. {TO_SUPERSEDE}",
            )
        left_out |= {to for at in survey.confirmed for to in survey.bypassed.get(at, ()) if survey.is_new_node(to)}
        left_out |= {at for _, added in unseen_changes(self.past, self.matching, self.origin) for at in added}
        left_out |= survey.skipped
        future = survey.guessed - survey.confirmed - survey.skipped
        decided = {
            at: value
            for at, value in survey.decided.items()
            if at not in future and at.removesuffix("/items:") not in future
            if at not in survey.decisions or survey.decisions[at][1].value != value
        }
        void = [
            position
            for position, entry in survey.addressed()
            if (entry.address in future if isinstance(entry, Decision) else self._is_lost(survey, position, entry))
        ]
        saw = dict(self._views(survey))
        # Where work that has not finished lies between them, a removed visit stays ahead of its old neighbours.
        order = self._with_early(upgrade.order, survey.removed.addresses - survey.removed.reordered)
        upgrade = attrs.evolve(upgrade, skipped=tuple(sorted(left_out)), decided=decided, order=order, saw=saw)
        return Resumed(0.0, tuple(void), upgrade=upgrade)

    # What must not be lost.

    def _at_stake(self) -> Iterator[Outcome | Opened]:
        """The unsafe effects, and the questions that are open."""
        yield from (outcome for _, outcome in self.past.outcomes.values() if not outcome.safe)
        for address, (*_, (_, last)) in self.past.opened.items():
            if address not in self.past.outcomes and last.why in ("started", "question"):
                yield last

    def _was_reached(self, survey: Survey, address: str) -> bool:
        """Whether the flow came to the node that made this effect, or passed over the failed flow that it was in."""
        finished = (at for at in enclosing(address) if at in self.past.visits and self._is_outermost(at))
        if (visit := next(finished, None)) in survey.removed.addresses:
            return visit in survey.came_to
        return survey.met.issuperset(survey.positions_of(address)) or self._has_begun(survey, address)

    def _has_begun(self, survey: Survey, address: str) -> bool:
        """Whether the survey came to the unfinished node that `address` is in."""
        steps = self.matching.new.steps(address)
        return bool(steps and steps[-1].prefix + steps[-1].part.own in survey.entered)

    def _gone(self, entry: Outcome | Opened, how: str) -> Divergence:
        address = self.origin.get(entry.address, entry.address)
        parts = [step.part for step in self.matching.old.steps(address) or ()]
        names = {part.name for part in self.matching.new.all_parts()}
        name = next((part.name for part in parts if part.name not in names), entry.node)
        advice = f"If it was renamed, pass renamed={{{name!r}: 'its new name'}}. " if how == "is gone" else ""
        return divergence(
            address,
            f"node {name!r} {_did(entry)}, and it {how}. {advice}Otherwise put it back until this run has ended.",
        )

    def _is_lost(self, survey: Survey, position: int, entry: Any) -> bool:
        """Whether this is the safe work of an unfinished node that the flow no longer comes to."""
        if position in survey.met or survey.was_passed_over(position, entry.address):
            return False
        return isinstance(entry, Visit) or not self._has_begun(survey, entry.address)

    # The past's writes.

    def _is_outermost(self, address: str) -> bool:
        visits = self.past.visits
        outer = (visits[at][1].kind for at in enclosing(address) if at in visits)
        return visits[address][1].kind in ("node", "patch") and "node" not in outer

    def _is_kept(self, address: str, survey: Survey | None = None) -> bool:
        """Whether a visit's writes count: they were not undone, and were not to the state of a subflow that is gone."""
        inputs = [at for outer in enclosing(address) if (at := f"{outer}/input:") in self.past.visits]
        if survey is None:
            return address not in self.undone and all(self.matching.new.steps(at) is not None for at in inputs)
        position, _ = self.past.visits[address]
        is_failed = address in self.undone or survey.was_passed_over(position, address)
        return not is_failed and all(self.past.visits[at][0] in survey.met for at in inputs)

    def _order(self) -> tuple[str, ...]:
        """The order in which the old flow merged the finished visits."""
        old = self.matching.old

        def place(at: str) -> list[int]:
            each, _, item = at.rpartition("/item")
            _, items = self.past.decisions.get(f"{each}/items:", (0, None))
            index = items and (items.value["keys"].index(item[1:]) if item[0] == "=" else int(item[1:]))
            return [*old.sort_key(self.origin.get(at, at).removesuffix("#patch")), index or 0]

        early = {*self.earlier.removed, *(at for at in self.finished if old.steps(self.origin.get(at, at)) is None)}
        order = self._with_early(sorted(self.finished, key=lambda at: [] if at in early else place(at)), early)
        # An earlier upgrade kept the order of its own past, wherever no later visit came in between.
        rank = {at: number for number, at in enumerate(self.earlier.order)}
        stretches = groupby(order, rank.__contains__)
        return tuple(at for _, stretch in stretches for at in sorted(stretch, key=lambda at: rank.get(at, 0)))

    def _with_early(self, order: Sequence[str], early: set[str]) -> tuple[str, ...]:
        """`order`, but with the `early` visits where removed ones are written: just behind what they followed."""
        visits, rank = self.past.visits, {at: number for number, at in enumerate(order)}
        behind: dict[str, int] = {}
        for at, (_, visit) in visits.items():
            is_fixed = at in rank and at not in early
            behind[at] = rank[at] if is_fixed else max((behind.get(one, -1) for one in visit.after), default=-1)
        return tuple(sorted(order, key=lambda at: (behind[at], at in early)))

    def _views(self, survey: Survey) -> Iterator[tuple[str, tuple[str, ...]]]:
        """What each node that had begun saw, where the new flow would show it something else."""
        views: dict[tuple[str, int], tuple[str, ...] | None] = {}  # The items of an `each` all see the same.
        for address, has in survey.entered.items():
            if (key := (without_item(address), has)) not in views:
                views[key] = self._view(survey, address, has)
            if (saw := self.earlier.saw.get(key[0], views[key])) is not None:
                yield key[0], saw

    def _view(self, survey: Survey, address: str, has: int) -> tuple[str, ...] | None:
        removed, was, began = survey.removed, self._origin_of(address), min(survey.work[address])
        its_undos = (undo for undo in self.undos if any(at.startswith(f"{address}/") for at in undo["effects"]))
        undone_before = self.undone - {at for undo in its_undos for at in undo["visits"]}
        had_no_place = set(self.earlier.removed)

        def saw(at: str) -> bool:
            is_upstream = None if at in had_no_place else self.matching.old.is_upstream(self.origin.get(at, at), was)
            if is_upstream is None:
                return bool(removed.bits[at] & has)
            return is_upstream and at not in undone_before and self.past.visits[at][0] < began

        scope = removed.scope_of(address)
        seen = list(filter(saw, removed.listed(-1, scope)))
        return None if seen == removed.listed(has, scope) else tuple(seen)

    def _origin_of(self, address: str) -> str:
        """A node that has not finished has no entry at its own address."""
        depth = address.count("/") + 1
        inside = (was for now, was in self.origin.items() if now.startswith(f"{address}/"))
        return "/".join(next(inside, address).split("/")[:depth])


def _did(entry: Outcome | Opened) -> str:
    is_question = isinstance(entry, Opened) and entry.why == "question"
    return "has a question open" if is_question else f"made the unsafe effect {entry.kind}"
