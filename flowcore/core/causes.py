"""What led to a point in a run, and so what a later attempt must not do differently."""

from collections.abc import Iterable
from typing import Any

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.entries import Outcome
from flowcore.core.errors import EffectError
from flowcore.core.fiber import Causes, Fiber
from flowcore.core.job import Job


def since(mark: Causes, *ends: Causes) -> list[Causes]:
    """The outcomes that led from `mark` to `ends`, oldest first."""
    return [link for link in _links(mark, ends) if isinstance(link[1], Job | Outcome)]


def history(causes: Causes) -> list[Any]:
    """All the outcomes and undoings that led here, oldest first."""
    return [link[1] for link in _links((), [causes])]


def _links(mark: Causes, ends: Iterable[Causes]) -> list[Causes]:
    seen, found, todo = {id(mark)}, [], list(ends)
    while todo:
        link = todo.pop()
        if link and id(link) not in seen:
            seen.add(id(link))
            todo += link[2:]
            if link[1] is not None:
                found.append(link)
    return sorted(found, key=lambda link: link[0])


def in_doubt(made: Job | Outcome) -> bool:
    error = made.failure if isinstance(made, Job) else made.error
    return error is not None and error.in_doubt


class Keeper:
    """What one retry keeps for its later attempts: all that cannot be done again, and all that led to it.

    `here` is the prefix of an attempt's addresses. An outcome is kept under the rest of its own.
    """

    def __init__(self, fiber: Fiber) -> None:
        self.fiber = fiber
        self.kept: dict[str, tuple[int, Outcome]] = {}

    def after_failure(self, mark: Causes, here: str, error: EffectError) -> list[str] | None:
        """Keep what the attempt that began at `mark` must, and give the addresses; or None if it must be the last."""
        made = since(mark, self.fiber.causes)
        # A clean-up may have taken back what another attempt would build on, as a refund does a charge.
        if any(link[1].clean_up for link in made) and not self.fiber.in_clean_up():
            return None
        links = since(mark, *(link for link in made if _once_only(link[1])))
        self.keep(links, here)
        # An error that led to something unsafe would itself be replayed.
        return None if error.address[len(here) :] in self.kept else [link[1].address for link in links]

    def keep(self, links: list[Causes], here: str) -> None:
        for order, made, *_ in links:
            kept = self.kept[made.address[len(here) :]] = (order, made.entry() if isinstance(made, Job) else made)
            if _once_only(made):
                self.fiber.machine.kept_once[without_attempts(made.address)] = kept

    def hand_to(self, following: str) -> None:
        self.fiber.machine.kept.update({following + rest: kept for rest, kept in self.kept.items()})


def _once_only(made: Job | Outcome) -> bool:
    error, tag = (made.failure, made.kind.tag) if isinstance(made, Job) else (made.error, made.kind)
    return error.may_have_run if error else not made.safe or tag == AskHuman.request_tag
