"""A survey: a rehearsal that finds where a run's recorded work lies in a changed flow. Its log is thrown away.

It leaves out each node that the recording does not have, and steers each decision towards recorded work. Such a guess
is confirmed if recorded work then turns up downstream of it, which shows that it is in the run's past.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from flowcore.core.addresses import enclosing
from flowcore.core.history.detours import Detours
from flowcore.core.history.layout import Construct, Decider
from flowcore.core.history.matching import Matching
from flowcore.core.history.recall import Write
from flowcore.core.history.removed import without_item
from flowcore.core.history.resume import OF_NO_CONSEQUENCE, Resume
from flowcore.core.machine import Cause, Decision, Due, Entry, Fiber, Job, Opened, Outcome, Resumed, Steps, Visit

_ROUNDS = re.compile(r"round:\d+/")
_NO_ITEMS: dict[str, Any] = {"items": [], "keys": None}


class Survey(Resume):
    """`coming` has the upgrade as far as it is known. Addresses are the new flow's."""

    def __init__(self, entries: Sequence[Entry], coming: Resumed, matching: Matching) -> None:
        super().__init__(entries, {}, 0.0, lambda kind: None, coming=coming)
        self.matching, self.layout = matching, matching.new
        self.confirmed: set[str] = set()
        self.guessed: set[str] = set()
        self.entered: dict[str, int] = {}  # This has each node that had begun, with the past visits that it has now.
        self.came_to: set[str] = set()  # These are the finished visits whose nodes the flow came to.
        self.undecided: set[str] = set()  # The old flow had these decisions too, and had yet to make them.
        self.out_of_order: set[str] = set()
        self.bypassed: dict[str, list[str]] = {}  # A decision that stands leads past these new nodes.
        self.work: dict[str, list[int]] = {}  # This has the positions of the recorded work at or under each address.
        self.failure: BaseException | None = None
        self._guesses: dict[Cause, str] = {}
        self._behind_work: set[Cause | None] = {None}
        self._since_work: set[str] = set()

    def begin(self, root: Fiber) -> None:
        super().begin(root)
        # A node that sleeps has begun, although it has no outcome yet.
        sleeps = [(at, one) for at, one in enumerate(self.entries) if isinstance(one, Due) and one.is_sleep]
        asleep = [(at, one) for at, one in sleeps if one.address not in self.outcomes]
        for position, entry in sorted([*self.addressed(), *asleep]):
            if "/backoff:/" not in entry.address and _is_work(entry):
                for address in ("", *enclosing(entry.address), entry.address):
                    self.work.setdefault(address, []).append(position)

    # Nothing is compared, since the resume that follows does that.

    def check(self, job: Job, entry: Outcome | Opened, advice: str = "") -> None:
        pass

    def is_new(self, draft: Any) -> bool:
        return not self.is_of_other_code(draft)

    def catch_up(self, root: Fiber) -> None:
        self.failure = root.error

    # Nodes.

    def enter(self, fiber: Fiber, address: str, name: str, write: Write) -> Steps[None] | None:
        if address in self.visits:
            self._confirm(fiber)
            self.came_to.add(address)
            if self.removed.needs[address] & ~self.removed.had_by(fiber):
                self.out_of_order.add(address)
            self._steer_gotos(fiber, address, self.visits[address][1])
        elif address in self.work:
            self._confirm(fiber)
            self.entered[address] = self.removed.had_by(fiber)
        elif not self._may_have_raised(address):
            self.reach(fiber, address, name)
            return self._guess_left_out(fiber, address, name, write)
        return super().enter(fiber, address, name, write)

    def skip(self, fiber: Fiber, prefix: str, undo: str) -> Steps[None] | None:
        if undo in self.decisions:
            self._confirm(fiber)
        return super().skip(fiber, prefix, undo)

    def _guess_left_out(self, fiber: Fiber, address: str, name: str, write: Write) -> Steps[None]:
        scope = re.sub(r"(/arm:[^/]*)*(/call:\d+)?/$", "", self.removed.scope_of(address))
        is_over = all(position in self.met for position in reversed(self.work.get(scope, ())))
        if is_over or _ROUNDS.sub("", address) in self._since_work or without_item(address) != address:
            # The job never starts, so the fiber waits here unless the recording cancels it.
            yield from fiber.scheduler.checkpoint(fiber, f"{address}#future", name, due=True) or ()
        self._since_work.add(_ROUNDS.sub("", address))
        self._guess(fiber, address)
        self._steer_gotos(fiber, address, None)
        yield from self._leave_out(fiber, address, write)

    def _may_have_raised(self, address: str) -> bool:
        """A node that raised at once left no entry, but the `recover` around it did. It must raise again."""
        steps = self.layout.steps(address) or []
        recovers = [made.shape["id"] for step in steps for made, arm in step.part.trail if made.kind == "recover"]
        undos = (f"{outer}undo:{own}" for own in recovers for outer in ("", *(f"{at}/" for at in enclosing(address))))
        return not self.is_new_node(address) and any(undo in self.decisions for undo in undos)

    def is_new_node(self, address: str) -> bool:
        """A flow that a node calls has no recorded shape, so any node in it may be new."""
        path = [step.part.own for step in self.layout.steps(address) or ()]
        return address in self.skipped or "/call:" in address or self.matching.is_new(path)

    def _guess(self, fiber: Fiber, address: str) -> None:
        fiber.causes = Cause(0, None, fiber.causes)
        self._guesses[fiber.causes] = address
        self.guessed.add(address)

    def _confirm(self, fiber: Fiber) -> None:
        self._since_work.clear()
        todo = [fiber.causes]
        while todo:
            if (cause := todo.pop()) not in self._behind_work and cause is not None:
                self._behind_work.add(cause)
                todo += cause.earlier
                if cause in self._guesses:
                    self.confirmed.add(self._guesses[cause])

    # Decisions.

    def decide(self, fiber: Fiber, address: str, ask: Callable[[], Any] | None) -> Any:
        prefix, recorded = address[: address.rfind("/") + 1], self.decision(address)
        if ask is None:  # These are the items of an `each`.
            if address in self.decisions:
                self._confirm(fiber)
                self.entered[prefix[:-1]] = self.removed.had_by(fiber)
                return recorded
            self._guess(fiber, prefix[:-1])
            return self.decided.setdefault(address, _NO_ITEMS)
        self._guess(fiber, address)
        if (decider := self.layout.decider(address)) is None:  # It is in a flow that a node calls.
            value = _try(ask, "until:" in address or []) if recorded is None else recorded
        elif decider.construct.kind == "loop":
            outer, _, number = prefix[:-1].rpartition("round:")
            goes_on = self._has_work(f"{outer}round:{int(number) + 1}/", decider.construct.members)
            value = not goes_on and recorded is not False
        else:
            made, chosen = decider.construct, _try(ask, [])
            if made.kind == "branch":
                value = self._case(prefix, made, recorded, chosen)
            else:
                value = self._route(fiber, prefix, decider, recorded)
            ahead = {*value}
            for to in value if made.kind == "graph" else ():
                ahead |= made.reached_from(to, made.arms.keys() - {decider.source})
            self.bypassed[address] = [prefix + own for to in chosen if to not in ahead for own in made.arms.get(to, ())]
        if recorded is None and decider is not None and self._is_old(decider):
            self.undecided.add(address)
        self.decided[address] = value
        return value

    def _is_old(self, decider: Decider) -> bool:
        if (old := self.matching.former(decider.construct)) is None or not decider.source:
            return old is not None
        names = {new: was for was, new in self.upgrade.renamed.items()}
        return names.get(decider.source, decider.source) in old[0].routes

    def _has_work(self, prefix: str, members: Sequence[str]) -> bool:
        inside = (self.entries[position] for position in self.work.get(prefix[:-1], ()))
        parts = (re.sub(r"^((round|attempt|send):[^/]*/)*", "", one.address[len(prefix) :]) for one in inside)  # type: ignore[union-attr]
        return any(part.partition("/")[0] in members for part in parts)

    def _case(self, prefix: str, branch: Construct, recorded: list[str] | None, chosen: list[str]) -> list[str]:
        """The case that has recorded work, or else the recorded one. A new case will do if all of it is left out."""

        def arm_of(label: str) -> list[str]:
            return branch.arms.get(label if label in branch.arms else None, [])

        labels = [*(recorded or ()), *chosen, *(label for label in branch.arms if label is not None), "(default)"]
        if with_work := [label for label in labels if self._has_work(prefix, arm_of(label))]:
            return with_work[:1]
        new = [label for label in chosen if all(self.is_new_node(prefix + own) for own in arm_of(label))]
        return [label for label in (new if recorded is None else recorded) if arm_of(label)]

    # Graphs.

    def _route(self, fiber: Fiber, prefix: str, decider: Decider, recorded: list[str] | None) -> list[str]:
        names = [self.upgrade.renamed.get(name, name) for name in recorded or ()]
        if recorded is not None and decider.targets.issuperset(names):
            return names
        return self._towards(fiber, prefix, decider.construct, decider.source, sorted(decider.targets))

    def _steer_gotos(self, fiber: Fiber, address: str, visit: Visit | None) -> None:
        step = next(reversed(self.layout.steps(address) or ()), None)
        vertices = [(made, arm) for made, arm in step.part.trail if made.kind == "graph"] if step else []
        if not vertices or step is None or step.prefix + step.part.own != address:
            return
        graph, name = vertices[-1]
        allowed, went = graph.targets(name, "goto"), [*visit.goto, *(s.to for s in visit.sends)] if visit else []
        went = self.decided.get(address, went)
        if (allowed or went) and not (went and {*went} <= {*allowed}):
            others = self._towards(fiber, step.prefix, graph, name, graph.targets(name, "edge", "route"), visit)
            chosen = self._towards(fiber, step.prefix, graph, name, allowed, visit)
            self.decided[address] = [] if others and not went else chosen

    def _towards(
        self, fiber: Fiber, prefix: str, graph: Construct, source: str, targets: list[str], visit: Visit | None = None
    ) -> list[str]:
        """Those of a node's `targets` that lead to where the run went, once the node has made this `visit`."""
        if (old := self.matching.former(graph)) is None:
            ahead = {to: [own for at in graph.reached_from(to) for own in graph.arms.get(at, ())] for to in targets}
            return [to for to in targets if self._has_work(prefix, ahead[to])][:1]
        has = self.removed.had_by(fiber) | (self.removed.bits[visit.address] if visit else 0)
        return Detours(self, *old, graph, prefix, has).choose(source, targets)


def _is_work(entry: Entry) -> bool:
    if isinstance(entry, Visit | Decision):
        return entry.kind in ("node", "input", "items")
    return not isinstance(entry, Outcome | Opened) or entry.kind not in OF_NO_CONSEQUENCE


def _try(ask: Callable[[], Any], otherwise: Any) -> Any:
    """A router may fail on a state that lacks the writes of the nodes that were left out."""
    with suppress(Exception):
        return ask()
    return otherwise
