"""What the commands that run a flow share: its handlers and limits, and the progress that is shown meanwhile."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

import attrs

from flowcore import events
from flowcore.cli import folders, options, outcome, terminal, values
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import Loaded
from flowcore.core import Handlers, Limits, did_you_mean
from flowcore.core.values import plain, show
from flowcore.handlers import sources


def add_handlers(parser: ArgumentParser) -> None:
    """The options that `handlers` reads."""
    options.add_handlers(parser)
    parser.add_argument("--folder", metavar="FOLDER", help="answer the flow's searches from these documents")
    folders.add_index(parser)


def refuse_handlers(args: Namespace, why: str, whom: str) -> None:
    """A command that leaves a run's effects to workers takes none of those options."""
    for name in ("handlers", "model", "base_url", "api_key_env", "allow", "folder", "index"):
        if getattr(args, name):
            raise UsageError(f"{why} Give --{name.replace('_', '-')} to {whom}.")


def add_options(parser: ArgumentParser) -> None:
    add_handlers(parser)
    parser.add_argument(
        "--limit",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=f"one of {', '.join(attrs.fields_dict(Limits))}; may be repeated",
    )
    options.add_json(parser)


def handlers(args: Namespace, loaded: Loaded, earlier: Mapping[str, Any] | None = None) -> Handlers[Any]:
    """All that the options name. `earlier` is the meta of the run that this one goes on from."""
    earlier = earlier or {}
    chosen = _models_and_tools(args, loaded, earlier)
    if args.folder is not None:
        return chosen | sources(docs=folders.searchable(args.folder, args.index))
    if args.index is not None:
        if not os.path.isdir(args.index):
            raise UsageError(f"There is no index at {args.index!r}. Make it: flowcore index FOLDER --index PATH")
        return chosen | sources(docs=folders.open_index(args.index))
    # A recording may be anyone's, so it can pick among the indexes that are here, but have no folder read.
    if isinstance(folder := earlier.get("folder"), str) and (path := folders.usual_index(folder)).is_dir():
        return sources(docs=folders.open_index(path)) | chosen
    return chosen


def _models_and_tools(args: Namespace, loaded: Loaded, earlier: Mapping[str, Any]) -> Handlers[Any]:
    """No default stands in for a run's own --handlers: it would go on with another model's replies, unasked."""
    if isinstance(own := earlier.get("handlers"), str) and args.handlers is None and args.model is None:
        was = terminal.as_options({"handlers": own})
        terminal.note(f"The run had {was}. Without that or --model, no model or tool is called.")
        return Handlers()
    options.recall_model(args, earlier)
    return options.handlers(args, loaded)


def meta(args: Namespace) -> dict[str, str]:
    """What a later command needs to know of this one."""
    named = {name: getattr(args, name, None) for name in ("flow", "state", "handlers")}  # to be shown, never imported
    named["folder"] = args.folder and os.path.realpath(os.path.expanduser(args.folder))
    return {key: value for key, value in named.items() if value} | options.model_meta(args)


def limits(args: Namespace, usual: Limits) -> Limits:
    fields, changes = attrs.fields_dict(Limits), {}
    for name, text in values.pairs(args.limit, "--limit", "NAME=VALUE").items():
        if name not in fields:
            raise UsageError(f"There is no limit {name!r}. {did_you_mean(name, fields)}")
        changes[name] = values.from_text(fields[name].type, text, f"--limit {name}")
    return attrs.evolve(usual, **changes)


@attrs.define
class Watch:
    """The observer that shows a run's progress, and if it `streams`, prints a model's text as that comes."""

    streams: bool
    run_id: str | None = None
    _in_line: bool = False
    _held: str = ""  # white space, which is printed only if more text follows

    def __call__(self, event: events.Event) -> None:
        self.run_id = event.run_id
        match event:
            case events.Token(text=text) if self.streams:
                self._stream(text)
            case events.TokenReset() if self._in_line:
                self._end_line()
                terminal.note("(That answer broke off.)")
            case events.EffectFinished() | events.RunEnded():
                self._end_line()
            case events.EffectStarted(node=node, request=request):
                terminal.status(f"{node}: {request.request_tag} ...")
            case events.Retrying(node=node, attempt=attempt, delay=delay, error=error):
                terminal.note(terminal.one_line(f"{node}: attempt {attempt} in {delay:.1f} s ({_cause(error)})"))
            case events.Emitted(node=node, value=value):
                text = value if isinstance(value, str) else show(plain(value, defaults=False))
                terminal.note(terminal.one_line(f"{node}: {text}"))

    def _stream(self, piece: str) -> None:
        text = self._held + piece if self._in_line else piece.lstrip()
        shown = text.rstrip()
        self._held = text[len(shown) :]
        if shown:
            terminal.say(shown, end="")
            self._in_line = True

    def _end_line(self) -> None:
        if self._in_line:
            terminal.say()
        self._in_line, self._held = False, ""


@contextmanager
def watched(args: Namespace, *, streams: bool = False) -> Iterator[Watch]:
    """Around a live run. What its code prints is no result, and Ctrl-C is told how to go on."""
    watch = Watch(streams)
    try:
        with nullcontext() if streams else redirect_stdout(sys.stderr):
            yield watch
    except KeyboardInterrupt as interrupt:
        if watch.run_id is not None:
            interrupt.add_note(f"Go on with: {outcome.resume_command(watch.run_id, args)}")
        raise


def _cause(error: BaseException) -> str:
    return str(getattr(error, "kind", type(error).__name__)).replace("_", " ")
