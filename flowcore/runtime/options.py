"""What a caller gives a run besides its flow and its state, and the checks on that."""

import inspect
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from flowcore.core import NEED_NO_HANDLER, FlowError, Handlers, Limits, Pricer
from flowcore.core.flow import Compiled
from flowcore.core.machine import Event, missing_handler
from flowcore.core.values import brief
from flowcore.journal import Journal
from flowcore.journal.spending import list_price

Observer: TypeAlias = Callable[[Event], object]
JournalLike: TypeAlias = Journal | str | os.PathLike[str]

NO_HANDLERS: Handlers[Any] = Handlers()
DEFAULT_LIMITS = Limits()


class Setup(NamedTuple):
    """A driver that calls no handlers gives `find`, which says for a class of request whether it will be answered."""

    handlers: Handlers[Any] = NO_HANDLERS
    limits: Limits | None = None
    observers: Iterable[Observer] = ()
    state_type: type | None = None
    clock: Callable[[], float] = time.time
    find: Callable[[type], Any] | None = None
    list_price: Pricer = list_price
    upgrade: bool = False
    renamed: Mapping[str, str] | None = None

    def finder(self) -> Callable[[type], Any]:
        if not isinstance(self.handlers, Handlers):
            raise FlowError(f"handlers must be Handlers, joined with `|`, not a {type(self.handlers).__name__}.")
        return self.find or self.handlers.find

    def check_handlers(self, flow: Compiled, finished: Collection[str] = ()) -> None:
        """Refuse handlers that cannot answer what a node declares, unless that node has `finished`."""
        self.finder()
        table = self.handlers.table
        for kind, node in () if self.find else flow.declared if finished else flow.needs.items():
            if kind in table or node in finished or not NEED_NO_HANDLER.isdisjoint(kind.__mro__):
                continue
            if not any(issubclass(kind, known) or issubclass(known, kind) for known in table):
                raise missing_handler(kind, node)


def any_but_built_ins(kind: type) -> bool | None:
    """A `find` for going through a resume as if all its handlers were there."""
    return NEED_NO_HANDLER.isdisjoint(kind.__mro__) or None


def broadcast(given: Iterable[Observer] | Observer) -> Callable[[Event], None]:
    observers = [given] if callable(given) else list(given)
    for observer in observers:
        if not callable(observer) or inspect.iscoroutinefunction(observer):
            raise FlowError(f"An observer is a plain function of an event, not {observer!r}. To await, use stream().")

    def watch(event: Event) -> None:
        for observer in observers:
            try:
                observer(event)
            except Exception:
                import logging

                logging.getLogger("flowcore").exception(
                    "An observer failed on a %s event; the run goes on.", event.type
                )

    return watch


def check_id(value: Any, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 500 or not value.isprintable():
        raise FlowError(f"{what} must be printable text of 1 to 500 characters, not {brief(value)}.")
    return value


def check_answers(answers: object) -> None:
    if not isinstance(answers, Mapping):
        raise FlowError(f"answers is a dict from each pending id to its answer, not a {type(answers).__name__}.")


def check_concurrency(concurrency: object) -> None:
    if type(concurrency) is not int or concurrency < 1:
        raise FlowError(f"A worker takes concurrency=1 or more, not {concurrency!r}.")
