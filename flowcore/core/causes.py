"""What led to a point in a run, and so what a later attempt must not do differently."""

from flowcore.core.addresses import without_attempts
from flowcore.core.builtins import AskHuman
from flowcore.core.entries import Outcome
from flowcore.core.fiber import Causes, Fiber
from flowcore.core.job import Job


def since(mark: Causes, *ends: Causes) -> list[Causes]:
    """The outcomes that led from `mark` to `ends`, oldest first."""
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


def keep_for_retry(fiber: Fiber, mark: Causes) -> list[str]:
    """Keep what cannot be done again, and all that led to it since `mark`. Give the addresses."""
    links = since(mark, *(link for link in since(mark, fiber.causes) if _once_only(link[1])))
    for order, made, *_ in links:
        fiber.machine.kept[without_attempts(made.address)] = (order, made.entry() if isinstance(made, Job) else made)
    return [link[1].address for link in links]


def _once_only(made: Job | Outcome) -> bool:
    error, tag = (made.failure, made.kind.tag) if isinstance(made, Job) else (made.error, made.kind)
    return error.in_doubt if error else not made.safe or tag == AskHuman.request_tag
