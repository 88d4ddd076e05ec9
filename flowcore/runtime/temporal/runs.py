"""The workflow of a run. Each execution of it has a driver, and is started with the recording so far.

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
from flowcore.core.machine import Closed, Ended, Opened, Waiting
from flowcore.core.values import decode
from flowcore.runtime.engine.answers import Resumption, dumps, loads
from flowcore.runtime.starting import rehearse
from flowcore.runtime.temporal.activity import Served
from flowcore.runtime.temporal.driver import LONGEST, WorkflowDriver
from flowcore.runtime.temporal.messages import Transcript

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
        self._driver = WorkflowDriver(self._served, self._recording, loads(Resumption, order)) if order else None

    @workflow.run
    async def run(self, order: str, transcript: bytes) -> bytes:
        """Give the transcript. With no `order`, the run is paused."""
        driver = self._driver or await self._rest()
        if driver is None:
            return self._transcript.plus([Closed(workflow.time())])
        try:
            await driver.drive()
            if not driver.session.over:
                self._go_on(driver, dumps(driver.handover()))
            run = driver.session.conclude()
        finally:
            driver.session.machine.halt()
        if run.status == "paused":
            self._go_on(driver, "")
        if run.status == "failed":
            raise ApplicationError(ascii(run.error)[:1000], self.transcript(), type=type(run.error).__name__)
        return self.transcript()

    @workflow.query
    def transcript(self) -> bytes:
        return self._transcript.plus(self._driver.entries()) if self._driver else self._transcript.data

    @workflow.query
    def pending(self) -> list[dict[str, Any]]:
        """What waits for a person, also while other branches run on."""
        if self._driver is not None:
            parked = self._driver.session.machine.pending.values()
            return [_shown(job.waits_as, job.kind.tag, job.request_data) for job in parked]
        opened = {entry.address: entry for entry in self._recording.standing(Opened)}
        return [_shown(one, opened[one.address].kind, opened[one.address].request) for one in self._paused.pending]

    @workflow.update
    def answer(self, order: str | dict[str, Any]) -> None:
        with _refusing():
            if self._driver is not None:
                self._driver.answer(_read(order))
            else:
                self._wake(_read(order))

    @answer.validator
    def _check(self, order: str | dict[str, Any]) -> None:
        """What is refused here leaves nothing in the history."""
        with _refusing():
            given, served = _read(order), self._served
            if self._driver is not None:
                self._driver.answer(given, only_check=True)
                return
            setup = served.setup._replace(limits=given.limits, clock=workflow.time)
            rehearse(served.flow, self._recording, given.all_answers, setup)

    @property
    def _paused(self) -> Ended:
        assert self._recording.ended is not None
        return self._recording.ended

    async def _rest(self) -> WorkflowDriver | None:
        """Wait for an answer, or for a question's timeout. Gives None if the run is cancelled first."""
        wake_at = self._paused.wake_at
        seconds = None if wake_at is None else min(max(0.001, wake_at - workflow.time()), LONGEST.total_seconds())
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._driver is not None, timeout=seconds)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise
            return self._driver
        return self._driver or self._wake(Resumption())

    def _wake(self, order: Resumption) -> WorkflowDriver:
        self._driver = WorkflowDriver(self._served, self._recording, order)
        workflow.upsert_memo({"paused": False})
        return self._driver

    def _go_on(self, driver: WorkflowDriver, order: str) -> NoReturn:
        workflow.continue_as_new(
            args=[order, self.transcript()],
            memo={**workflow.memo(), "paused": not order},
            task_timeout=task_timeout(
                self._served.lease, len(driver.session.machine.earlier) + len(driver.session.machine.log)
            ),
        )


def _read(order: str | dict[str, Any]) -> Resumption:
    """Temporal's own tools send an object."""
    given: Resumption = decode(Resumption, json.loads(order) if isinstance(order, str) else order)
    return given


def _shown(waiting: Waiting, tag: str, fields: Any) -> dict[str, Any]:
    return {"id": waiting.id, "kind": waiting.kind, "request": {"kind": tag, "fields": fields}}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except FlowcoreError as error:
        raise ApplicationError(str(error), type=type(error).__name__) from None
