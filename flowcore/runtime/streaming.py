"""A run's events as an async iterator.

The run has a task of its own, outside any task group of the caller's. So the `async with` may sit in an async generator
that a web framework suspends, closes from another task, or drops.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

import attrs
from typing_extensions import TypeVar

from flowcore.core import FlowError, Handlers, Limits, Node, NotDone, Patch
from flowcore.core.machine import Event
from flowcore.events import ReasoningToken, Token
from flowcore.runtime.driver import Driver
from flowcore.runtime.entry import checked
from flowcore.runtime.options import NO_HANDLERS, JournalLike, Observer, Setup
from flowcore.runtime.result import Run
from flowcore.runtime.session import Session
from flowcore.runtime.starting import NewRun
from flowcore.runtime.stored import open_resume, open_run

if TYPE_CHECKING:
    import anyio

S = TypeVar("S", default=Any)
N = TypeVar("N", default=Any)
OnExit = Literal["cancel", "finish"]

BUFFERED = 256
"""With this many events unread, the run starts no more work, and each effect's tokens are joined into one event."""


class Stream(Generic[S]):
    """`async with` it, and `async for` its events. When they end, a failure is raised, or else `run` has the run."""

    def __init__(
        self, open_session: Callable[[Setup], Session], setup: Setup, journal: object, on_exit: OnExit, raises: bool
    ) -> None:
        if on_exit not in ("cancel", "finish"):
            raise FlowError(f"on_exit is 'cancel' or 'finish', not {on_exit!r}.")
        given: Any = setup.observers
        observers = [*([given] if callable(given) else given), self._put]
        self._driver = Driver(partial(open_session, setup._replace(observers=observers)), journal)
        self._driver.reader_is_behind = lambda: len(self._events) >= BUFFERED
        self._on_exit, self._raises = on_exit, raises
        self._events: deque[tuple[Event, list[str]]] = deque()
        self._texts: dict[tuple[str, type], list[str]] = {}  # Each effect's last unread token of a kind is in pieces.
        self._changed: anyio.Event | None = None
        self._is_entered = self._left = self._reported = False

    @property
    def run_id(self) -> str:
        return self._entered().session.machine.run_id

    @property
    def run(self) -> Run[S]:
        run = self._entered().run
        if run is None:
            raise NotDone("The run has not ended. Read .run after its last event, or after the `async with`.")
        return run

    async def __aenter__(self) -> Self:
        if self._is_entered:
            raise FlowError("A stream runs once. Call stream(...) again for another run.")
        self._is_entered, driver = True, self._driver
        driver.start()
        await driver.wait(until_open=True)
        if driver.interruption is not None or driver.session is None:
            driver.result()
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        import anyio

        self._left = True
        self._events.clear()
        self._driver.wake()
        if self._on_exit == "cancel":
            self._driver.cancel()
        with anyio.CancelScope(shield=True):
            await self._until(lambda: self._driver.ended)
        if error_type is None:
            self._report()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        self._entered()
        await self._until(lambda: bool(self._events) or self._driver.ended)
        if not self._events:
            self._report()
            raise StopAsyncIteration
        event, pieces = self._events.popleft()
        if len(self._events) == BUFFERED - 1:
            self._driver.wake()
        if not isinstance(event, Token | ReasoningToken):
            return event
        if self._texts.get(key := (event.address, type(event))) is pieces:
            del self._texts[key]
        return attrs.evolve(event, text="".join(pieces))

    def _entered(self) -> Driver:
        if not self._is_entered:
            raise FlowError("Enter the stream first: `async with stream(...) as events`.")
        return self._driver

    def _report(self) -> None:
        if not self._reported:
            self._reported = True
            checked(self._driver.result(), self._raises)

    def _put(self, event: Event) -> None:
        self._notify()
        if self._left:
            return
        address, pieces = getattr(event, "address", ""), []
        if not isinstance(event, Token | ReasoningToken):
            self._texts.pop((address, Token), None)
            self._texts.pop((address, ReasoningToken), None)
        elif len(self._events) >= BUFFERED and (address, type(event)) in self._texts:
            self._texts[address, type(event)].append(event.text)
            return
        else:
            pieces = self._texts[address, type(event)] = [event.text]
        self._events.append((event, pieces))

    def _notify(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            import anyio

            self._changed = self._changed or anyio.Event()
            await self._changed.wait()


def stream(
    flow: Node[S, N],
    state: S | Patch[S],
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    on_exit: OnExit = "cancel",
    journal: JournalLike | None = None,
    run_id: str | None = None,
    thread: str | None = None,
    meta: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Stream[S]:
    """`run`, as a stream of events. Leaving the block cancels the run, or with `on_exit="finish"` waits for it."""
    opening = partial(open_run, NewRun(flow, state, run_id, meta), journal=journal, thread=thread)
    return Stream(opening, Setup(handlers, limits, observers), journal, on_exit, raises)


def stream_resume(
    flow: Node[S, N],
    journal: JournalLike,
    run_id: str,
    handlers: Handlers[N] = NO_HANDLERS,
    *,
    on_exit: OnExit = "cancel",
    answers: Mapping[str, Any] | None = None,
    upgrade: bool = False,
    renamed: Mapping[str, str] | None = None,
    state_type: type | None = None,
    limits: Limits | None = None,
    observers: Iterable[Observer] = (),
    raises: bool = True,
) -> Stream[S]:
    """`resume`, as a stream of what happens from now on."""
    opening = partial(open_resume, flow, journal, run_id, answers)
    setup = Setup(handlers, limits, observers, state_type, upgrade=upgrade, renamed=renamed)
    return Stream(opening, setup, journal, on_exit, raises)
