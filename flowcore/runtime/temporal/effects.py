"""The activity: one effect, performed by this worker's handlers. A handler's failure is a result like any other."""

import asyncio
import json
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import attrs
from temporalio import activity

from flowcore.core import Cancelled, EffectError, Handlers, Node, Request
from flowcore.core.entries import Failure, Outcome
from flowcore.core.job import Job, missing_handler
from flowcore.core.replaying import Replay
from flowcore.journal import Recording
from flowcore.journal.forms import to_data
from flowcore.runtime.calls import LiveCall
from flowcore.runtime.opening import begin_effect
from flowcore.runtime.revisiting import begin_replay, resuming
from flowcore.runtime.temporal import portable
from flowcore.runtime.temporal.messages import Errand, Transcript, fingerprint, loads
from flowcore.runtime.temporal.service import patiently, query

_BEATS_A_LEASE = 8


@attrs.frozen
class Served:
    """What a worker has. `jobs` are those of its own workflows, by run and fingerprint."""

    flow: Node[Any, Any]
    handlers: Handlers[Any]
    state_type: type | None
    lease: float
    jobs: WeakValueDictionary[tuple[str, str], Job] = attrs.field(factory=WeakValueDictionary)


class Performer:
    def __init__(self, served: Served) -> None:
        self._served = served

    @activity.defn(name="flowcore.effect")
    async def perform(self, text: str) -> str:
        errand, beating = loads(Errand, text), asyncio.create_task(_beat())
        try:
            outcome = await self._call(errand, await self._request(errand))
        except EffectError as error:
            outcome = Outcome(errand.address, "", "", {}, error=Failure.of(error))
        finally:
            beating.cancel()
        return json.dumps(to_data(attrs.evolve(outcome, request={})), separators=(",", ":"))

    async def _call(self, errand: Errand, request: Request[Any]) -> Outcome:
        """A session of this one effect checks the reply, and words a failure, as a local run does."""
        session = begin_effect(request, self._served.handlers)
        session.pump()
        if not session.starting:
            raise EffectError(str(missing_handler(type(request), errand.address)), kind="missing_handler")
        [job] = session.take()
        session.machine.run_id, session.deadline, job.address = errand.run_id, errand.deadline, errand.address
        try:
            session.settle(job, await LiveCall(session, job).acall())
        except (Exception, Cancelled) as error:
            session.settle(job, None, error)
        finally:
            session.settle(job, None, Cancelled())  # so that a handler which is left on its thread can tell
        return job.entry()

    async def _request(self, errand: Errand) -> Request[Any]:
        if job := self._served.jobs.get((errand.run_id, errand.fingerprint)):
            return job.request
        if request := portable.unpack(errand.request):
            return request
        info = activity.info()
        run = activity.client().get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
        return await asyncio.to_thread(self._made_again, errand, await patiently(partial(query, run, "transcript")))

    def _made_again(self, errand: Errand, transcript: bytes) -> Request[Any]:
        """Step the flow through what the run has done so far. Only a replay comes to a stopped run's clean-up."""
        served, recording = self._served, Transcript(transcript).recording
        for jobs in (_resumed, _replayed):
            for job in jobs(served, recording):
                if job.address == errand.address and fingerprint(job) == errand.fingerprint:
                    return job.request
        raise EffectError(
            f"This worker's flow does not make the request at {errand.address!r}. Give all the workers of a queue "
            "the same code, and keep clocks and chance out of nodes.",
            kind="divergence",
        )


def _resumed(served: Served, recording: Recording) -> list[Job]:
    session = resuming(served.flow, recording, served.handlers, {}, None, (), served.state_type)
    session.pump()
    jobs = [*session.starting, *session.machine.queue, *session.machine.parked.values()]
    session.machine.halt()
    return jobs


def _replayed(served: Served, recording: Recording) -> list[Job]:
    jobs = []

    class Noting(Replay):
        def knows(self, job: Job) -> bool:
            jobs.append(job)
            return super().knows(job)

    session = begin_replay(served.flow, recording, (), served.state_type, Noting(recording.entries))
    session.pump()
    session.machine.halt()
    return jobs


async def _beat() -> None:
    lease = activity.info().heartbeat_timeout
    while lease:
        await asyncio.sleep(min(1.0, lease.total_seconds() / _BEATS_A_LEASE))
        activity.heartbeat()
