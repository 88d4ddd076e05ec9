"""What one command leaves for the next: the options that a run keeps, and ids that can be typed back."""

import shlex
from pathlib import Path

import attrs
import pytest

from flowcore import EffectError, Patch, node, run
from flowcore.effects import Chat
from flowcore.testing import fake
from flowcore.viewer import ForkCommand
from tests.cli.programs import APPROVAL, JOURNAL, calls, recordings, start_refund, write

KEYED = """
@attrs.frozen
class State:
    said: Annotated[tuple[str, ...], append] = ()

def ask(s, name):
    return Patch(said=((yield from AskHuman(f"For {name}?")),))

flow = each(lambda s: ["a=b"], ask, key=str)
"""

ASKING = """
@attrs.frozen
class State:
    text: str = ""

@node
def flow(s: State) -> Effect[Patch[State], Chat]:
    return Patch(text=(yield from Chat("Hi")).text)

flow = flow.named("asking")
"""


@attrs.frozen
class State:
    text: str = ""


def test_the_page_forks_with_the_runs_own_state_and_handlers(flowcore):
    start_refund(flowcore, "--state", "refund.py:Refund")
    command = ForkCommand.of(recordings()[0]).parts()["before"]
    assert command.endswith("--flow refund.py --state refund.py:Refund --handlers refund.py")
    assert (flowcore(*shlex.split(command)[1:], "--at", "explain").code, calls()) == (3, ["chat", "chat"])


def test_no_default_model_stands_in_for_handlers_that_were_left_out(flowcore, model, monkeypatch):
    start_refund(flowcore)
    monkeypatch.setenv("FLOWCORE_MODEL", "tiny")
    server = model.options[2:]
    for command in (["fork", "--at", "explain"], ["resume"]):  # the fork, which has failed, remembers them too
        stopped = flowcore(*command, "--flow", "refund.py", *server)
        assert (stopped.code, model.received, calls()) == (2, [], ["chat"])
        assert "The run had --handlers refund.py" in stopped.err
    suggested = shlex.split(stopped.err.split("Go on with: flowcore ")[1])
    assert (flowcore(*suggested).code, calls()) == (3, ["chat", "chat"])


def test_the_local_model_does_not_stand_in_for_a_workers(flowcore, model):
    write("asking.py", ASKING)
    flowcore("run", "asking.py", "--detach")
    resume = ("resume", "--flow", "asking.py")
    stopped = flowcore(*resume)
    assert (stopped.code, recordings()[0].effects) == (2, ())
    assert "give the worker's --model or --handlers" in stopped.err
    done = flowcore(*resume, *model.options)
    assert (len(model.received), "worker's" in done.err) == (1, False)


def test_an_item_with_a_key_can_be_answered_and_given_another_reply(flowcore):
    options = (write("keyed.py", KEYED), "--state", "keyed.py", "--json")
    [pending] = flowcore("run", *options).json["pending"]
    assert "/item=" in pending["id"]
    assert flowcore("resume", "--flow", *options, "--answer", f"{pending['id']}=x=1").json["state"] == {"said": ["x=1"]}
    forked = flowcore("fork", "--flow", *options, "--reply", f"{pending['id']}=y/item=2")
    assert forked.json["state"] == {"said": ["y/item=2"]}


def test_a_script_reads_what_a_run_waits_for_without_its_code(flowcore):
    start_refund(flowcore)
    Path("refund.py").unlink()
    shown = flowcore("show", "--json").json
    assert (shown["pending"][0]["id"], shown["state"]["reason"]) == (APPROVAL, "damaged")


@pytest.mark.parametrize(
    ("meta", "words", "said"),
    [
        ({"flow": "a.py; touch b"}, ["replay"], "--flow 'a.py; touch b',"),
        ({"model": "m", "base_url": "$(touch b)"}, ["fork", "--flow", "f.py"], "--base-url '$(touch b)'."),
    ],
)
def test_an_option_that_a_recording_suggests_is_one_word(flowcore, meta, words, said):
    write("f.py", "flow = node(lambda s: Patch(), name='n')")
    run(node(lambda s: Patch(), name="n"), State(), journal=JOURNAL, meta=meta)
    flowcore(*words).refused(said)


def test_the_jitter_of_a_retry_is_no_difference(flowcore):
    chat = node(lambda s: Patch(text=(yield from Chat("Hi")).text), name="chat").retry(delay=0.001)
    for _ in range(2):
        run(chat, State(), fake(Chat, EffectError("busy", transient=True), "Hello"), journal=JOURNAL)
    assert flowcore("diff", "--exit-code").code == 0
