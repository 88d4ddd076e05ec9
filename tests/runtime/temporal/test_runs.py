"""Runs on a real Temporal server, with their workers in this process."""

import asyncio
import functools
import socket
import time
import uuid
from datetime import timedelta

import attrs
import pytest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RetryConfig
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from flowcore import (
    AnswerError,
    Divergence,
    EffectError,
    FlowError,
    Handlers,
    JournalError,
    LimitExceeded,
    Limits,
    MissingHandler,
    Patch,
    Recording,
    RunAgain,
    RunBusy,
    aresume,
    arun,
    current_call,
    each,
    fork,
    gather,
    loop,
    node,
    parallel,
    race,
    replay,
    timeout,
)
from flowcore.effects import AskHuman, Now, RunInfo, Sleep
from flowcore.journal import Resumed
from flowcore.runtime.calls import idempotency_key
from flowcore.runtime.temporal import Temporal, chunks, driver, executions
from flowcore.viewer import as_text
from tests.runtime.temporal import flows
from tests.runtime.temporal.flows import FLOWS, Charge, Flaky, Noise, Verdict, Wait, Work, calls, handlers, logs
from tests.temporal import running_server, shared_server

services = pytest.mark.services


def on_temporal(test):
    """An async test, which is given a `Temporal` with a queue of its own."""

    @functools.wraps(test)
    def plain(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 90))

    return services(plain)


@pytest.fixture
def queue():
    return uuid.uuid4().hex


@pytest.fixture
def temporal(queue):
    return Temporal(shared_server().address, queue=queue, lease=4)


@pytest.fixture
def other(queue):
    """As another process has it."""
    return Temporal(shared_server().address, queue=queue, lease=4)


def serving(temporal, flow, given=handlers, **options):
    return temporal.worker(flow, given, graceful_shutdown_timeout=timedelta(0), **options)


async def eventually(look):
    while not (found := await look() if asyncio.iscoroutinefunction(look) else look()):
        await asyncio.sleep(0.05)
    return found


async def histories(run_id):
    """The events of each execution of a run, last first."""
    client, execution, found = await Client.connect(shared_server().address), None, []
    while execution != "":
        found.append((await client.get_workflow_handle(run_id, run_id=execution).fetch_history()).events)
        execution = found[-1][0].workflow_execution_started_event_attributes.continued_execution_run_id
    return found


def answers_to(run):
    return {each.id: Verdict("bad") if each.request.key else "Ada" for each in run.pending}


@pytest.mark.parametrize("name", FLOWS)
@on_temporal
async def test_a_flow_gives_the_same_state_here_and_on_temporal(temporal, name, tmp_path):
    flow = FLOWS[name]
    here = await arun(flow, Work(), handlers)
    async with serving(temporal, flow):
        there = await temporal.arun(flow, Work())
        assert (there.status, there.pending) == (here.status, here.pending)
        if here.pending:
            here = await aresume(flow, here.journal, here.id, handlers, answers=answers_to(here))
            there = await temporal.aresume(flow, there.id, answers=answers_to(there))
    assert there.state == here.state != Work()
    assert there.usage.total_tokens == here.usage.total_tokens
    assert calls[there.id, "card"] == calls[here.id, "card"] and calls[there.id, "flaky"] == calls[here.id, "flaky"]
    there.recording.save(tmp_path / "run.jsonl")
    recording = Recording.load(tmp_path / "run.jsonl")
    assert replay(flow, recording).state == here.state
    assert "done" in as_text(recording)
    if name not in ("recover", "timeout", "race", "grace"):  # a fork makes again what failed or was cancelled
        assert fork(flow, recording, handlers).state == here.state


