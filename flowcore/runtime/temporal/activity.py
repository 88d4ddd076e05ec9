"""The activity: one effect, performed by this worker's handlers. A handler's failure is a result like any other."""

import asyncio
import json
from collections import OrderedDict
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakValueDictionary

import attrs
from temporalio import activity

from flowcore.core import Cancelled, EffectError, FlowError, Handlers, Node, Request
from flowcore.core.machine import Failure, Job, Outcome, missing_handler
from flowcore.journal.forms import to_data
from flowcore.journal.runs.listing import summary_of
from flowcore.journal.runs.summaries import ON_TEMPORAL
from flowcore.runtime.calls import LiveCall
from flowcore.runtime.engine.answers import loads
from flowcore.runtime.engine.hosting import HandlersFor
from flowcore.runtime.options import Setup, any_but_built_ins
from flowcore.runtime.starting import start_effect, start_replay, start_resume
from flowcore.runtime.temporal import portable
from flowcore.runtime.temporal.copying import LiveText
from flowcore.runtime.temporal.messages import ActivityInput, Transcript, fingerprint
from flowcore.runtime.temporal.service import arguments_of, patiently, query
from flowcore.runtime.temporal.shared import SharedJournal

_BEATS_A_LEASE = 8
_CHOICES_KEPT = 1000


@attrs.frozen
class Served:
    """What a worker has. `jobs` are those of its own workflows, by run and fingerprint."""

    flow: Node[Any, Any]
    handlers: Handlers[Any] | HandlersFor
    state_type: type | None
    lease: float
    jobs: WeakValueDictionary[tuple[str, str], Job] = attrs.field(factory=WeakValueDictionary)

    @property
    def setup(self) -> Setup:
        """A workflow reads no prices. Nor can it call a function for its handlers, so it takes them to be there."""
        setup = Setup(state_type=self.state_type, list_price=lambda *_: None)
        if isinstance(self.handlers, Handlers):
            return setup._replace(handlers=self.handlers)
        return setup._replace(find=any_but_built_ins)


class Performer:
    def __init__(self, served: Served, shared: SharedJournal | None) -> None:
        self._served, self._shared, self._text = served, shared, LiveText(shared) if shared else None
        self._chosen: OrderedDict[str, asyncio.Task[Handlers[Any]]] = OrderedDict()  # These are by execution.

    @activity.defn(name="flowcore.effect")
    async def perform(self, text: str) -> str:
        given, beating = loads(ActivityInput, text), asyncio.create_task(_beat())
        try:
            outcome = await self._call(given, await self._request(given))
        except EffectError as error:
            outcome = Outcome(given.address, "", "", {}, error=Failure.of(error))
        finally:
            beating.cancel()
        return json.dumps(to_data(attrs.evolve(outcome, request={})), separators=(",", ":"))

    async def _call(self, given: ActivityInput, request: Request[Any]) -> Outcome:
        """A session of this one effect checks the reply, and words a failure, as a local run does."""
        observers = []
        if self._text is not None and given.life is not None:
            observers.append(self._text.watcher(given.run_id, given.life, given.address, given.node))
        session = start_effect(request, Setup(await self._handlers(given.run_id), observers=observers), given.run_id)
        session.advance()
        if not session.starting:
            raise EffectError(str(missing_handler(type(request), given.address)), kind="missing_handler")
        [job] = session.take()
        session.deadline = given.deadline
        try:
            session.settle(job, await LiveCall(session, job, given.address).acall())
        except (Exception, Cancelled) as error:
            session.settle(job, None, error)
        finally:
            session.settle(job, None, Cancelled())  # A handler that is left on its thread can then tell.
        return job.entry()

    async def _handlers(self, run_id: str) -> Handlers[Any]:
        """A function is asked once each time that a run goes on, and again after it has failed."""
        if isinstance(given := self._served.handlers, Handlers):
            return given
        execution = str(activity.info().workflow_run_id)
        if (chosen := self._chosen.get(execution)) is None:
            chosen = self._chosen[execution] = asyncio.create_task(self._choose(given, run_id, execution))
            if len(self._chosen) > _CHOICES_KEPT:
                self._chosen.popitem(last=False)
        try:
            return await asyncio.shield(chosen)
        except Exception as error:
            self._chosen.pop(execution, None)
            raise EffectError(
                f"The function that gives this run's handlers failed: {type(error).__name__}: {error}", in_doubt=False
            ) from None

    async def _choose(self, choose: HandlersFor, run_id: str, execution: str) -> Handlers[Any]:
        client, shared = activity.client(), self._shared
        arguments = await patiently(partial(arguments_of, client, client.get_workflow_handle(run_id, run_id=execution)))
        summary = summary_of(Transcript(arguments[1]).recording.entries)
        queue = ON_TEMPORAL + activity.info().task_queue if shared else None
        made = await asyncio.to_thread(choose, attrs.evolve(summary, status="running", pending=(), queue=queue))
        handlers = await made if isawaitable(made) else made
        if not isinstance(handlers, Handlers):
            raise FlowError(f"It must give Handlers, not a {type(handlers).__name__}.")
        return handlers

    async def _request(self, given: ActivityInput) -> Request[Any]:
        if job := self._served.jobs.get((given.run_id, given.fingerprint)):
            return job.request
        if request := portable.unpack(given.request):
            return request
        info = activity.info()
        run = activity.client().get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        return await asyncio.to_thread(self._made_again, given, await patiently(partial(query, run, "transcript")))

    def _made_again(self, given: ActivityInput, transcript: bytes) -> Request[Any]:
        """Step the flow through what the run has done so far. Only a replay comes to a stopped run's clean-up."""
        served, recording = self._served, Transcript(transcript).recording
        flow, setup = served.flow, served.setup
        for start in (partial(start_resume, flow, recording, {}, setup), partial(start_replay, flow, recording, setup)):
            (session := start()).advance()
            jobs = session.machine.open_jobs
            session.machine.halt()
            for job in jobs:
                if job.address == given.address and fingerprint(job) == given.fingerprint:
                    return job.request
        raise EffectError(
            f"This worker's flow does not make the request at {given.address!r}. Give all the workers of a queue "
            "the same code, and keep clocks and chance out of nodes.",
            kind="divergence",
        )


async def _beat() -> None:
    lease = activity.info().heartbeat_timeout
    while lease:
        await asyncio.sleep(min(1.0, lease.total_seconds() / _BEATS_A_LEASE))
        activity.heartbeat()
