import pytest

from tests.cli.processes import piped
from tests.cli.programs import APPROVAL, ESSAY, REFUND_OPTIONS, calls, edit, recordings, start_refund, write
from tests.handlers.models.server import Say


@pytest.fixture
def fork(flowcore, model):
    """Records a run of three model calls. Calling it forks that, and gives the prompts that went live."""
    model.will(lambda body: Say(f"<{body['messages'][-1]['content'][-12:]}>"))
    assert flowcore("run", write("essay.py", ESSAY), "--set", "topic=bees", *model.options).code == 0

    def live_prompts(*options):
        before = len(model.received)
        forked = flowcore("fork", "--flow", "essay.py", *model.options[2:], *options)
        assert forked.code == 0, forked.err
        return [call.body["messages"][-1]["content"] for call in model.received[before:]]

    return live_prompts


@pytest.fixture
def refunded(flowcore):
    start_refund(flowcore)
    assert flowcore("resume", *REFUND_OPTIONS, "--answer", f"{APPROVAL}=y", "--answer", "amount=30").code == 0


def test_changing_the_last_prompt_costs_one_call_and_diff_shows_why(flowcore, fork):
    [original] = recordings()
    edit("essay.py", "sober", "funny")
    assert [prompt[:18] for prompt in fork()] == ["Give a funny title"]
    assert recordings()[0] == original
    lines = flowcore("diff").out.splitlines()
    assert (lines[0], lines[2]) == (f"- run {original.run_id}", "name/Chat#0 request prompt")
    assert ("sober" in lines[3], "funny" in lines[4], lines[-1]) == (True, True, "second run: 2 reused, 1 live")


def test_at_goes_live_from_a_node_with_the_fields_that_are_set(fork):
    prompts = fork("--at", "write", "--set", "fact=Bees dance.")
    assert (len(prompts), prompts[0]) == (2, "Say this more simply: Bees dance.")


def test_set_alone_changes_the_input(fork):
    assert fork("--set", "topic=ants")[0] == "Give one short fact about ants."


def test_a_reply_asks_what_if_and_stays_text(fork):
    assert fork("--reply", "write/Chat#0=42") == ["Give a sober title for: 42"]


def test_naming_a_model_reuses_no_models_reply(fork, model):
    assert fork() == []
    assert (len(fork("--model", "other")), model.body["model"]) == (3, "other")


def test_a_recording_never_decides_where_a_key_is_sent(flowcore, fork, model):
    flowcore("fork", "--flow", "essay.py", "--at", "name").refused("--base-url", "--api-key-env")
    assert len(model.received) == 3


def test_a_file_is_forked_into_the_journal(flowcore, fork):
    flowcore("show", "--save", "run.jsonl")
    assert len(fork("run.jsonl", "--at", "name", "--journal", "other.db")) == 1
    assert len(flowcore("runs", "--journal", "other.db", "--json").json) == 1
    flowcore("diff", "--journal", "other.db").refused("which the journal lacks")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--at", "explian"], "Did you mean 'explain'?"),
        (["--reply", "explain/Chat#9=x"], "no effect at"),
        (["--reply", f"{APPROVAL}=maybe"], "yes or no"),
        (["--set", "amount=lots"], "a whole number"),
    ],
)
def test_a_fork_that_makes_no_sense_is_not_started(flowcore, refunded, options, said):
    flowcore("fork", *REFUND_OPTIONS, *options).refused(said)
    assert len(recordings()) == 1


def test_a_fork_pauses_before_a_second_payment(flowcore, refunded):
    held = flowcore("fork", *REFUND_OPTIONS, "--reply", "price/AskHuman#0=45")
    assert (held.code, "waits for leave" in held.out, calls()) == (3, True, ["chat", "pay 30"])
    assert flowcore("resume", *REFUND_OPTIONS, "--again", "pay/Pay#0").code == 0
    assert calls()[2:] == ["pay 45"]


def test_allow_unsafe_pays_without_a_pause(flowcore, refunded):
    assert flowcore("fork", *REFUND_OPTIONS, "--at", "pay", "--allow-unsafe").code == 0
    assert calls() == ["chat", "pay 30", "pay 30"]


@pytest.mark.services
def test_with_the_local_model_a_changed_last_prompt_is_the_one_live_call():
    assert piped("run", write("essay.py", ESSAY), "--set", "topic=bees").code == 0
    edit("essay.py", "sober", "funny")
    forked = piped("fork", "--flow", "essay.py")
    assert (forked.code, "2 reused, 1 live" in forked.err) == (0, True), forked.err

    found = piped("diff", "--json").json
    assert (found["live"], found["reused"]) == (["name/Chat#0"], ["recall/Chat#0", "write/Chat#0"])
    why = found["differences"][0]
    assert (why["what"], why["address"], "sober" in why["a"], "funny" in why["b"]) == (
        "request",
        "name/Chat#0",
        True,
        True,
    )
    assert 0 < found["usage"][1]["input_tokens"] < found["usage"][0]["input_tokens"]
