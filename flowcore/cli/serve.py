"""Serve a flow to chat clients and programs over HTTP, with a worker that runs it. Several may share a journal.

If the flow's module has `handlers` or `State`, they stand for --handlers and --state. Ctrl-C or SIGTERM stops the
server once its effects in flight have finished, and its runs go on when it is started again.
"""

import asyncio
import os
import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from flowcore import events
from flowcore.cli import exits, live, options, temporal, terminal, upgrading
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import load_function, load_module
from flowcore.cli.worker import STOPPING, STOPS
from flowcore.core import Divergence, Handlers, Node
from flowcore.runtime import Engine
from flowcore.runtime.engine.names import DEFAULT_NAMES


def arguments(parser: ArgumentParser) -> None:
    def repeated(flag: str, name: str, text: str) -> None:
        parser.add_argument(flag, action="append", metavar=name, help=f"{text}; may be repeated")

    options.add_flow(parser, "flow")
    parser.add_argument("--name", help="the name of the flow's runs, and of its model (default: the flow's own)")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, default=8000, help="the port, or 0 for a free one (default: 8000)")
    parser.add_argument("--token", help="the bearer token that each request must have (default: $FLOWCORE_TOKEN)")
    parser.add_argument("--auth", metavar="MODULE:NAME", help="a function from a request to its user's name, or None")
    repeated("--allow-host", "NAME", "a name by which clients reach this server")
    repeated("--origin", "URL", "the origin of a web page that may call this server")
    parser.add_argument("--turn", metavar="MODULE:NAME", help="a function from the user's message to a patch")
    parser.add_argument("--reply", metavar="FIELD", help="with --turn, the field that has the reply (default: answer)")
    repeated("--input", "FIELD", "a field that a client may set")
    repeated("--field", "FIELD", "a field that a client may see")
    repeated("--step", "NODE", "a node whose progress a client may see")
    repeated("--speaker", "NODE", "a node whose text is streamed (default: those that write the conversation)")
    parser.add_argument("--max-body", type=int, metavar="BYTES", help="the largest request (default: 4 MiB)")
    parser.add_argument("--max-waiting", type=int, metavar="N", help="a user's most runs that have not ended")
    parser.add_argument("--concurrency", type=int, default=1000, metavar="N", help="runs at once (default: 1000)")
    options.add_journal(parser)
    temporal.add_option(parser)
    live.add_handlers(parser)
    upgrading.add_options(parser)


def main(args: Namespace) -> int:
    from flowcore.serve import app
    from flowcore.serve.guards import is_loopback
    from flowcore.serve.listening import listen, serve_on, url_of

    token = os.environ.get("FLOWCORE_TOKEN") or None if args.token is None else args.token
    if not is_loopback(args.host) and token is None and args.auth is None:
        raise UsageError(f"Anybody could use a server at {args.host!r}. Set FLOWCORE_TOKEN, or add --auth.")
    _take_the_modules_own(args)
    loaded = options.flow(args)
    flow, cls, handlers = _named(loaded.flow, args), loaded.state_class, live.handlers(args, loaded)

    async def serve() -> None:
        engine = Engine(journal) if args.temporal is None else temporal.connect(args, journal=journal)
        served = app(engine, flow, token=token, state_type=cls, **_settings(args))
        with listen(args.host, args.port) as listening:
            async with engine.worker(flow, handlers, state_type=cls, **_worker_options(args)):
                _on_stop(lambda *_: None)  # The server raises its signal again, and the worker has yet to finish.
                terminal.note(f"Serving {flow.name} at {url_of(listening)}, with its runs in {journal.database.name}.")
                await serve_on(listening, served)
                _on_stop(signal.SIG_DFL)
                terminal.note(STOPPING)

    with options.journal(args) as journal:
        asyncio.run(serve())
    return exits.DONE


def _take_the_modules_own(args: Namespace) -> None:
    where = args.flow if args.flow.lower().endswith(".py") else args.flow.rpartition(":")[0]
    if where and not args.flow.lower().endswith((".yaml", ".yml")):
        module = load_module(where)
        own = getattr(module, "handlers", None)  # It may be the package of that name, which the module imported.
        if args.handlers is None and (isinstance(own, Handlers) or callable(own)):
            args.handlers = f"{where}:handlers"
        if args.state is None and isinstance(getattr(module, "State", None), type):
            args.state = f"{where}:State"


def _named(flow: Node[Any, Any], args: Namespace) -> Node[Any, Any]:
    """Workers find runs by a flow's name, so one that has only a built-in's is named after where it came from."""
    if args.name is not None or flow.name not in DEFAULT_NAMES:
        return flow if args.name is None else flow.named(args.name)
    where, _, name = args.flow.partition(":")
    words = [Path(where).name.removesuffix(".py"), name, Path(args.folder or args.index or "").name]
    name = "-".join(word for word in words if word not in ("", "flow"))
    return flow.named(f"{name or flow.name}-served" if name in ("", *DEFAULT_NAMES) else name)


def _settings(args: Namespace) -> dict[str, Any]:
    given = {
        "auth": args.auth and load_function(args.auth, "auth"),
        "turn": args.turn and load_function(args.turn, "turn"),
        "reply": args.reply,
        "hosts": args.allow_host,
        "origins": args.origin,
        "inputs": args.input,
        "fields": args.field,
        "steps": args.step,
        "speakers": args.speaker and list(filter(None, args.speaker)),
        "max_body": args.max_body,
        "max_waiting": args.max_waiting,
    }
    return {name: value for name, value in given.items() if value is not None}


def _worker_options(args: Namespace) -> dict[str, Any]:
    if args.temporal is None:
        return {"concurrency": args.concurrency, "observers": [_tell_of_failure], **upgrading.keywords(args)}
    upgrading.refuse_on_temporal(args)
    return {}


def _tell_of_failure(event: events.Event) -> None:
    """A client is told only that its run failed. One that diverges has not: the worker leaves it, and says so."""
    if isinstance(event, events.RunEnded) and event.status == "failed" and not isinstance(event.error, Divergence):
        terminal.note(f"Run {event.run_id} failed: {terminal.one_line(str(event.error))}")


def _on_stop(handler: Any) -> None:
    for number in STOPS:
        signal.signal(number, handler)
