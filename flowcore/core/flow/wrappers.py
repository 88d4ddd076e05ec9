"""What `>>`, `.retry`, `.timeout`, `.recover` and `.named` make of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from flowcore.core.errors import Divergence, EffectError, JournalError, LimitExceeded
from flowcore.core.flow.guards import Policy, Savepoint, limited
from flowcore.core.flow.plan import FlowPlan, Scope, steps
from flowcore.core.flow.visit import Site
from flowcore.core.machine import Attempts, Fiber, Frame, Steps, outcomes_since


def sequence(parts: Sequence[FlowPlan]) -> FlowPlan:
    runners = [part.run for part in parts]

    def run(fiber: Fiber, prefix: str) -> Steps[None]:
        for runner in runners:
            rest = runner(fiber, prefix)
            if rest is not None:
                yield from rest

    return FlowPlan(run, {"type": "sequence", "parts": [part.shape for part in parts]}, parts[0].first)


def labelled(name: str, body: FlowPlan, own: str = "") -> FlowPlan:
    """Several nodes under one name. `own` is a segment to put before their addresses."""
    under = f"{own}/" if own else ""

    def run(fiber: Fiber, prefix: str) -> Steps[None] | None:
        if fiber.scheduler.past is not None:
            fiber.scheduler.past.reach(fiber, prefix + (own or body.first), name)
        return body.run(fiber, prefix + under)

    return FlowPlan(run, {"type": "group", "name": name, "id": own, "body": body.shape}, own or body.first)


def retried(scope: Scope, body: FlowPlan, name: str, policy: Policy, single: bool) -> FlowPlan:
    """First attempts add no segment, so a retry of more than a `single` node names its later ones after the first."""
    again = ("" if single else f"~{body.first}") + scope.namesake(f"attempt:{single}:{body.first}")

    def run(fiber: Fiber, prefix: str) -> Steps[None]:
        here, past, attempts = prefix, fiber.scheduler.past, Attempts(fiber)
        for attempt in count(1):
            following = f"{prefix}attempt:{attempt + 1}{again}/"
            undo, start = f"{following}undo:{body.first}", Savepoint(fiber)
            if past is not None and (skipped := past.skip(fiber, here, undo)) is not None:
                yield from skipped
                wanted = set(past.decision(undo)["kept"])
                attempts.keep(
                    [cause for cause in outcomes_since(start.causes, fiber.causes) if cause.what.address in wanted],
                    here,
                )
            else:
                try:
                    yield from body.run(fiber, here) or ()
                    return
                except EffectError as error:
                    if fiber.cancelled or not policy.allows(attempt, error):
                        raise
                    if (kept := attempts.after_failure(start.causes, here, error)) is None:
                        raise
                    failure = error
                start.roll_back()
                frame = Frame(f"{following}{body.first}/backoff:/", name, None)
                yield from policy.back_off(fiber, frame, start.causes, attempt, failure)
                start.record(undo, kept)
            attempts.hand_to(here := following)

    return FlowPlan(run, {"type": "retry", "attempts": policy.attempts, "body": body.shape}, body.first)


def timed(scope: Scope, body: FlowPlan, name: str, seconds: float) -> FlowPlan:
    own = f"timeout:{body.first}{scope.namesake(f'timeout:{body.first}')}"

    def run(fiber: Fiber, prefix: str) -> Steps[None]:
        def adopt(child: Fiber) -> None:
            fiber.state, fiber.after = child.state, child.after
            fiber.visits += child.visits
            if child.timed_out:
                start.roll_back()

        start, address = Savepoint(fiber), f"{prefix}{own}/Timeout#0"
        try:
            yield from limited(fiber, seconds, address, name, lambda child: steps(body.run, child, prefix), adopt)
        except EffectError as error:
            if error.address == address:
                fiber.scheduler.blame.note(error, prefix + body.first)
                fiber.scheduler.blame.record(fiber, error, prefix + own)
                if start.undone:
                    start.record(f"{prefix}{own}/undo:", [])
            raise
        if fiber.scheduler.past is not None:
            fiber.scheduler.past.arrive(fiber)

    return FlowPlan(run, {"type": "timeout", "seconds": str(seconds), "body": body.shape}, body.first)


def recovered(body: FlowPlan, site: Site) -> FlowPlan:
    own = site.own

    def run(fiber: Fiber, prefix: str) -> Steps[None]:
        past, undo = fiber.scheduler.past, f"{prefix}undo:{own}"
        failure: Exception | None = None
        if past is not None and past.holds(prefix + own) and (skipped := past.skip(fiber, prefix, undo)) is not None:
            yield from skipped
        else:
            start = Savepoint(fiber)
            try:
                yield from body.run(fiber, prefix) or ()
                return
            except Exception as error:
                if fiber.cancelled or isinstance(error, Divergence | LimitExceeded | JournalError):
                    raise
                failure = error
            if not fiber.scheduler.blame.node_of(failure):  # It rose between nodes, as from a reducer at a join.
                fiber.scheduler.blame.record(fiber, failure, f"{prefix}join:{body.first}")
            start.roll_back()
            start.record(undo, [])
        yield from site.visit(fiber, prefix, failure) or ()

    return FlowPlan(run, {"type": "recover", "name": site.name, "id": own, "body": body.shape}, body.first)
