import subprocess
import sys
from pathlib import Path

import pytest

from examples import support_agent
from flowcore.effects import Chat, Message
from flowcore.testing import check_flow, fake
from tests.nodes.scripts import calls

ROOT = Path(__file__).parents[2]


def in_a_new_process(word):
    program = f"""
import sys; sys.path.insert(0, {str(ROOT)!r})
from examples.support_agent import main
from flowcore.effects import Chat
from flowcore.testing import fake
sys.exit(main([{word!r}], fake(Chat, lambda chat: chat.messages[-1].text)))
"""
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.parametrize(("word", "told", "ledger"), [("approve", "is refunded", "1042\n"), ("refuse", "refused", "")])
def test_a_refund_waits_for_a_person_across_a_restart(tmp_path, monkeypatch, capsys, word, told, ledger):
    monkeypatch.chdir(tmp_path)
    (refunds := Path("refunds.txt")).touch()
    assert support_agent.main(["ask", "Refund 1042."], fake(Chat, calls("refund", order=1042))) == 3
    assert ('Run refund with {"order": 1042}?' in capsys.readouterr().out, refunds.read_text()) == (True, "")
    done = in_a_new_process(word)
    assert (done.returncode, told in done.stdout) == (0, True), done
    assert (support_agent.main(["approve"], fake(Chat)), refunds.read_text()) == (2, ledger)


def test_the_agent_keeps_the_laws_of_every_flow():
    check_flow(
        support_agent.flow, support_agent.Ticket((Message("user", "Refund 1042."),)), bad_calls=True, examples=15
    )