@on_temporal
async def test_any_worker_can_perform_a_request_whose_class_a_node_made(temporal, other):
    flow = FLOWS["typed"] >> logs("tidy", flows.tidy)
    async with serving(temporal, flow, no_remote_activities=True):
        run_id = await temporal.start(flow, Work())
        await temporal.pending(run_id)  # so that this worker has the workflow
        async with serving(other, flow):
            await eventually(lambda: calls[run_id, "long"])
            await temporal.cancel(run_id)
            run = await temporal.wait(flow, run_id)
            await eventually(lambda: calls[run_id, "long-stopped"])
    assert (run.status, calls[run_id, "refund-good"]) == ("cancelled", 1)
    assert run.last_state == (await arun(FLOWS["typed"], Work(), handlers)).state
    assert replay(flow, run.recording).status == "cancelled"


@on_temporal
async def test_a_handler_knows_its_call(temporal):
    seen = []

    def looking(request):
        call = current_call()
        seen.append((call.idempotency_key == idempotency_key(call.run_id, call.address), call.deadline > time.time()))
        call.report(model="small")
        call.token("half a")
        raise ConnectionError("cut off")

    flow = logs("pay", lambda s: timeout(60, Charge("card"))).retry(attempts=3)
    async with serving(temporal, flow, Handlers().on(Charge, looking)):
        run = await temporal.arun(flow, Work(), raises=False)
    assert seen == [(True, True)]  # neither flowcore nor Temporal tries again what is in doubt
    assert (run.error.kind, run.error.in_doubt, run.error.partial) == ("ConnectionError", True, "half a")
    assert run.recording.effects[0].model == "small"


@on_temporal
async def test_a_question_is_a_query_and_an_update_while_other_branches_run(temporal):
    flow = logs("first", lambda s: race(AskHuman("Go?", bool, key="go"), Wait("long", 60)))
    async with serving(temporal, flow):
        run_id = await temporal.start(flow, Work())
        [pending] = await temporal.pending(run_id)
        assert (pending.kind, pending.request["fields"]["question"]) == ("question", "Go?")
        for wrong, said in (({"go": "no"}, "cannot take this answer"), ({"stop": True}, "not the id of anything")):
            with pytest.raises(AnswerError, match=said):
                await temporal.answer(run_id, wrong)
        with pytest.raises(FlowError, match="limits can change only"):
            await temporal.aresume(flow, run_id, limits=Limits())
        update = ("workflow", "update", "execute", "--name=answer", f"--workflow-id={run_id}")
        sent = await asyncio.to_thread(shared_server().command, *update, '--input={"answers": {"go": false}}')
        assert sent.returncode == 0, sent.stderr
        assert "False" in (await temporal.wait(flow, run_id)).state.log[0]
        with pytest.raises(AnswerError, match="has ended"):
            await temporal.answer(run_id, {"go": True})


@on_temporal
async def test_a_paused_run_needs_no_worker_and_outlives_an_edit(temporal, other):
    before = flows.approval
    edited = logs("pay", lambda s: Charge("another card")) >> flows.ask >> flows.count
    stranding = flows.count >> before
    async with serving(temporal, before):
        paused = await temporal.arun(before, Work())
    assert await other.recording(paused.id) == paused.recording
    async with serving(temporal, stranding):
        assert [each.id for each in await temporal.pending(paused.id)] == [paused.pending[0].id]
        with pytest.raises(Divergence):
            await temporal.answer(paused.id, {"good": Verdict("good")})
    async with serving(other, edited):
        with pytest.raises(AnswerError):
            await other.aresume(edited, paused.id, answers={"good": {"label": "so-so"}})
        sent = await asyncio.gather(
            *(other.answer(paused.id, {"good": Verdict("good")}) for _ in range(3)), return_exceptions=True
        )
        done = await other.wait(edited, paused.id)
    assert sorted(type(result).__name__ for result in sent) == ["AnswerError", "AnswerError", "bool"]
    assert done.state.log == ("charged card", "Verdict(label='good')", "round-0")


@on_temporal
async def test_a_questions_timeout_fires_with_nobody_there(temporal):
    flow = flows.ask.timeout(2).recover(lambda s, error: Patch(text=error.kind))
    async with serving(temporal, flow):
        paused = await temporal.arun(flow, Work())
        await asyncio.sleep((paused.wake_at or 0) - time.time())
        assert (await temporal.wait(flow, paused.id)).state.text == "timeout"


