"""Starting a session. A new run, a fork, a resume, a replay and a lone effect differ in what they give `_session`."""

import os
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from flowcore.core import AnswerError, Cancelled, Divergence, FlowError, Limits, Node, Patch, did_you_mean
from flowcore.core.flow import as_effect, check_node
from flowcore.core.history import (
    Fork,
    Replay,
    Resume,
    Superseding,
    check_nothing_is_unseen,
    check_renamed,
    plan_upgrade,
    shape_of,
)
from flowcore.core.machine import (
    Fiber,
    Frame,
    Machine,
    Past,
    Pending,
    Resumed,
    Rules,
    Started,
    StartedDraft,
    Steps,
    writes_of,
)
from flowcore.core.values import StateType, encode
from flowcore.journal import Recording
from flowcore.journal.spending import price_of
from flowcore.runtime.options import DEFAULT_LIMITS, Setup, any_but_built_ins, broadcast, check_id
from flowcore.runtime.session import Session
from flowcore.runtime.states import first_state, read_state, recorded_schema

_NO_LIMITS = Limits(rounds=1 << 62, effects=1 << 62)
_USUAL_RULES = Rules()

_ids = random.Random()  # Programs seed the shared one.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


class NewRun(NamedTuple):
    """A run to be. `state` may be the patch that builds one, and `details` are further fields of its `Started`."""

    flow: Node[Any, Any]
    state: Any
    run_id: str | None = None
    meta: Mapping[str, Any] | None = None
    rules: Rules = _USUAL_RULES
    details: Mapping[str, Any] = {}
    fork: Fork | None = None


def _session(
    run_id: str,
    work: Callable[[Fiber, str], Steps[Any]],
    schema: Any,
    state: Any,
    setup: Setup,
    rules: Rules = _USUAL_RULES,
    past: Past | None = None,
) -> Session:
    limits = DEFAULT_LIMITS if setup.limits is None else setup.limits
    if not isinstance(limits, Limits):
        raise FlowError(f"limits must be a Limits(...), not a {type(limits).__name__}.")
    watch = broadcast(setup.observers) if setup.observers else None
    price = partial(price_of, limits.prices, setup.list_price)
    return Session(Machine(run_id, work, schema, state, limits, rules, setup.finder(), watch, past, price), setup.clock)


def start(new: NewRun, setup: Setup, schema: StateType | None = None, like: Any = None) -> Session:
    """With a `schema`, the state has been checked already. `like` is as `StartedDraft` has it."""
    flow, state, details = check_node(new.flow, "A run").compiled, new.state, new.details
    run_id = _new_id() if new.run_id is None else check_id(new.run_id, "run_id")
    if flow.needs and new.fork is None:
        setup.check_handlers(flow)
    if schema is None:
        schema, state = first_state(flow, state)
    if new.meta:
        inherited, own = details.get("meta", {}), encode(dict[str, Any], new.meta)
        dropped = {key for key, value in own.items() if value is None and key in inherited}
        details = {**details, "meta": {key: value for key, value in (inherited | own).items() if key not in dropped}}
    rules = new.rules.with_user_of(details["meta"]) if "meta" in details else new.rules
    session = _session(run_id, flow.start, schema, state, setup, rules, new.fork)
    machine = session.machine
    machine.begin(StartedDraft(run_id, setup.clock(), flow.shape, schema, state, machine.limits, rules, details, like))
    return session


def start_resume(
    flow: Node[Any, Any], recording: Recording, answers: Mapping[str, Any], setup: Setup, waits_for_doubt: bool = True
) -> Session:
    setup = setup._replace(limits=setup.limits or recording.limits)
    rules = Rules.of(recording.started)._replace(waits_for_doubt=waits_for_doubt)
    coming = _upgrade(flow, recording, setup, rules) if check_upgrade(flow, setup) else None
    if not setup.upgrade:
        replays = partial(_replays, flow, recording, setup, rules)
        check_nothing_is_unseen(recording.entries, flow.compiled.shape, replays)
    past = Resume(recording.entries, answers, setup.clock(), setup.finder(), flow.compiled.shape, coming)
    return _session(recording.run_id, flow.compiled.start, *recorded_input(flow, recording, setup), setup, rules, past)


def check_upgrade(flow: Node[Any, Any], setup: Setup) -> bool:
    """Whether `setup` asks for an upgrade."""
    if setup.renamed:
        check_renamed(setup.renamed, flow.compiled.shape)
        if not setup.upgrade:
            raise FlowError("renamed= is part of an upgrade. Pass upgrade=True with it.")
    return setup.upgrade


def _upgrade(flow: Node[Any, Any], recording: Recording, setup: Setup, rules: Rules) -> Resumed | None:
    """A run that replays under `flow` needs no upgrade, and all of it can then still be checked by a replay."""
    quiet = Setup(limits=setup.limits, state_type=setup.state_type, clock=setup.clock, find=any_but_built_ins)
    shape, replays = flow.compiled.shape, partial(_replays, flow, recording, setup, rules)

    def rehearse(past: Past) -> None:
        state = recorded_input(flow, recording, quiet)
        go_through(_session(recording.run_id, flow.compiled.start, *state, quiet, rules, past).machine)

    is_same = shape == shape_of(recording.entries)
    if len(recording.entries) == 1 or (is_same and replays()):
        return None
    try:
        coming = plan_upgrade(recording.entries, shape, setup.renamed or {}, rehearse)
    except Divergence:
        if recording.ended and replays():  # The code itself has told namesakes apart.
            return None
        raise
    plan = coming.upgrade
    is_needless = plan and not (is_same or plan.skipped or plan.removed or plan.moved or plan.decided or plan.saw)
    return None if is_needless and not coming.void and replays() else coming


