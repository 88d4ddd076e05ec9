"""What a tool that is an effect has done so far. Its caller sees one call, and must know if repeating that is safe."""

from collections.abc import Iterator
from typing import Never

from flowcore.core import Effect
from flowcore.core.machine import HERE, Failure, Fiber, failure_of, outcomes_since


class Trail:
    """The unsafe effects of one line of work, from the point where this was made."""

    def __init__(self, fiber: Fiber) -> None:
        self._fiber, self._start = fiber, fiber.causes

    @property
    def depth(self) -> int:
        """How many groups of work, such as `gather`s, that point lies inside."""
        return sum(1 for _ in self._fiber.lineage()) - 1

    @property
    def has_acted(self) -> bool:
        return any(failure is None or failure.in_doubt for failure in self._failures())

    @property
    def has_doubt(self) -> bool:
        return any(failure and failure.in_doubt for failure in self._failures())

    def _failures(self) -> Iterator[Failure | None]:
        made = (cause.what for cause in outcomes_since(self._start, self._fiber.causes))
        return (failure_of(effect) for effect in made if not effect.safe)


def trail() -> Effect[Trail, Never]:
    return Trail((yield HERE))