@on_temporal
async def test_a_paused_run_is_cancelled_for_good(temporal):
    async with serving(temporal, flows.ask):
        paused = await temporal.arun(flows.ask, Work())
        await temporal.cancel(paused.id)
        assert (await temporal.wait(flows.ask, paused.id)).status == "cancelled"
    with pytest.raises(JournalError, match="for good"):
        await temporal.aresume(flows.ask, paused.id)


@on_temporal
async def test_a_failed_run_raises_its_own_error_and_is_resumed_once(temporal):
    flow = flows.pay >> logs("flaky", lambda s: Flaky(2, transient=False)) >> flows.count >> flows.broken
    async with serving(temporal, flow):
        with pytest.raises(EffectError, match="Not now"):
            await temporal.arun(flow, Work(), run_id=(run_id := uuid.uuid4().hex))
        client = await Client.connect(temporal.address)
        assert (await client.get_workflow_handle(run_id).describe()).status is WorkflowExecutionStatus.FAILED
        ends = await asyncio.gather(*(temporal.aresume(flow, run_id) for _ in range(3)), return_exceptions=True)
    assert ZeroDivisionError in map(type, ends) and set(map(type, ends)) <= {ZeroDivisionError, RunBusy}
    assert [calls[run_id, what] for what in ("card", "flaky", "round-0")] == [1, 2, 1]


@on_temporal
async def test_a_run_goes_on_under_higher_limits(temporal):
    flow = FLOWS["loop"]
    async with serving(temporal, flow):
        run = await temporal.arun(flow, Work(), limits=Limits(rounds=2), raises=False)
        assert isinstance(run.error, LimitExceeded) and run.last_state.n == 2
        assert (await temporal.aresume(flow, run.id, limits=Limits())).state.n == 4


@on_temporal
async def test_a_terminated_run_is_interrupted_and_its_unsafe_effect_in_doubt(temporal):
    flow = logs("charge", lambda s: Charge("card", 60))
    async with serving(temporal, flow):
        run_id = await temporal.start(flow, Work())
        await eventually(lambda: calls[run_id, "card"])
        await (await Client.connect(temporal.address)).get_workflow_handle(run_id).terminate()
        assert (await temporal.wait(flow, run_id)).status == "interrupted"
        assert [pending.kind for pending in (await temporal.aresume(flow, run_id)).pending] == ["in_doubt"]
    assert calls[run_id, "card"] == 1


@on_temporal
async def test_a_repeated_id_repeats_nothing(temporal):
    run_id = uuid.uuid4().hex
    async with serving(temporal, flows.pay):
        first = await temporal.arun(flows.pay, Work(), run_id=run_id, meta={"user": 7})
    again = await asyncio.to_thread(temporal.run, flows.pay, Patch(Work), run_id=run_id)
    assert (again.recording, again.recording.started.meta) == (first.recording, {"user": 7})
    assert (await asyncio.to_thread(temporal.resume, flows.pay, run_id)).state == first.state
    with pytest.raises(JournalError, match="another input"):
        await temporal.start(flows.pay, Work(n=1), run_id=run_id)
    assert calls[run_id, "card"] == 1


@on_temporal
async def test_changed_code_is_never_handed_another_requests_outcome(temporal, other):
    def flow(text):
        return logs("read", lambda s: Wait(text)) >> logs("hold", lambda s: race(AskHuman("Go?"), Sleep(60)))

    async with serving(temporal, flow("old")):
        run_id = await temporal.start(flow("old"), Work())
        await eventually(functools.partial(temporal.pending, run_id))
    async with serving(other, flow("new")):
        with pytest.raises(JournalError, match="(?i)nondeterminism"):
            await other.recording(run_id)


