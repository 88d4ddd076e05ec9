"""Answers to what a paused run waits for: from options, or from a person at the terminal."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from flowcore.cli import outcome, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.core import Allow, CodecError, RunAgain
from flowcore.core.machine import Pending

_MORE_THAN_YES = 'Give {"arguments": {...}} to run it with other arguments, or {"reason": "..."} to say why not.'


def from_options(answers: Sequence[str], again: Sequence[str], pending: Sequence[Pending]) -> dict[str, Any]:
    """What `--answer ID=VALUE` and `--again ID` give. An id that nothing has is left for `resume` to refuse."""
    by_name = {key: each for each in pending if (key := getattr(each.request, "key", None))}
    by_name |= {each.id: each for each in pending}
    texts = values.pairs(answers, "--answer", "ID=VALUE")
    if both := texts.keys() & again:
        raise UsageError(f"{min(both)!r} has both --answer and --again. Give one of them.")
    if asked := [name for name in again if name in by_name and by_name[name].kind == "question"]:
        raise UsageError(f"{asked[0]!r} is a question, so it takes --answer. --again is for unsafe effects.")
    read = {name: _reply(by_name[name], text, name) if name in by_name else text for name, text in texts.items()}
    return read | dict.fromkeys(again, RunAgain())


def can_ask() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def from_person(pending: Pending) -> dict[str, Any]:
    """The answer by its id, or none if the person passes over it. Ctrl-D raises `EOFError`."""
    terminal.note(outcome.waits_for(pending))
    if pending.call is not None:
        terminal.note(_MORE_THAN_YES)
    if pending.kind == "question":
        return _typed(pending)
    choices = ("again", "result") if pending.kind == "in_doubt" else ("do", "result")
    terminal.note(f"Type '{choices[0]}' to do it now, or 'result' to give its result without doing it.")
    while (choice := _line().strip().casefold()) not in ("", *choices):
        terminal.note(f"Type '{choices[0]}' or 'result', or nothing to leave it for now.")
    if choice == "result":
        terminal.note(f"Its result ({values.wanted(pending.request.reply_type())}):")
        return _typed(pending)
    return {pending.id: RunAgain()} if choice else {}


def _typed(pending: Pending) -> dict[str, Any]:
    while text := _line():
        try:
            return {pending.id: _reply(pending, text, "This")}
        except UsageError as error:
            terminal.note(str(error))
    return {}


def _line() -> str:
    terminal.note("> ", end="")
    line = sys.stdin.readline()
    if not line:
        terminal.note("")
        raise EOFError
    return line.rstrip("\r\n")


def _reply(pending: Pending, text: str, what: str) -> Any:
    if pending.call is None:
        return values.from_text(pending.request.reply_type(), text, what)
    try:
        if not text.lstrip().startswith("{"):
            return values.from_text(bool, text, what)
        answer = pending.request.as_reply(json.loads(text))
        if isinstance(answer, Allow):
            pending.request.proposal.check(answer.arguments)
        return answer
    except UsageError as error:
        raise UsageError(f"{error} {_MORE_THAN_YES}") from None
    except (CodecError, ValueError, RecursionError) as error:
        raise UsageError(f"{what} cannot be answered so: {error}.") from None
