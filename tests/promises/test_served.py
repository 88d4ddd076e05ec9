"""What a release left on PostgreSQL and on Temporal goes on."""

import asyncio
import uuid

import psycopg
import pytest
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from flowcore import Journal, replay, resume
from flowcore.nodes import agent
from flowcore.runtime.temporal import Temporal, runs, workers
from flowcore.runtime.temporal.activity import Served
from tests.postgres import postgres_url  # noqa: F401
from tests.promises import built_ins, stored
from tests.promises.built_ins import RUNS, SHOP, Talk
from tests.temporal import shared_server

REFUNDED = "I refunded 500 of order 7."


@pytest.fixture
def restored(folder, postgres_url):  # noqa: F811
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute((folder / "postgres.sql").read_text())
    return postgres_url


@pytest.mark.services
def test_a_postgres_journal_replays_and_resumes(restored):
    with Journal(restored) as journal:
        assert [found.id for found in journal.runs(status="paused")][:3] == ["paused", "fork", "approval"]
        assert replay(stored.FLOW, journal.recording("done")).state.notes[-1] == "paid 3.00"
        assert replay(RUNS["rag_chat"][0], journal.recording("rag_chat")).state.citations[0].id == "k#2"
        paid = resume(stored.FLOW, journal, "paused", stored.handlers(), answers={"pay": True})
        assert paid.state.notes[-1] == "paid 3.00"
        answers = {journal.recording("approval").ended.pending[0].id: True}
        done = resume(SHOP, journal, "approval", built_ins.handlers(), answers=answers, state_type=Talk)
        assert done.state.messages[-1].text == REFUNDED


def history(folder, name):
    return WorkflowHistory.from_json(name, (folder / f"temporal-{name}.json").read_text())


@pytest.mark.parametrize("name", ["paused", "running"])
def test_a_worker_can_take_over_a_temporal_history(folder, name):
    def take_over(flow):
        provider = workers._Provider(Served(flow, built_ins.handlers(), Talk, 30))
        replayer = Replayer(
            workflows=[runs.FlowRun], workflow_runner=UnsandboxedWorkflowRunner(), interceptors=[provider]
        )
        return asyncio.run(replayer.replay_workflow(history(folder, name), raise_on_replay_failure=False))

    assert take_over(SHOP).replay_failure is None
    hasty = agent([built_ins.refund, built_ins.purge], "Be brief.", max_turns=2)
    assert name == "paused" or "Nondeterminism" in str(take_over(hasty).replay_failure)


@pytest.mark.services
def test_a_run_that_paused_on_temporal_takes_its_answer(folder):
    """A history cannot be put into a server, so its workflow is started again with what it was started with."""

    async def main():
        started = history(folder, "paused").events[0].workflow_execution_started_event_attributes
        client, queue = await Client.connect(shared_server().address), uuid.uuid4().hex
        arguments = await client.data_converter.decode(started.input.payloads)
        await client.start_workflow(runs.NAME, args=arguments, id="paused", task_queue=queue, memo={"paused": True})
        temporal = Temporal(shared_server().address, queue=queue)
        async with temporal.worker(SHOP, built_ins.handlers(), state_type=Talk):
            [pending] = await temporal.pending("paused")
            return await temporal.aresume(SHOP, "paused", answers={pending.id: True}, state_type=Talk)

    assert asyncio.run(asyncio.wait_for(main(), 90)).state.messages[-1].text == REFUNDED
