"""Saying how a run ended: its result on stdout, what to do next on stderr, and the exit code."""

import json
import shlex
from argparse import Namespace
from typing import Any

from flowcore.cli import authored, exits, folders, options, terminal, values
from flowcore.core import Usage, text_of
from flowcore.core.machine import Pending, RunPaused
from flowcore.core.values import encode, plain, untagged
from flowcore.journal.journal import is_url
from flowcore.nodes.ask import Question
from flowcore.runtime import Run
from flowcore.steps.ask import source_of
from flowcore.steps.rag_chat.markers import marked

_REPEATED = ("flow", "state", "handlers", "model", "base_url", "api_key_env", "index", "temporal")


def report(run: Run[Any], args: Namespace, *, streamed: bool = False) -> int:
    """Print the result of a live run and what can be done with it, and give the exit code."""
    print_result(run, args.json, streamed=streamed)
    note_doubts(run)
    if run.status == "done":
        usage = run.usage
        tokens = f", {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out" if usage.total_tokens else ""
        terminal.note(f"Run {run.id} is done{tokens}.")
        return exits.DONE
    command = resume_command(run.id, args)
    own = run.recording.started.meta.get("handlers")
    if isinstance(own, str) and getattr(args, "handlers", None) is None and args.model is None:
        command += f" {terminal.as_options({'handlers': own})}"
    if run.status == "paused":
        until = "" if run.wake_at is None else f" A question times out at {terminal.moment(run.wake_at)}."
        first = run.pending[0]
        answer, again = shlex.join(["--answer", f"{first.id}=VALUE"]), shlex.join(["--again", first.id])
        if first.kind == "in_doubt":  # The command that is ready to paste must not be the one that may pay twice.
            terminal.note(f"If it happened, answer with its real result. If it did not, give {again} instead.")
        how = again if first.kind == "unsafe" else answer
        terminal.note(f"Run {run.id} is paused.{until} Go on with: {command} {how}")
        return exits.PAUSED
    code = exits.FAILED if run.error is None else exits.complain(run.error)
    where = f" in node {node!r}" if (node := _failed_node(run)) else ""
    ended = "failed" if run.status == "failed" else f"was {run.status}"
    terminal.note(f"Run {run.id} {ended}{where}. Go on with: {command}")
    return code


def note_doubts(run: Run[Any]) -> None:
    """Tell of the effects in doubt that nobody is being asked about."""
    asked = {waiting.address for waiting in run.recording.ended.pending} if run.pending and run.recording.ended else ()
    for address in run.in_doubt:
        if address not in asked:
            terminal.note(f"In doubt: {address} was started, and may or may not have happened.")


def print_result(run: Run[Any], as_json: bool, *, streamed: bool = False) -> None:
    """The state of a run that is done, or what a paused one waits for."""
    if as_json:
        terminal.say_json(_as_data(run))
    elif run.status == "done" and isinstance(run.state, Question):
        _print_answer(run.state, streamed)
    elif run.status == "done":
        for name, value in untagged(run.recording.stored.last_state).items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            terminal.say(f"{name}: {text}".replace("\n", "\n  "))
    else:
        for pending in run.pending:
            terminal.say(f"{pending.id}: {waits_for(pending)}".replace("\n", "\n  "))


def print_detached(run_id: str, status: str, as_json: bool) -> None:
    if as_json:
        terminal.say_json({"id": run_id, "status": status})
    else:
        terminal.say(run_id)


def waits_for(pending: Pending) -> str:
    request = pending.request
    if pending.kind == "question":
        return f"{request.question} ({values.wanted(request.reply_type())})"
    effect = f"{request.request_tag} {json.dumps(plain(request, defaults=False), ensure_ascii=False)}"
    if pending.kind == "in_doubt":
        return f"{effect} was started, and may or may not have happened."
    return f"{effect} is not safe to repeat, and may have been done before, so it waits for leave to do it."


def resume_command(run_id: str, args: Namespace) -> str:
    """The command that resumes a run with the options that this one was given."""
    words = ["flowcore", "resume", run_id]
    for name in _REPEATED:
        if value := getattr(args, name, None):
            words += [f"--{name.replace('_', '-')}", value]
    if args.journal != options.usual_journal():
        words += ["--journal", "URL" if is_url(args.journal) else args.journal]  # a URL may hold a password
    return shlex.join(words + authored.consent(args))


def usage_data(usage: Usage) -> object:
    """The counts alone, without the parts that a run's usage also has."""
    return encode(Usage, Usage() + usage)


def _print_answer(state: Question, streamed: bool) -> None:
    if not state.hits:
        filtered = " and the filter" if state.where else ""
        terminal.say(f"Nothing in the documents matches the question{filtered}, so no model was asked.")
        return
    if not state.answer:
        terminal.say("The model gave no answer.")
    elif not streamed:
        terminal.say(state.answer)
    if state.cut_short:
        terminal.note("(The model was stopped before the end of its answer.)")
    terminal.say("\nSources:" if state.sources else "\nThis answer cites no passage.")
    named = set(marked(state.answer)) if state.numbered else set()
    for source in state.sources:
        numbers = [number for number, hit in enumerate(state.hits, 1) if number in named and source_of(hit) == source]
        terminal.say(folders.source_line(source, numbers))


def _failed_node(run: Run[Any]) -> str:
    ended = run.recording.ended
    return ended.error.node if ended and ended.error else ""


def _as_data(run: Run[Any]) -> dict[str, Any]:
    error = None
    if run.error is not None:
        kind = getattr(run.error, "kind", None)
        error = {"type": type(run.error).__name__, "kind": kind, "message": text_of(run.error)}
    return {
        "id": run.id,
        "status": run.status,
        "state": untagged(run.recording.stored.last_state),
        "pending": json.loads(RunPaused(run.id, run.pending, run.wake_at).to_json())["pending"],
        "in_doubt": run.in_doubt,
        "wake_at": run.wake_at,
        "error": error,
        "usage": usage_data(run.usage),
    }
