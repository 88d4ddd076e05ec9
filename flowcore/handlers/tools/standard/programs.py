"""`std.python_exec` and `std.shell`. They limit time, memory and output, and they are no sandbox."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import ByteReceiveStream, Process

from flowcore.core import EffectError
from flowcore.effects import ExecResult
from flowcore.handlers.tools.settings import Settings

_MOST_CHARACTERS = 65_536
_MOST_BYTES = 4 * _MOST_CHARACTERS + 1  # enough to tell whether there were more characters than that
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))


async def python_exec(settings: Settings, code: str, timeout_s: float) -> ExecResult:
    with TemporaryDirectory(prefix="flowcore-", ignore_cleanup_errors=True) as folder:
        Path(folder, "script.py").write_bytes(code.encode(errors="backslashreplace"))
        command = [sys.executable, "-I", "-u", "-X", "utf8", "script.py"]
        return await _run(command, Path(folder), timeout_s, settings)


async def shell(settings: Settings, command: str, timeout_s: float, cwd: str | None) -> ExecResult:
    folder = settings.locate(cwd or ".")
    if not os.path.isdir(folder):
        raise EffectError(f"There is no folder {cwd!r:.200} to run the command in.", kind="not_found")
    return await _run(["/bin/sh", "-c", command], folder, timeout_s, settings)


async def _run(command: list[str], folder: Path, seconds: float, settings: Settings) -> ExecResult:
    if os.name != "posix":
        raise EffectError("This tool needs Linux or macOS. On Windows, use WSL.", kind="unsupported")
    try:
        process = await anyio.open_process(
            [sys.executable, "-I", "-S", _SUPERVISOR, str(settings.memory_mb << 20), *command],
            cwd=folder,
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(folder), "LANG": "C.UTF-8"},
            start_new_session=True,  # Ctrl-C must not end the supervisor before its program
        )
    except (OSError, ValueError) as error:
        raise EffectError(f"The program could not be started: {error}", kind="invalid_arguments") from None
    out, err = bytearray(), bytearray()
    try:
        with anyio.move_on_after(seconds) as limit:
            async with anyio.create_task_group() as readers:
                readers.start_soon(_collect, process.stdout, out)
                readers.start_soon(_collect, process.stderr, err)
            await process.wait()
    finally:
        await _stop(process)
    stdout, stderr = out.decode(errors="replace"), err.decode(errors="replace")
    return {
        "stdout": stdout[:_MOST_CHARACTERS],
        "stderr": stderr[:_MOST_CHARACTERS],
        "exit_code": -1 if limit.cancelled_caught else await process.wait(),
        "timed_out": limit.cancelled_caught,
        "truncated": max(len(stdout), len(stderr)) > _MOST_CHARACTERS,
    }


async def _collect(stream: ByteReceiveStream | None, kept: bytearray) -> None:
    """Keep the start of `stream`, and read the rest too, so that the program never blocks on a full pipe."""
    assert stream is not None
    async for chunk in stream:
        kept += chunk[: _MOST_BYTES - len(kept)]


async def _stop(process: Process) -> None:
    assert process.stdin is not None
    with anyio.move_on_after(5, shield=True):
        if process.returncode is None:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
                await process.stdin.send(b"\n")
        await process.aclose()
