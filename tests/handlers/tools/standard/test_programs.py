import os
import subprocess
import sys
import time
from pathlib import Path

import anyio
import attrs
import pytest

from flowcore import aperform
from flowcore.effects import std
from flowcore.handlers import toolbox
from tests.handlers.tools.calling import failure_of, result_of

ALL = "tools:std:*"


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def eventually(holds):
    deadline = time.monotonic() + 20
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds()


def test_a_script_gives_its_output_unescaped_and_its_exit_code():
    code = "import sys; print('<é> & co'); print('oh', file=sys.stderr); sys.exit(3)"
    assert result_of(std.python_exec(code), allow="tools:std:exec") == {
        "stdout": "<é> & co\n",
        "stderr": "oh\n",
        "exit_code": 3,
        "timed_out": False,
        "truncated": False,
    }


def test_each_needs_its_own_grant(tmp_path):
    script = std.python_exec(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "tools:std:exec" in failure_of(script, allow="tools:std:shell").message
    assert "tools:std:shell" in failure_of(std.shell("touch ran"), allow="tools:std:exec", root=tmp_path).message
    assert not any(tmp_path.iterdir())


def test_a_script_runs_isolated_in_a_folder_that_is_then_removed(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "dummy")
    code = (
        "import os, sys; print(os.getcwd(), 'SOME_API_KEY' in os.environ, sys.flags.isolated, repr(sys.stdin.read()))"
    )
    folder, *rest = result_of(std.python_exec(code), allow=ALL)["stdout"].split()
    assert (Path(folder).exists(), rest) == (False, ["False", "1", "''"])


def test_a_script_may_have_ten_minutes_and_a_command_five():
    assert result_of(std.python_exec("", timeout_s=600), allow=ALL)["exit_code"] == 0
    assert "at most 600" in failure_of(std.python_exec("", timeout_s=601), allow=ALL).message
    assert "at most 300" in failure_of(std.shell("true", timeout_s=301), allow=ALL).message


def test_a_timeout_keeps_the_output_so_far_and_kills_the_children():
    ended = result_of(std.shell("sleep 60 & echo $!; wait", timeout_s=1), allow=ALL)
    assert (ended["exit_code"], ended["timed_out"], is_running(ended["stdout"])) == (-1, True, False)


def test_a_child_that_is_left_behind_is_killed():
    leaves_the_group = sys.platform == "linux"  # only there can it be found
    code = f"import subprocess; print(subprocess.Popen(['sleep', '60'], start_new_session={leaves_the_group}).pid)"
    ended = result_of(std.python_exec(code), allow=ALL)
    assert (ended["exit_code"], ended["timed_out"], is_running(ended["stdout"])) == (0, False, False)


LINGER = "echo $$ > draft; mv draft pid; exec sleep 60"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_the_caller_kills_the_command(tmp_path, backend):
    call = attrs.evolve(std.shell(LINGER), safe=True)  # an unsafe call would get time to finish

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(aperform, call, toolbox(allow=ALL, root=tmp_path))
            while not (tmp_path / "pid").exists():
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()

    anyio.run(main, backend=backend)
    assert not is_running((tmp_path / "pid").read_text())


def test_a_command_does_not_outlive_a_killed_flowcore(tmp_path):
    imports = "from flowcore import perform; from flowcore.effects import std; from flowcore.handlers import toolbox"
    script = f"{imports}; perform(std.shell({LINGER!r}), toolbox(allow={ALL!r}))"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as owner:
        started = eventually((tmp_path / "pid").exists)
        owner.kill()
    assert started
    assert eventually(lambda: not is_running((tmp_path / "pid").read_text()))


def test_output_is_cut_and_the_script_still_finishes():
    ended = result_of(std.python_exec("print('€' * 2_000_000)"), allow=ALL)
    assert (ended["stdout"], ended["truncated"], ended["exit_code"]) == ("€" * 65536, True, 0)


def test_memory_is_limited():
    script = std.python_exec("bytearray(100 << 20)")
    assert "MemoryError" in result_of(script, allow=ALL, memory_mb=64)["stderr"]
    assert result_of(script, allow=ALL)["exit_code"] == 0


def test_a_command_starts_in_a_folder_under_the_root(tmp_path):
    (tmp_path / "sub").mkdir()
    assert result_of(std.shell("pwd", cwd="sub"), allow=ALL, root=tmp_path)["stdout"] == f"{tmp_path / 'sub'}\n"
    assert failure_of(std.shell("pwd", cwd=".."), allow=ALL, root=tmp_path).kind == "denied"
    assert failure_of(std.shell("pwd", cwd="gone"), allow=ALL, root=tmp_path).kind == "not_found"
