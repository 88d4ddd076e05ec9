"""The handlers of one evaluated run. Only a safe request gets through them to the handlers that the user gave.

An unsafe request or a question gets the outcome that the recording has for it, or else a stand-in's. If there is
neither, it fails. A node may catch that failure, so how a run went is read from its recording and not from its status.
"""

from collections.abc import Iterator
from typing import Any, NoReturn

import attrs

from flowcore.core import (
    NEED_NO_HANDLER,
    AskHuman,
    CodecError,
    EffectError,
    Handlers,
    Next,
    Request,
    Usage,
    current_call,
    without_attempts,
)
from flowcore.core.machine import EffectFinished, Event
from flowcore.core.values import decode, describe, identity_of, in_format_1, show, untagged
from flowcore.effects import Emit, Forget, Remember, Sleep
from flowcore.journal import Entry, Opened, Outcome, Recording

# These are the kinds of the sandbox's own failures.
NEEDS_STAND_IN, NO_HANDLER, DRY_RUN, STOPPED = "needs_stand_in", "missing_handler", "dry_run", "evaluation_stopped"

# A stand-in that fails in one of these ways has no answer. Any other failure is the answer that it gives.
_NO_ANSWER = frozenset({"missing_handler", "unknown_tool", "unscripted", "denied"})
_BUILT_IN = tuple(NEED_NO_HANDLER - {AskHuman})
# These are safe to repeat, but would trouble a person or change what is remembered of a real user.
_KEPT_BACK = (AskHuman, Remember, Forget)


class Sandbox:
    """Run with `handlers`, have `observe` watch the run, and pass its recording through `labelled`."""

    def __init__(
        self, real: Handlers[Any], stand_ins: Handlers[Any], original: Recording | None, dry_run: bool
    ) -> None:
        self._real, self._stand_ins, self._dry_run = real, stand_ins, dry_run
        self._edition = original.started.edition if original else 2
        self._unused = dict(_answers_in(original)) if original else {}
        self._given: dict[str, Outcome] = {}  # Each attempt at one effect gets the same outcome.
        self._sources: dict[str, Any] = {}  # This says who answered each effect that did not go live.
        self._stopped = False

    @property
    def handlers(self) -> Handlers[Any]:
        """Every kind of request has a handler here, so that the user need give none for what never goes live."""
        table: Handlers[Any] = Handlers()
        kinds: list[Any] = Request.__subclasses__()
        for kind in kinds:
            if NEED_NO_HANDLER.isdisjoint(kind.__mro__) or kind is AskHuman or (kind is Sleep and self._dry_run):
                table = table.on(kind, _never_reached)
        return (table | self._real).wrap(self._answer)

    def observe(self, event: Event) -> None:
        """An outcome answers for one effect only, and the fork may have reused it already."""
        if isinstance(event, EffectFinished) and event.reused:
            self._unused.pop(without_attempts(event.address), None)

    def labelled(self, recording: Recording) -> Recording:
        """The recording, with what was answered here marked so. None of that started, or cost anything."""
        entries: list[Entry] = []
        for entry in recording.entries:
            if isinstance(entry, Outcome) and entry.source == "handler" and self._was_kept_back(entry):
                source = self._sources.get(entry.address, "machine")  # Otherwise it was cancelled before it got here.
                entries.append(attrs.evolve(entry, source=source, time=None, seconds=0.0, usage=Usage(), cost=None))
            elif not (isinstance(entry, Opened) and entry.why == "started"):
                entries.append(entry)
        return Recording(entries, recording.state_class)

    def _was_kept_back(self, outcome: Outcome) -> bool:
        return outcome.address in self._sources or is_action(outcome)

    async def _answer(self, request: Request[Any], call_next: Next) -> Any:
        if isinstance(request, Emit) or (isinstance(request, Sleep) and self._dry_run):
            return None  # No real user hears of this run's progress, and a dry run waits for nothing.
        if isinstance(request, _BUILT_IN) and request.is_safe():
            return await call_next(request)
        if self._stopped:  # The run will not be scored, so nothing more is paid for.
            self._refuse(STOPPED, "An earlier request of this run went unanswered.")
        if isinstance(request, _KEPT_BACK) or not request.is_safe():
            return await self._instead(request)
        if self._real.find(type(request)) is None:
            self._refuse(NO_HANDLER, f"No handler answers {_described(request)}.")
        if self._dry_run:
            self._refuse(DRY_RUN, f"{_described(request)} would go live.")
        return await call_next(request)

    async def _instead(self, request: Request[Any]) -> Any:
        call, why = current_call(), f"Nothing recorded and no stand-in answers {_described(request)}."
        if outcome := self._recorded(request, without_attempts(call.address)):
            self._sources[call.address] = "fork"
            if outcome.error:
                raise outcome.error.error()
            try:
                return decode(request._recorded_type(), outcome.reply)
            except CodecError as unfit:
                why = f"The recorded reply to {_described(request)} no longer fits its type: {unfit}."
        if self._dry_run and self._stand_ins.find(type(request)):  # A stand-in may be a model too.
            self._refuse(DRY_RUN, f"{_described(request)} would go to a stand-in.")
        self._sources[call.address] = "what_if"
        try:
            return await call.invoke(self._stand_ins, request)
        except EffectError as error:
            if error.kind not in _NO_ANSWER:
                raise
        self._refuse(NEEDS_STAND_IN, why)

    def _recorded(self, request: Request[Any], address: str) -> Outcome | None:
        """The outcome of the same request at the same address, or else the first of the same request that is left."""
        if not self._is_same(self._given.get(address), request):
            found = next((at for at in (address, *self._unused) if self._is_same(self._unused.get(at), request)), None)
            if found is None:
                return None
            self._given[address] = self._unused.pop(found)
        return self._given[address]

    def _is_same(self, outcome: Outcome | None, request: Request[Any]) -> bool:
        if outcome is None or outcome.kind != request.request_tag:
            return False
        was, now = outcome.request, describe(request, type(request))
        if self._edition < 2:
            was, now = in_format_1(was), in_format_1(now)
        return identity_of(outcome.kind, was) == identity_of(outcome.kind, now)

    def _refuse(self, kind: str, message: str) -> NoReturn:
        self._sources[current_call().address], self._stopped = "machine", True
        raise EffectError(message, kind=kind, in_doubt=False)


def is_action(outcome: Outcome) -> bool:
    """Whether the effect is of those that never go live."""
    return not outcome.safe or any(outcome.kind == kind.request_tag for kind in _KEPT_BACK)


def _answers_in(recording: Recording) -> Iterator[tuple[str, Outcome]]:
    """The outcomes of its actions. To be cut off is no answer."""
    for outcome in recording.stored.effects:
        if is_action(outcome) and not (outcome.cancelled and outcome.error):
            yield without_attempts(outcome.address), outcome


def _described(request: Request[Any]) -> str:
    return f"{request.request_tag} {show(untagged(describe(request, type(request))))}"


async def _never_reached(request: Any) -> Any:
    """The sandbox answers or refuses a request before it gets to a handler that the user did not give."""
    raise AssertionError(request)
