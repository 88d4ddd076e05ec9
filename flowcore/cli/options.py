"""The options that commands share. Each `add_x` declares some, and the function after it reads them."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flowcore.cli import authored, terminal
from flowcore.cli.exits import UsageError
from flowcore.cli.loading import FLOW_FORMS, Loaded, flow_of, load_flow, load_handlers
from flowcore.core import Handlers
from flowcore.journal import Journal, Recording
from flowcore.journal.journal import is_url

HOME = Path(".flowcore")
DEFAULT_JOURNAL = str(HOME / "runs.db")


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, for a script")


def add_set(parser: ArgumentParser) -> None:
    """`values.patch_of(cls, args.set)` reads it."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="FIELD=VALUE",
        help="a field of the state: text as it is, anything else as JSON; may be repeated",
    )


def add_journal(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--journal",
        default=usual_journal(),
        metavar="PATH",
        help=f"an SQLite file or a postgresql:// URL (default: $FLOWCORE_JOURNAL, or {DEFAULT_JOURNAL})",
    )


def usual_journal() -> str:
    return os.environ.get("FLOWCORE_JOURNAL") or DEFAULT_JOURNAL


def journal(args: Namespace) -> Journal:
    """Use it in a `with`. A file is made only when a run is first written to it."""
    return Journal(args.journal)


def require_journal(args: Namespace, otherwise: str) -> None:
    """Refuse a file that was named and is not there, since a mistyped path would pass for an empty journal."""
    if args.journal != DEFAULT_JOURNAL and not is_url(args.journal) and not Path(args.journal).expanduser().exists():
        raise UsageError(f"There is no journal {args.journal}, so {otherwise}. Check the path.")


def add_run(parser: ArgumentParser) -> None:
    """RUN and --journal."""
    parser.add_argument(
        "run",
        nargs="?",
        metavar="RUN",
        help="a run's id or the start of it, or a recording's file (default: the latest run)",
    )
    add_journal(parser)


def recording(args: Namespace) -> Recording:
    return find_recording(args, args.run)


def find_recording(args: Namespace, run: str | None) -> Recording:
    """The recording of the run that `run` names: in the journal, or else in a file."""
    with _journal_unless_file(args, run) as store:
        return Recording.load(str(run)) if store is None else store.recording(find_run(store, run))


@contextmanager
def _journal_unless_file(args: Namespace, run: str | None) -> Iterator[Journal | None]:
    if run is not None and run.lower().endswith(".jsonl"):
        yield None
        return
    with journal(args) as store:
        yield None if run is not None and os.path.isfile(run) and store.summary(run) is None else store


def find_run(store: Journal, run: str | None) -> str:
    """The id of the latest run, or of the one whose id is or begins with `run`."""
    if run is not None and store.summary(run) is not None:
        return run
    ids = [summary.id for summary in store.runs(last=1 if run is None else None)]
    if not ids:
        raise UsageError(
            f"There are no runs in {store.database.name}. "
            "Make one with flowcore ask or flowcore run, or name another journal with --journal."
        )
    if run is None:
        return ids[0]
    found = [name for name in ids if run and name.startswith(run)]
    if len(found) > 1:
        raise UsageError(f"{len(found)} runs begin with {run!r}, such as {found[-1]} and {found[-2]}. Give more of it.")
    if not found:
        raise UsageError(f"There is no run {run!r} in {store.database.name}. List them with: flowcore runs")
    return found[0]


def add_flow(parser: ArgumentParser, name: str = "--flow") -> None:
    """--flow, or with the name "flow" the argument FLOW; and --state."""
    usual = " (default: the run's, if it is a registered one)" if name.startswith("-") else ""
    parser.add_argument(name, metavar="FLOW", help=FLOW_FORMS + usual)
    parser.add_argument("--state", metavar="FILE.py:CLASS", help="the state's class, if no node is annotated with it")
    authored.add_allow_import(parser)


def flow(args: Namespace, of: Recording | None = None) -> Loaded:
    """The flow that was named, or else the registered one that a recording is `of`."""
    named = args.flow, args.state, args.allow_import
    return load_flow(*named) if of is None else flow_of(of, *named)


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER/MODEL", help="the model (default: $FLOWCORE_MODEL, or local)")
    parser.add_argument("--base-url", metavar="URL", help="an OpenAI-style server that has the model")
    parser.add_argument("--api-key-env", metavar="NAME", help="the environment variable that holds the key")
    parser.set_defaults(recalled_model=None, falls_back_to_local=True)


def model_name(args: Namespace) -> str | None:
    """The model that the user chose, if they chose one."""
    usual = os.environ.get("FLOWCORE_MODEL") or args.recalled_model
    name: str | None = usual if args.model is None else args.model
    return name


def model(args: Namespace) -> Handlers[Any]:
    """Handlers for `Chat` and `Extract`. They load nothing until they are called."""
    from flowcore.handlers import llm

    name = model_name(args)
    if name is None and (args.base_url or args.api_key_env):
        raise UsageError("--base-url and --api-key-env are for a server. Name the model that it serves with --model.")
    if name is None and not args.falls_back_to_local:
        return Handlers()
    return llm("local" if name is None else name, base_url=args.base_url, api_key_env=args.api_key_env)


def add_handlers(parser: ArgumentParser) -> None:
    """--handlers, and the model's options."""
    add_model(parser)
    authored.add_allow(parser)
    parser.add_argument(
        "--handlers", metavar="MODULE:NAME", help="Handlers, or a function that returns them; also as file.py:name"
    )


def handlers(args: Namespace, loaded: Loaded | None = None) -> Handlers[Any]:
    """The model, under --handlers. A model that is named with --model goes over them."""
    own = Handlers() if args.handlers is None else load_handlers(args.handlers)
    usual = model(args)
    if loaded is not None and loaded.authored is not None:
        usual = authored.handlers(loaded.authored, args, own, usual if model_name(args) else None)
    elif args.allow:
        from flowcore.handlers import toolbox

        usual |= toolbox(allow=args.allow)
    return usual | own if args.model is None else usual | own | model(args)


def model_meta(args: Namespace) -> dict[str, str]:
    """What a run keeps in its `meta` of the model's options, for `recall_model`."""
    chosen = {"model": model_name(args), "base_url": args.base_url, "api_key_env": args.api_key_env}
    return {key: value for key, value in chosen.items() if value}


def recall_model(args: Namespace, meta: Mapping[str, Any]) -> None:
    """Go on with a run's own model, unless another is chosen. A recording never decides where a key is sent."""
    if model_name(args) is not None or not isinstance(meta.get("model"), str):
        return
    reached_by = [key for key in ("base_url", "api_key_env") if key in meta]
    if any(getattr(args, key) is None for key in reached_by):
        was = terminal.as_options({key: str(meta[key]) for key in reached_by})
        raise UsageError(f"The run reached {meta['model']} with {was}. Give that again, or choose a --model.")
    terminal.note(f"Using the run's model, {terminal.one_line(meta['model'])}.")
    args.recalled_model = meta["model"]
