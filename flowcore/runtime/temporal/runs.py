"""The workflow of a run. Each execution of it is one leg, and is started with the recording so far.

A run that pauses goes on as a new execution, which runs none of the flow's code until it is answered. So the code may
change meanwhile, as freely as for a local resume, and the recording can be read with no worker.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from flowcore.core import FlowcoreError
from flowcore.core.entries import Closed, Ended, Opened, Waiting
from flowcore.core.values import decode
from flowcore.runtime.revisiting import rehearsed, resuming
from flowcore.runtime.temporal.effects import Served
from flowcore.runtime.temporal.leg import LONGEST, Leg
from flowcore.runtime.temporal.messages import Order, Transcript, dumps, loads

NAME = "flowcore.run"


def task_timeout(lease: float, entries: int) -> timedelta:
    """A workflow task may have to catch up with the whole run. Temporal allows it two minutes at most."""
    return timedelta(seconds=min(120, max(10, lease) + entries / 1000))


@workflow.defn(name=NAME, sandboxed=False)
class FlowRun:
    """Nodes are pure already, so the sandbox would only import the user's modules again for each run."""

    @workflow.init
    def __init__(self, order: str, transcript: bytes) -> None:
        self._served: Served = workflow.extern_functions()[NAME]()
        self._transcript = Transcript(transcript)
        self._recording = self._transcript.recording
        self._leg = Leg(self._served, self._recording, loads(Order, order)) if order else None

    @workflow.run
    async def run(self, order: str, transcript: bytes) -> bytes:
        """Give the transcript. With no `order`, the run is paused."""
        leg = self._leg or await self._rest()
        if leg is None:
            return self._transcript.plus([Closed(workflow.time())])
        try:
            await leg.drive()
            if not leg.session.over:
                self._go_on(leg, dumps(leg.handover()))
            run = leg.session.conclude()
        finally:
            leg.session.machine.halt()
        if run.status == "paused":
            self._go_on(leg, "")
        if run.status == "failed":
            raise ApplicationError(ascii(run.error)[:1000], self.transcript(), type=type(run.error).__name__)
        return self.transcript()

    @workflow.query
    def transcript(self) -> bytes:
        return self._transcript.plus(self._leg.entries()) if self._leg else self._transcript.data

    @workflow.query
    def pending(self) -> list[dict[str, Any]]:
        """What waits for a person, also while other branches run on."""
        if self._leg is not None:
            parked = self._leg.session.machine.parked.values()
            return [_shown(job.waits_as, job.opened("question")) for job in parked]
        opened = {entry.address: entry for entry in self._recording.standing(Opened)}
        return [_shown(waiting, opened[waiting.address]) for waiting in self._paused.pending]

    @workflow.update
    def answer(self, order: str | dict[str, Any]) -> None:
        with _refusing():
            if self._leg is not None:
                self._leg.answer(_read(order))
            else:
                self._wake(_read(order))

    @answer.validator
    def _check(self, order: str | dict[str, Any]) -> None:
        """What is refused here leaves nothing in the history."""
        with _refusing():
            given, served = _read(order), self._served
            if self._leg is not None:
                self._leg.checked(given)
                return
            options = (given.all_answers, given.limits, (), served.state_type, workflow.time)
            rehearsed(resuming(served.flow, self._recording, served.handlers, *options).machine)

    @property
    def _paused(self) -> Ended:
        assert self._recording.ended is not None
        return self._recording.ended

    async def _rest(self) -> Leg | None:
        """Wait for an answer, or for a question's timeout. Gives None if the run is cancelled first."""
        wake_at = self._paused.wake_at
        seconds = None if wake_at is None else min(max(0.001, wake_at - workflow.time()), LONGEST.total_seconds())
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._leg is not None, timeout=seconds)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise
            return self._leg
        return self._leg or self._wake(Order())

    def _wake(self, order: Order) -> Leg:
        self._leg = Leg(self._served, self._recording, order)
        workflow.upsert_memo({"paused": False})
        return self._leg

    def _go_on(self, leg: Leg, order: str) -> NoReturn:
        workflow.continue_as_new(
            args=[order, self.transcript()],
            memo={**workflow.memo(), "paused": not order},
            task_timeout=task_timeout(self._served.lease, len(leg.session.earlier) + len(leg.session.machine.log)),
        )


def _read(order: str | dict[str, Any]) -> Order:
    """Temporal's own tools send an object."""
    given: Order = decode(Order, json.loads(order) if isinstance(order, str) else order)
    return given


def _shown(waiting: Waiting, opened: Opened) -> dict[str, Any]:
    return {"id": waiting.id, "kind": waiting.kind, "request": {"kind": opened.kind, "fields": opened.request}}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except FlowcoreError as error:
        raise ApplicationError(str(error), type=type(error).__name__) from None
