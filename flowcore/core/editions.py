"""Editions: how a release changes a request that flowcore itself builds, and strands no stored run.

A run keeps the edition that it began under, and so do its forks. Code that has changed asks for it, and makes the old
request in an old run: `if edition() < 2: ...`. Each turn of a thread is a new run, and so has today's.
"""

from contextvars import ContextVar

EDITION = 2
"""The edition of a new run. The first release's runs have 1."""

ADDED = {"flowcore.added": True}
"""The metadata of a field that a class gained after a release. `Field.added` says what follows from it."""
RUNNING: ContextVar[int] = ContextVar("flowcore.edition", default=EDITION)


def edition() -> int:
    """The edition of the run whose node is calling this. Anywhere else, as in a handler, it is today's."""
    return RUNNING.get()