@on_temporal
async def test_a_long_run_continues_as_new_with_its_timers_and_each_charge_once(temporal, monkeypatch):
    monkeypatch.setattr(driver, "_EVENTS", 40)

    def charges(s, n):
        return Patch(log=((yield from Charge(f"card-{n}")),))

    def nap(s):
        began = yield from Now()
        yield from Sleep(2)
        return (yield from Now()) - began

    flow = parallel(
        each(lambda s: range(40), charges, concurrency=5),
        logs("nap", nap),
        logs("late", lambda s: flows.failure_of(timeout(2, AskHuman("Anyone?")))),
    )
    async with serving(temporal, flow):
        done = await temporal.arun(flow, Work())
    assert done.state.log[:40] == tuple(f"charged card-{n}" for n in range(40))
    assert {calls[done.id, f"card-{n}"] for n in range(40)} == {1}
    assert float(done.state.log[40]) >= 2 and "timeout" in done.state.log[41]
    [sleep] = [effect for effect in done.recording.effects if effect.kind == "Sleep"]
    assert sleep.time < done.recording.standing(Resumed)[0].time  # it was not begun again
    assert len(await histories(done.id)) >= 3
    assert replay(flow, done.recording).state == done.state


@on_temporal
async def test_a_long_safe_effect_does_not_hold_a_full_history_up(temporal):
    deadline = logs("deadline", lambda s: RunInfo())
    rounds = (deadline >> loop(flows.count, until=lambda s: s.n == 30) >> deadline).timeout(600)
    flow = parallel(logs("poll", lambda s: Wait("poll", 60)), rounds)
    async with serving(temporal, flow):
        done = await temporal.arun(flow, Work(), limits=Limits(grace=0.2))
    assert (done.state.log[0], done.state.n, calls[done.id, "poll"]) == ("poll", 30, 2)
    first, last = (effect.reply["deadline"] for effect in done.recording.effects if effect.kind == "RunInfo")
    assert first == last is not None  # a timeout does not start again with a new history


@on_temporal
async def test_timers_do_not_overfill_a_history_that_waits_for_an_unsafe_effect(temporal, monkeypatch):
    monkeypatch.setattr(driver, "_EVENTS", 8)
    monkeypatch.setattr(driver, "_LATENESS", 10)

    def polling():
        while True:
            yield from Sleep(0.001)

    flow = logs("charge", lambda s: race(Charge("card", 1.5), polling()))
    async with serving(temporal, flow):
        done = await temporal.arun(flow, Work())
    assert "charged card" in done.state.log[0] and calls[done.id, "card"] == 1
    assert max(map(len, await histories(done.id))) < 50


@on_temporal
async def test_a_clean_up_in_an_earlier_history_still_forbids_a_retry(temporal, monkeypatch):
    monkeypatch.setattr(driver, "_EVENTS", 12)
    tidied = logs("tidy", lambda s: flows.failure_of(timeout(0.1, flows.tidy(s))))
    flow = (tidied >> flows.count >> logs("flaky", lambda s: Flaky(2))).retry(attempts=3, delay=0.01)
    async with serving(temporal, flow):
        run = await temporal.arun(flow, Work(), raises=False)
    assert (run.error.kind, calls[run.id, "refund-good"], calls[run.id, "flaky"]) == ("busy", 1, 1)
    assert len(await histories(run.id)) > 1


@on_temporal
async def test_many_answers_fill_a_history(temporal, monkeypatch):
    monkeypatch.setattr(driver, "_ANSWERS", 2)
    flow = logs("ask", lambda s: race(gather(*(AskHuman("?", key=key) for key in "abc")), Sleep(60)))
    async with serving(temporal, flow):
        run_id = await temporal.start(flow, Work())
        for key in "abc":
            await temporal.answer(run_id, {key: key})
        assert "('a', 'b', 'c')" in (await temporal.wait(flow, run_id)).state.log[0]
    assert len(await histories(run_id)) == 2


@attrs.frozen
class Price:
    cents: int = attrs.field(converter=lambda euros: round(euros * 100))


