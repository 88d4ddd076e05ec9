"""Write a script, and run it."""

import re
import textwrap

import attrs

from flowcore.core import Effect, EffectError
from flowcore.effects import CallTool, Chat, ExecResult, std
from flowcore.steps.replies import whole_text

_FENCED = re.compile(
    r"^[ \t]*(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>\w*+)[^\n`]*+\n(?P<body>.*?)(?:(?P=fence)[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)


@attrs.frozen
class Trial:
    code: str
    run_result: ExecResult
    verdict: str


def code(
    task: str, *, timeout_s: float = 30, instructions: str | None = None, model: str | None = None
) -> Effect[Trial, Chat | CallTool[ExecResult]]:
    """Have a Python script written for `task`, and run it. It passes if it exits with 0 in time."""
    wording = instructions or "Write a Python script for the user's task. Use only the standard library."
    system = f"{wording}\n\nReply with only the script, which must print its result and read no input."
    reply = yield from Chat(task, system=system, model=model)
    script = unfenced(whole_text(reply, "script"))
    if not script:
        raise EffectError("The model's script is empty. Reword the task, or use another model.", kind="invalid_reply")
    result = yield from std.python_exec(script, timeout_s=timeout_s)
    return Trial(script, result, "pass" if result["exit_code"] == 0 and not result["timed_out"] else "fail")


def unfenced(reply: str) -> str:
    """The first Python block of a Markdown reply, or else its first block, or else all of it."""
    reply = reply.replace("\r\n", "\n")
    blocks = sorted(_FENCED.finditer(reply), key=lambda block: not block["language"].lower().startswith("py"))
    return textwrap.dedent(blocks[0]["body"] if blocks else reply).strip()
