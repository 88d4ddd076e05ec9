"""The workflow of a run. Each execution of it has a driver, and is started with the recording so far.

A run that pauses goes on as a new execution, which runs none of the flow's code until it is answered. So the code may
change meanwhile, as freely as for a local resume, and the recording can be read with no worker.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import attrs
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from flowcore.core import AnswerError, FlowcoreError, RunAgain
from flowcore.core.machine import Closed, Entry, Job, Opened, Pending
from flowcore.core.values import Sent, decode, plain
from flowcore.journal.runs.summaries import plain_request
from flowcore.runtime.engine.answers import Resumption, dumps, loads, resolve, token_of, waiting
from flowcore.runtime.starting import rehearse
from flowcore.runtime.temporal.activity import Served
from flowcore.runtime.temporal.copying import Sender
from flowcore.runtime.temporal.driver import LONGEST, WorkflowDriver
from flowcore.runtime.temporal.messages import NAME, NOT_NOW, REPEATED, Terms, Transcript, task_timeout

_START = re.compile(r"~\d+$")  # This tells the doubts about the starts of one effect apart.


@workflow.defn(name=NAME, sandboxed=False)
class FlowRun:
    """Nodes are pure already, so the sandbox would only import the user's modules again for each run."""

    @workflow.init
    def __init__(self, order: str, transcript: bytes, terms: str = "{}") -> None:
        self._served: Served = workflow.extern_functions()[NAME]()
        self._transcript, self._terms = Transcript(transcript), loads(Terms, terms)
        self._recording, copied = self._transcript.recording, self._terms.copied
        self._sender = None if copied is None else Sender(self._recording.started, copied, self._served.lease)
        self._driver: WorkflowDriver | None = None
        self._last: list[Entry] | None = None  # This is all that the execution has added, once it is over.
        if order and self._terms.at is None and not self._terms.interrupted:
            self._driver = WorkflowDriver(self._served, self._recording, loads(Resumption, order), self._sender)

    @workflow.run
    async def run(self, order: str, transcript: bytes, terms: str = "{}") -> bytes:
        """Give the transcript. With no `order`, the run is paused."""
        driver = None if self._terms.interrupted else self._driver or await self._rest()
        if driver is None:
            return await self._end([Closed(workflow.time())])
        try:
            await driver.drive()
            if not driver.session.over:
                self._go_on(driver, dumps(driver.handover()))
            run = driver.session.conclude()
        finally:
            driver.session.machine.halt()
        was_cancelled = workflow.cancellation_reason() is not None
        ended = await self._end(added := driver.entries())
        if run.status == "paused":
            # The next execution would not hear of a cancellation that came while the pause was being copied.
            if workflow.cancellation_reason() is not None and not was_cancelled:
                return await self._end([*added, Closed(workflow.time())])
            self._go_on(driver, "")
        if run.status == "failed":
            raise ApplicationError(ascii(run.error)[:1000], ended, type=type(run.error).__name__)
        return ended

    @workflow.query
    def transcript(self) -> bytes:
        added = self._last or (self._driver.entries() if self._driver else None)
        return self._transcript.data if added is None else self._transcript.plus(added)

    @workflow.query
    def so_far(self) -> bytes:
        """A transcript that every later one begins with."""
        return self._transcript.plus(self._entries[len(self._recording.entries) :])

    @workflow.query
    def pending(self) -> list[dict[str, Any]]:
        """What waits for a person, also while other branches run on."""
        if self._driver is None or self._last is not None:
            found = waiting(self._entries)
        else:
            parked, token = self._driver.session.machine.pending.values(), token_of(self._entries)
            found = tuple(_pending(job, token) for job in parked)
        return [{**attrs.asdict(one, recurse=False), "call": plain(one.call)} for one in found]

    @workflow.update
    def answer(self, order: str | dict[str, Any], token: str | None = None) -> None:
        with _refusing():
            given = self._resolved(_read(order), token)
            if self._driver is not None:
                self._driver.answer(given)
            else:
                self._wake(given)

    @answer.validator
    def _check(self, order: str | dict[str, Any], token: str | None = None) -> None:
        """What is refused here leaves nothing in the history."""
        if self._last is not None:
            raise ApplicationError("The run is being copied to its journal. Send this again.", type=NOT_NOW)
        with _refusing():
            given, served = self._resolved(_read(order), token), self._served
            if token is not None and not given.all_answers:
                raise ApplicationError("That pause has been answered already.", type=REPEATED)
            if self._driver is not None:
                self._driver.answer(given, only_check=True)
            elif self._recording.ended is None:
                raise AnswerError("The run has not started, so it waits for no answer. Nothing was changed.")
            else:
                setup = served.setup._replace(limits=given.limits, clock=workflow.time)
                rehearse(served.flow, self._recording, given.all_answers, setup)

    @property
    def _entries(self) -> Sequence[Entry]:
        if self._driver is not None and self._last is None:
            return self._driver.so_far()
        return [*self._recording.entries, *(self._last or ())]

    def _resolved(self, order: Resumption, token: str | None) -> Resumption:
        """With a token, only the answers that its pause still waits for, by their ids."""
        if token is None:
            return order
        driver, answers = self._driver, order.all_answers
        entries = [*self._recording.entries, *(driver.entries() if driver else ())]
        # No entry says that a worker was lost, so only the machine knows the doubts of a run that has not paused.
        unsafe = {entry.address for entry in entries if isinstance(entry, Opened) and entry.why == "started"}
        doubts = {name: answers.pop(name) for name in [*answers] if driver and _START.sub("", name) in unsafe}
        answers = resolve(entries, answers, token)
        answers |= {name: value for name, value in doubts.items() if driver and name in driver.session.machine.pending}
        return Resumption(
            {name: value for name, value in answers.items() if not isinstance(value, RunAgain | Sent)},
            tuple(name for name, value in answers.items() if isinstance(value, RunAgain)),
            typed={name: value for name, value in answers.items() if isinstance(value, Sent)},
        )

    async def _rest(self) -> WorkflowDriver | None:
        """Wait for an answer, a question's timeout or the time to start. Gives None if the run is cancelled first."""
        wake_at = self._recording.ended.wake_at if self._recording.ended else self._terms.at
        seconds = None if wake_at is None else min(max(0.001, wake_at - workflow.time()), LONGEST.total_seconds())
        try:
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._driver is not None, timeout=seconds)
        except asyncio.CancelledError:
            if workflow.cancellation_reason() is None:
                raise
            return self._driver
        return self._driver or self._wake(Resumption())

    async def _end(self, added: list[Entry]) -> bytes:
        """Give the transcript, once the journal has all of it."""
        self._last = added
        if self._sender is not None:
            await self._sender.finish(self._entries)
        return self.transcript()

    def _wake(self, order: Resumption) -> WorkflowDriver:
        self._driver = WorkflowDriver(self._served, self._recording, order, self._sender)
        workflow.upsert_memo({"paused": False})
        return self._driver

    def _go_on(self, driver: WorkflowDriver, order: str) -> NoReturn:
        machine, terms = driver.session.machine, [dumps(Terms(copied=self._sender.copied))] if self._sender else []
        workflow.continue_as_new(
            args=[order, self.transcript(), *terms],
            memo={**workflow.memo(), "paused": not order},
            task_timeout=task_timeout(self._served.lease, len(machine.earlier) + len(machine.log)),
        )


def _read(order: str | dict[str, Any]) -> Resumption:
    """Temporal's own tools send an object."""
    given: Resumption = decode(Resumption, json.loads(order) if isinstance(order, str) else order)
    return given


def _pending(job: Job, token: str) -> Pending:
    waits, request = job.waits_as, plain_request(job.kind.tag, job.request_data)
    return Pending(waits.id, waits.kind, request, token=token, call=waits.call)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except FlowcoreError as error:
        raise ApplicationError(str(error), type=type(error).__name__) from None