def _replays(flow: Node[Any, Any], recording: Recording, setup: Setup, rules: Rules) -> bool:
    with suppress(Divergence):
        session = start_replay(flow, recording, Setup(state_type=setup.state_type, clock=setup.clock), rules=rules)
        session.advance()
        session.conclude()
        return True
    return False


def start_replay(
    flow: Node[Any, Any], recording: Recording, setup: Setup, past: Replay | None = None, rules: Rules | None = None
) -> Session:
    past, setup = past or Replay(recording.entries), setup._replace(limits=_NO_LIMITS, list_price=lambda *_: None)
    schema, state = recorded_input(check_node(flow, "replay"), recording, setup)
    rules = rules or Rules.of(recording.started)
    session = _session(recording.run_id, flow.compiled.start, schema, past.first_state(state), setup, rules, past)
    session.recording = recording
    return session


def start_ended(flow: Node[Any, Any], recording: Recording, answers: object, setup: Setup) -> Session:
    """A session that gives a run which is done or was cancelled, and runs none of its code."""
    if answers:
        raise AnswerError(f"Run {recording.run_id!r} is done, and its questions have been answered already.")

    def end(*_: object) -> Steps[None]:
        if recording.status == "cancelled":
            raise Cancelled("The run was cancelled.")
        yield from ()

    schema = recorded_schema(flow.compiled, recording, setup.state_type)
    state = read_state(schema, recording.stored.last_state, recording.run_id)
    session = _session(recording.run_id, end, schema, state, setup)
    session.recording = recording
    return session


def start_effect(effect: Any, setup: Setup, run_id: str | None = None) -> Session:
    def work(root: Fiber, _: str) -> Steps[Any]:
        root.frame = Frame("", "perform", None)
        return as_effect(effect, "perform")

    return _session(run_id or _new_id(), work, None, None, setup)


def fork_of(
    new: NewRun,
    recording: Recording,
    at: str | None = None,
    patch: Patch[Any] | None = None,
    replies: Mapping[str, Any] | None = None,
    live: Collection[type] = (),
    allow_unsafe: bool = False,
    state_type: type | None = None,
    supersede: bool = False,
) -> NewRun:
    """`new` as a fork of `recording`, whose input it has unless it has a state of its own.

    It inherits the recording's `meta`, but for the keys that its own sets to None.
    """
    flow, state = check_node(new.flow, "fork").compiled, new.state
    kind, live = Superseding if supersede else Fork, (live,) if isinstance(live, type) else live
    past = kind(recording.entries, at=at, replies=replies or {}, live=live)
    if at is not None and past.at not in (places := past.places | set(_names(flow.shape))):
        raise FlowError(
            f"Neither the flow nor the recording has a node or address {at!r}. {did_you_mean(at, sorted(places))}"
        )
    if state is None:
        _, state = recorded_input(new.flow, recording, Setup(state_type=state_type))
    details: dict[str, Any] = {"forked_from": recording.run_id, "meta": recording.started.meta}
    if patch is not None:
        schema, state = first_state(flow, state)
        changes, _ = schema.check(patch, "The fork's patch")
        if at is None:
            state = schema.apply(state, changes)
        else:
            details["fork_patch"] = past.write_at_start(writes_of(changes))
    rules = Rules.of(recording.started)
    if isinstance(past, Superseding):
        rules = rules._replace(ask_before_unsafe=past.is_unsure or (rules.ask_before_unsafe and not allow_unsafe))
        details |= {"patch": recording.started.patch if new.state is None else None}
        details |= {"replaces": recording.started.replaces}
    else:
        rules = rules._replace(thread=None, ask_before_unsafe=not allow_unsafe)
    meta = new.meta if rules.user is None else {"user": rules.user, **(new.meta or {})}
    return new._replace(state=state, meta=meta, rules=rules, details=details, fork=past)


def rehearse(flow: Node[Any, Any], recording: Recording, answers: Mapping[str, Any], setup: Setup) -> list[Pending]:
    """Take a resume as far as its recording goes, and give what then waits for a person. Any refusal is raised."""
    return go_through(start_resume(flow, recording, answers, setup).machine)


def go_through(machine: Machine) -> list[Pending]:
    machine.advance()
    pending = [Pending(name, job.waits_as.kind, job.request) for name, job in machine.pending.items()]
    machine.halt()
    if machine.halted_by is not None:
        raise machine.halted_by
    return pending


def recorded_input(flow: Node[Any, Any], recording: Recording, setup: Setup) -> tuple[StateType, Any]:
    schema = recorded_schema(flow.compiled, recording, setup.state_type)
    return schema, read_state(schema, recording.standing(Started)[0].input, recording.run_id)


def _new_id() -> str:
    return _ids.getrandbits(64).to_bytes(8).hex()


def _names(shape: Any) -> Iterable[str]:
    for key, part in shape.items() if isinstance(shape, dict) else enumerate(shape):
        if isinstance(part, dict | list):
            yield from _names(part)
        elif key == "name":
            yield part