@on_temporal
async def test_an_answer_is_converted_once_whether_it_is_a_value_or_json(temporal):
    flow = logs("ask", lambda s: gather(*(AskHuman("How much?", Price, key=key) for key in "ab")))
    async with serving(temporal, flow):
        paused = await temporal.arun(flow, Work())
        done = await temporal.aresume(flow, paused.id, answers={"a": Price(5), "b": {"cents": 5}})
    assert "(Price(cents=500), Price(cents=500))" in done.state.log[0]


@on_temporal
async def test_a_doubt_can_be_answered_by_its_id_after_an_earlier_failure(temporal):
    tries = iter([EffectError("Declined."), asyncio.CancelledError(), asyncio.CancelledError()])

    async def unlucky(request):
        if error := next(tries, None):
            raise error  # a cancellation that nobody asked for loses the activity
        return "paid"

    async with serving(temporal, flows.pay, Handlers().on(Charge, unlucky)):
        failed = await temporal.arun(flows.pay, Work(), raises=False)
        run, ids = await temporal.aresume(flows.pay, failed.id), []
        while run.pending:
            [doubt] = run.pending
            assert (doubt.kind, doubt.request) == ("in_doubt", Charge("card"))
            ids.append(doubt.id)
            run = await temporal.aresume(flows.pay, run.id, answers={doubt.id: RunAgain()})
    assert run.state.log == ("paid",) and len(set(ids)) == 2


@on_temporal
async def test_a_worker_that_is_stopped_finishes_its_effect_first(temporal, other):
    flow = logs("charge", lambda s: Charge("card", 0.5))
    async with temporal.worker(flow, handlers):
        run_id = await temporal.start(flow, Work())
        await eventually(lambda: calls[run_id, "card"])
    async with serving(other, flow):
        assert (await other.wait(flow, run_id)).state.log == ("charged card",)


@on_temporal
async def test_an_effect_that_every_worker_is_lost_in_fails_at_last(temporal):
    class Dying(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            raise MemoryError

    class Doom(Interceptor):
        def intercept_activity(self, next):
            return Dying(next)

    async with serving(temporal, flows.count, interceptors=[Doom()]):
        run = await temporal.arun(flows.count, Work(), raises=False)
    assert (run.error.kind, run.error.message[:10]) == ("worker_lost", "10 workers")


@on_temporal
async def test_large_inputs_replies_requests_and_answers_stay_out_of_the_history(temporal, other):
    @node
    def large(s: Work):
        reply = yield from Noise(2_200_000)  # Temporal refuses a payload of over 2 MB.
        echoed = yield from Wait(reply[:100_000])
        return Patch(log=(reply, echoed, (yield from AskHuman("More?"))))

    text = flows.noise(Noise(100_000))
    async with serving(temporal, large):
        paused = await temporal.arun(large, Work(text=text))
        done = await temporal.aresume(large, paused.id, answers={paused.pending[0].id: text[::-1]})
    reply = flows.noise(Noise(2_200_000))
    assert (await other.wait(large, done.id)).state == Work(0, text, (reply, reply[:100_000], text[::-1]))
    assert max(event.ByteSize() for events in await histories(done.id) for event in events) < chunks.INLINE


@on_temporal
async def test_a_wide_fan_out_stays_within_one_messages_limit(temporal):
    flow = each(lambda s: range(150), lambda s, n: Patch(log=((yield from Wait(f"{n} {s.text}"))[:3],)))
    async with serving(temporal, flow):
        done = await temporal.arun(flow, Work(text="x" * 30_000), limits=Limits(concurrency=5000))
    assert len(set(done.state.log)) == 150


@on_temporal
async def test_a_node_may_compute_for_longer_than_the_sdk_usually_allows(temporal):
    @node
    def heavy(s: Work):
        time.sleep(2.3)
        return Patch(n=1)

    async with serving(temporal, heavy):
        assert (await temporal.arun(heavy, Work())).state.n == 1


@on_temporal
async def test_a_parcel_is_closed_once_its_run_has_ended(temporal):
    client = await Client.connect(temporal.address)
    async with serving(temporal, flows.ask):
        paused = await temporal.arun(flows.ask, Work())
        kept, orphan = [
            await client.start_workflow(
                chunks.Chunk.run, args=[owner, b""], id=uuid.uuid4().hex, task_queue=chunks.QUEUE
            )
            for owner in (paused.id, "a run that is gone")
        ]
        await orphan.result()

        async def asleep():
            return any(
                event.HasField("timer_started_event_attributes") for event in (await kept.fetch_history()).events
            )

        await eventually(asleep)


@on_temporal
async def test_mistakes_are_named(temporal, monkeypatch):
    with pytest.raises(JournalError, match="There is no run 'nothing'"):
        await temporal.recording("nothing")
    with pytest.raises(FlowError, match="answers is a dict"):
        await temporal.answer("nothing", "yes")
    with pytest.raises(FlowError, match="takes a Work"):
        await temporal.start(flows.pay, Verdict("good"))
    async with serving(temporal, flows.pay, Handlers()):
        with pytest.raises(MissingHandler):
            await temporal.arun(flows.pay, Work())
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "nowhere")
    with pytest.raises(JournalError, match="nowhere"):
        async with Temporal(temporal.address).worker(flows.pay, handlers):
            pass


