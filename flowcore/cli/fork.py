"""Make a new run that reuses each recorded outcome whose request is still the same, and goes live for the rest.

With --model, no model's reply is reused. The original run does not change, unless the fork is to --supersede it.
"""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from flowcore.cli import live, options, outcome, terminal, values
from flowcore.core import Limits, without_attempts
from flowcore.effects import Chat, Extract
from flowcore.journal import Outcome, Recording, diff
from flowcore.runtime import fork
from flowcore.runtime.states import recorded_schema


def arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_flow(parser)
    parser.add_argument("--at", metavar="NODE", help="a node's name or an address: from there on, reuse nothing")
    options.add_set(parser)
    parser.add_argument(
        "--reply",
        action="append",
        default=[],
        metavar="ADDRESS=VALUE",
        help="what if the effect at this address had given this; may be repeated",
    )
    parser.add_argument("--allow-unsafe", action="store_true", help="perform unsafe effects without pausing first")
    parser.add_argument(
        "--supersede",
        action="store_true",
        help="take the run's place and thread, and close it; no unsafe effect that happened is repeated",
    )
    live.add_options(parser)


def main(args: Namespace) -> int:
    recording = options.recording(args)
    loaded, earlier = options.flow(args, recording), recording.started.meta
    cls = recorded_schema(loaded.flow.compiled, recording, loaded.state_type).cls
    patch = values.patch_of(cls, args.set) if args.set else None
    replies = _what_ifs(recording, args.reply)
    limits = live.limits(args, recording.limits if args.supersede else Limits())
    handlers = live.handlers(args, loaded, earlier)
    # A fork inherits its meta, in which None drops a key. The earlier command's choices must not go stale in it.
    replaced = ("flow", "state", "model", "base_url", "api_key_env", *(() if args.model is None else ("handlers",)))
    meta = {key: None for key in replaced if key in earlier} | live.meta(args)
    with options.journal(args) as journal, live.watched(args) as watch:
        run = fork(
            loaded.flow,
            recording,
            handlers,
            at=args.at,
            patch=patch,
            replies=replies,
            live=() if args.model is None else (Chat, Extract),
            allow_unsafe=args.allow_unsafe,
            supersede=args.supersede,
            state_type=loaded.state_type,
            journal=journal,
            meta=meta,
            limits=limits,
            observers=[watch],
            raises=False,
        )
    found = diff(recording, run.recording)
    did = "Superseded" if args.supersede else "Forked"
    terminal.note(f"{did} run {recording.run_id}: {len(found.reused)} reused, {len(found.live)} live.")
    return outcome.report(run, args)


def _what_ifs(recording: Recording, words: list[str]) -> dict[str, Any]:
    recorded = {without_attempts(effect.address): effect for effect in recording.stored.effects}
    return {
        address: _like(recorded.get(without_attempts(address)), text)
        for address, text in values.pairs(words, "--reply", "ADDRESS=VALUE").items()
    }


def _like(effect: Outcome | None, text: str) -> Any:
    """A reply's type is known only once the code asks for it, so the recorded reply says how to read `text`."""
    if effect is not None and (effect.kind == Chat.request_tag or isinstance(effect.reply, str)):
        return text
    if effect is not None and isinstance(effect.reply, bool):
        return values.from_text(bool, text, f"--reply {effect.address}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
