"""What became of a run's unsafe effects: which are in doubt, and which happened though its state does not show them."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, Never

import attrs

from flowcore.core.addresses import enclosing, without_attempts
from flowcore.core.editions import edition
from flowcore.core.machine.drafts import DecisionDraft, entry_of
from flowcore.core.machine.entries import Decision, Ended, Entry, Forgotten, Opened, Outcome, Resumed, Visit, standing
from flowcore.core.machine.fiber import HERE
from flowcore.core.machine.retries import causes_since, outcomes_since
from flowcore.core.request import Effect
from flowcore.core.values import identity_of


class Doubts:
    """The unsafe effects that may or may not have happened, after the entries that it has been shown."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._addresses: dict[str, str] = {}  # Every attempt at one effect has the same key here.
        self.update(entries)

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(self._addresses.values())

    def update(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if isinstance(entry, Opened) and entry.why == "started":
                self._note(entry.address, True)
            elif isinstance(entry, Outcome) and not entry.safe and entry.source != "what_if":
                self._note(entry.address, entry.error is not None and entry.error.in_doubt)
            elif isinstance(entry, Ended):
                for waiting in entry.pending:
                    self._note(waiting.address, waiting.kind == "in_doubt")
            elif isinstance(entry, Resumed) and entry.upgrade:
                moved = [entry.upgrade.moved.get(address, address) for address in self.addresses]
                self._addresses = {without_attempts(address): address for address in moved}

    def _note(self, address: str, in_doubt: bool) -> None:
        if in_doubt:
            self._addresses[without_attempts(address)] = address
        else:
            self._addresses.pop(without_attempts(address), None)


def forgotten_after(
    entries: Sequence[Entry], before: tuple[Forgotten, ...] | None, kept: Container[str] | None = None
) -> tuple[Forgotten, ...]:
    """What a thread has forgotten once this turn of it is over. A failed flow leaves no writes, whatever it did.

    `kept` has the visits whose writes are in the last state. By default they are all that finished and were not undone.
    """
    actions: dict[str, Opened | Outcome] = {}
    undone: set[str] = set()
    finished: dict[str, bool] = {}  # This has each node that finished, and each subflow that began.
    failed = False
    for _, entry in standing(entries):
        if isinstance(entry, Outcome | Opened):
            actions[without_attempts(entry.address)] = entry
        elif isinstance(entry, Decision) and entry.kind == "undo":
            undone.update(entry.value["effects"])
            failed = True
        elif isinstance(entry, Visit) and entry.kind in ("node", "input"):
            finished[entry.address.removesuffix("/input:")] = entry.kind == "node"
    last = entries[-1]
    failed = failed or not (isinstance(last, Ended) and last.status == "done")
    earlier = {identity_of(old.kind, old.request): old for old in before or ()}
    earlier = {key: attrs.evolve(old, recent=old.recent and failed) for key, old in earlier.items()}
    new = {}
    for action in filter(_may_have_acted, actions.values()):
        key = identity_of(action.kind, action.request)
        earlier.pop(key, None)
        visit = next((outer for outer in enclosing(action.address) if outer in finished), None)
        if action.address in undone or visit is None or not (finished[visit] if kept is None else visit in kept):
            new[key] = Forgotten(action.kind, action.request)
    return tuple((earlier | new).values())


def forgotten() -> Effect[tuple[Forgotten, ...] | None, Never]:
    """The unsafe effects that led here, in this run or its thread, and that the state does not show.

    This gives None if there are none in this run, and no earlier turn of a thread says what came before it.
    """
    fiber = yield HERE
    made: dict[str, Any] = {}
    lost: dict[str, bool] = {}
    for cause in causes_since(None, fiber.causes) if fiber.scheduler.has_undone else ():
        if not isinstance(what := cause.what, Decision | DecisionDraft):
            made[what.address] = what
        else:  # What a retry keeps is not forgotten, since the next attempt gets its outcome.
            lost |= dict.fromkeys(what.value["effects"], True) | dict.fromkeys(what.value["kept"], False)
    actions: list[Any] = [
        entry_of(made[at]) for at, is_lost in lost.items() if is_lost and at in made and not made[at].safe
    ]
    own = tuple(Forgotten(action.kind, action.request) for action in actions if _may_have_acted(action))
    earlier = fiber.scheduler.rules.forgotten
    return (*(earlier or ()), *own) if own else earlier


def edition_of_last_reply() -> Effect[int, Never]:
    """A check on a reply changes no request, so even an old run makes it on the replies that are new."""
    if (own := edition()) > 1:
        return own
    fiber = yield HERE
    replies = [cause.what for cause in outcomes_since(None, fiber.causes)]
    return (replies[-1].edition if replies else None) or own


def _may_have_acted(entry: Opened | Outcome) -> bool:
    if isinstance(entry, Opened):
        return entry.why == "started"
    return not entry.safe and (entry.error is None or entry.error.in_doubt)