@on_temporal
async def test_a_caller_is_told_that_no_worker_is_there(temporal, queue, monkeypatch, caplog):
    monkeypatch.setattr(executions, "_SLOW", 0)
    waiting = asyncio.create_task(temporal.arun(flows.pay, Work()))
    await eventually(lambda: f"No worker serves the queue {queue}" in caplog.text)
    async with serving(temporal, flows.pay):
        assert (await waiting).status == "done"


@on_temporal
async def test_an_answer_that_waits_for_a_worker_says_so(temporal, queue, monkeypatch, caplog):
    monkeypatch.setattr(executions, "_SLOW", 0)
    answering = asyncio.create_task(temporal.answer(await temporal.start(flows.ask, Work()), {"good": Verdict("good")}))
    await eventually(lambda: f"No worker serves the queue {queue}" in caplog.text)
    async with serving(temporal, flows.ask):
        await answering


@on_temporal
async def test_a_server_that_has_gone_since_the_last_call_is_a_clear_error():
    with running_server() as server:
        temporal = Temporal(await Client.connect(server.address, retry_config=RetryConfig(max_retries=1)))
    errors = await asyncio.gather(
        temporal.start(flows.pay, Work()),
        temporal.start(flows.pay, Work(text=flows.noise(Noise(100_000)))),
        temporal.aresume(flows.pay, "r"),
        temporal.cancel("r"),
        return_exceptions=True,
    )
    assert all(isinstance(error, JournalError) and "Check the server" in str(error) for error in errors)


def test_a_missing_certificate_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(tmp_path / "missing.pem"))
    with pytest.raises(JournalError, match=r"missing\.pem.*TEMPORAL_"):
        Temporal("127.0.0.1:1").run(flows.pay, Work())


def test_no_server_is_a_clear_error():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        for server in (address, asyncio.run(Client.connect(address, lazy=True))):
            with pytest.raises(JournalError, match="cannot be reached.*temporal server start-dev"):
                Temporal(server).run(flows.pay, Work())


@pytest.mark.parametrize("address", ["me:hunter2@127.0.0.1:1", "https://hunter2", "", None])
def test_a_bad_address_is_not_quoted(address):
    with pytest.raises(FlowError, match="host:port") as caught:
        Temporal(address)
    assert "hunter2" not in str(caught.value)


def test_flows_share_a_queue_only_if_they_are_alike_or_named_alike():
    queue = Temporal("127.0.0.1:1").queue_for
    assert queue(flows.pay >> flows.ask) == queue(flows.approval) != queue(flows.ask >> flows.pay)
    assert queue(flows.approval.named("order")) == queue((flows.ask >> flows.pay).named("order")) == "flowcore-order"
