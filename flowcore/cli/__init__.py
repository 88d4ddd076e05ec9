"""The `flowcore` command.

Each command is the module of its name, imported only when it runs. The module's docstring is its help,
`arguments(parser)` declares its options, and `main(args)` does the work and gives the exit code. It reports a user's
mistake by raising a `FlowcoreError`, and prints only through `terminal`.
"""

import os
import sys
from collections.abc import Sequence

from flowcore.cli import terminal

COMMANDS = {
    "ask": "answer a question from a folder of documents, with sources",
    "chat": "chat with a folder of documents",
    "search": "print the passages of a folder of documents that match a query",
    "index": "index a folder of documents",
    "run": "run a flow, and record it",
    "runs": "list the recorded runs",
    "show": "print what a run did",
    "replay": "run the code of a recorded run, or of all, again offline",
    "resume": "go on with a run that paused, failed or was interrupted",
    "cancel": "cancel a run, whichever worker has it",
    "fork": "run a recorded run again with a change, reusing what still holds",
    "delete": "delete runs: one, a thread's, a user's or the old ones",
    "diff": "compare two runs",
    "eval": "say whether a change is better, on recorded runs or your own cases",
    "check": "look for faults in a flow",
    "view": "open a run, or two side by side, as a web page",
    "draw": "print a flow's graph as Mermaid",
    "serve": "serve a flow to chat clients over HTTP",
    "worker": "carry on a flow's runs: the detached ones, or those on Temporal",
    "schema": "print the JSON Schema of YAML flows",
}

_HELP = frozenset({"help", "-h", "--help"})
_PIPE_CLOSED = 141  # as a shell reports SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and give its exit code. The overview loads nothing of the library."""
    words = list(sys.argv[1:] if argv is None else argv)
    terminal.prepare()
    try:
        if _HELP.issuperset(words) or words[0] in ("-h", "--help"):
            terminal.say(_overview())
            return 0 if words else 2
        from flowcore.cli.dispatching import dispatch

        return dispatch(words, COMMANDS)
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED


def _overview() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: flowcore COMMAND [options]\n\n{commands}\n\n"
        "flowcore COMMAND --help lists a command's options.\n"
        "Exit codes: 0 done, 1 failed or diverged, 2 bad usage or input, 3 paused."
    )
