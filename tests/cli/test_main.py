import subprocess
import sys
from pathlib import Path

import pytest

from flowcore.cli import COMMANDS, terminal
from tests.cli.processes import COMMAND, piped
from tests.cli.programs import write

ECHO = """
@attrs.frozen
class Echo:
    text: str = ""

@node
def flow(s: Echo):
    return Patch(text=s.text + "é漢" * 100_000)
"""


def test_help_loads_no_command_and_nothing_heavy():
    program = "import sys; from flowcore.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = {"anyio", "asyncio", "httpx", "openai", "pydantic", "rich", "sqlite3", "tantivy"}
    heavy |= {"attr", "attrs", "flowcore.core"}
    assert set(done.stderr.split()) & {*heavy, "flowcore.handlers", *(f"flowcore.cli.{c}" for c in COMMANDS)} == set()
    assert all(f"  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_is_in_the_manual(flowcore, name):
    helped = flowcore(name, "--help")
    assert (helped.code, helped.out.split()[:3]) == (0, ["usage:", "flowcore", name])
    assert f"`flowcore {name}" in (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["repaly"], "Did you mean 'replay'?"),
        (["--json", "runs"], "Options come after the command"),
        (["ask"], "FOLDER, QUESTION. See: flowcore ask --help"),
        (["runs", "--jsno"], "--jsno"),
        (["runs", "--last", "few"], "'few'"),
    ],
)
def test_bad_usage_gets_one_message(flowcore, words, said):
    flowcore(*words).refused(said)


def test_no_command_is_bad_usage_that_lists_the_commands(flowcore):
    bare = flowcore()
    assert (bare.code, bare.out) == (2, flowcore("--help").out)
    assert bare.out == flowcore("help").out == flowcore("help", "--help").out


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b]0;title\x07\x1b[2J", r"\x1b]0;title\x07\x1b[2J"),
        ("\x9b31m", r"\x9b31m"),
        ("paid\rfree\x08", r"paid\rfree\x08"),
        ("a\u202eb\ud800", r"a\u202eb\ud800"),
        ("one\r\ntwo\t漢 👩\u200d💻 [red]", "one\ntwo\t漢 👩\u200d💻 [red]"),
    ],
)
def test_text_can_send_the_terminal_no_command(text, shown):
    assert terminal.safe(text) == shown


def test_an_ascii_terminal_gets_escapes_and_not_a_crash():
    done = piped("run", write("echo.py", ECHO), PYTHONIOENCODING="ascii")
    assert (done.code, done.out[:16]) == (0, r"text: \xe9\u6f22")


def test_a_reader_that_leaves_early_causes_no_error():
    command = [*COMMAND, "run", write("echo.py", ECHO)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(5) == b"text:"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
