"""The parts of every session, made from a caller's arguments, which are checked here."""

import inspect
import os
import random
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

from flowcore.core import NEED_NO_HANDLER, FlowError, Handlers, Limits
from flowcore.core.events import Event
from flowcore.core.fiber import Fiber
from flowcore.core.flows import Compiled
from flowcore.core.job import missing_handler
from flowcore.core.machine import Machine
from flowcore.core.values import StateType, brief
from flowcore.journal import Journal
from flowcore.runtime.session import Session

Observer: TypeAlias = Callable[[Event], object]
JournalLike: TypeAlias = Journal | str | os.PathLike[str]

NO_HANDLERS: Handlers[Any] = Handlers()
DEFAULT_LIMITS = Limits()

_ids = random.Random()  # not the shared one, which programs seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def new_id() -> str:
    return _ids.getrandbits(64).to_bytes(8).hex()


def new_machine(run_id: str, handlers: Handlers[Any], limits: Limits | None, observers: Iterable[Observer]) -> Machine:
    if not isinstance(handlers, Handlers):
        raise FlowError(f"handlers must be Handlers, joined with `|`, not a {type(handlers).__name__}.")
    if limits is not None and not isinstance(limits, Limits):
        raise FlowError(f"limits must be a Limits(...), not a {type(limits).__name__}.")
    machine = Machine(run_id, limits or DEFAULT_LIMITS, handlers.find)
    if observers:
        machine.watch = _broadcast([observers] if callable(observers) else list(observers))
    return machine


def new_session(machine: Machine, flow: Compiled, schema: StateType, state: Any) -> Session:
    root = Fiber(machine, schema, state, (), ())
    machine.begin(root, flow.start(root, ""))
    return Session(machine)


def _broadcast(observers: list[Observer]) -> Callable[[Event], None]:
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


def check_handlers(flow: Compiled, handlers: Handlers[Any], finished: Collection[str] = ()) -> None:
    """Refuse handlers that cannot answer what a node declares, unless that node has `finished`."""
    for kind, node in flow.declared if finished else flow.needs.items():
        if kind in handlers.table or node in finished or not NEED_NO_HANDLER.isdisjoint(kind.__mro__):
            continue
        if not any(issubclass(kind, known) or issubclass(known, kind) for known in handlers.table):
            raise missing_handler(kind, node)


def check_id(value: Any, what: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 500 or not value.isprintable():
        raise FlowError(f"{what} must be printable text of 1 to 500 characters, not {brief(value)}.")
    return value
