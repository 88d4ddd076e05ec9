"""Control inside a node: effects side by side, against the clock, again, and as values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import TYPE_CHECKING, Any, TypeVar, overload

from flowcore.core.builtins import check_seconds
from flowcore.core.errors import EffectError, FlowError
from flowcore.core.flow.guards import Policy, limited
from flowcore.core.machine import HERE, Attempts, DecisionDraft, Fiber, Group, Steps
from flowcore.core.request import Effect, Request, Work
from flowcore.core.values import brief

if TYPE_CHECKING:
    from returns.result import Result

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
T = TypeVar("T")
J = TypeVar("J")
K = TypeVar("K")
L = TypeVar("L")
M = TypeVar("M")


def as_effect(work: Any, taker: str) -> Steps[Any]:
    if isinstance(work, Request | GeneratorType):
        return iter(work)
    hint = "Call it first." if callable(work) else "Leave out `yield from` on what you pass, and unpack a list with *."
    raise FlowError(f"{taker} takes an effect or a request, not {brief(work)}. {hint}")


@overload
def gather(a: Work[A, J], b: Work[B, K], /) -> Effect[tuple[A, B], J | K]: ...
@overload
def gather(a: Work[A, J], b: Work[B, K], c: Work[C, L], /) -> Effect[tuple[A, B, C], J | K | L]: ...
@overload
def gather(
    a: Work[A, J], b: Work[B, K], c: Work[C, L], d: Work[D, M], /
) -> Effect[tuple[A, B, C, D], J | K | L | M]: ...
@overload
def gather(*effects: Work[T, K]) -> Effect[tuple[T, ...], K]: ...
def gather(*effects: Any) -> Effect[tuple[Any, ...]]:
    """Run `effects` at once, and give their results in order. If one fails, the others are cancelled."""
    group = Group((yield HERE))

    def script() -> Steps[None]:
        _start_arms(group, [as_effect(effect, "gather") for effect in effects], until_one_ends=False)
        yield from group.wait()

    yield from group.run(script())
    return tuple(child.value for child in group.children)


@overload
def race(a: Work[A, J], b: Work[B, K], /) -> Effect[A | B, J | K]: ...
@overload
def race(*effects: Work[T, K]) -> Effect[T, K]: ...
def race(*effects: Any) -> Effect[Any]:
    """Run `effects` at once. The first to end, well or badly, decides; the others are cancelled."""
    if not effects:
        raise FlowError("race needs at least one effect.")
    fiber: Fiber = yield HERE
    group = Group(fiber, is_race=True)

    def script() -> Steps[Fiber]:
        address = f"{fiber.frame.prefix}winner:{fiber.frame.counts.get('arm:', 0)}"
        try:
            _start_arms(group, [as_effect(effect, "race") for effect in effects], until_one_ends=True)
            yield from group.wait(len(effects) - 1)
        except Exception as error:
            if error is not group.error:
                raise
        fiber.scheduler.record(DecisionDraft(address, "winner", group.children.index(group.ended[0])))
        return group.ended[0]

    winner = yield from group.run(script())
    if winner.error is not None:
        group.overtaken_by(winner.error)
        raise winner.error
    return winner.value


def _start_arms(group: Group, arms: Sequence[Steps[Any]], until_one_ends: bool) -> None:
    frame = group.parent.frame
    number = frame.count("arm:")
    for index, arm in enumerate(arms):
        child = group.child()
        child.frame = frame.under(f"arm:{number}.{index}")
        group.start(child, arm)
        if until_one_ends and group.ended:
            break


def timeout(seconds: float, effect: Work[T, K]) -> Effect[T, K]:
    """`effect`, or after `seconds` its cancellation and a transient `EffectError` of kind "timeout"."""
    seconds, work = check_seconds(seconds, "timeout"), as_effect(effect, "timeout")
    fiber: Fiber = yield HERE
    frame = fiber.frame

    def start(child: Fiber) -> Steps[T]:
        child.frame = frame
        return work

    address = f"{frame.prefix}Timeout#{frame.count('Timeout')}"
    return (yield from limited(fiber, seconds, address, frame.node, start, lambda _: None))


def retry(
    make_effect: Callable[[], Work[T, K]] | Work[T, K],
    attempts: int = 3,
    *,
    delay: float = 0.2,
    backoff: float = 2.0,
    max_delay: float = 30.0,
    jitter: float = 0.2,
) -> Effect[T, K]:
    """Run `make_effect()`, or a bare request, again after each transient error that is not in doubt.

    A later attempt reuses the earlier ones' unsafe effects and human answers, and all that led to them.
    """
    policy = Policy(attempts=attempts, delay=delay, backoff=backoff, max_delay=max_delay, jitter=jitter)
    if not callable(make_effect) and not isinstance(make_effect, Request):
        raise FlowError("retry must make its effect anew for each attempt. Write retry(lambda: step(...)).")
    fiber: Fiber = yield HERE
    frame, cancelled, number = fiber.frame, fiber.cancelled, fiber.frame.count("attempt:")
    counts, tried, attempt = dict(frame.counts), Attempts(fiber), 1
    while True:
        mark, inner = fiber.causes, fiber.frame
        try:
            result: T = yield from as_effect(make_effect() if callable(make_effect) else make_effect, "retry")
            return result
        except EffectError as error:
            if fiber.cancelled != cancelled or not policy.allows(attempt, error):
                raise
            if tried.after_failure(mark, inner.prefix, error) is None:
                raise
            failure = error
        finally:
            # What follows is numbered after every attempt's requests, so that no two share an idempotency key.
            frame.counts.update({kind: max(n, frame.counts.get(kind, 0)) for kind, n in inner.counts.items()})
            fiber.frame = frame
        inner = frame.under(f"attempt:{attempt + 1}" + (f"~{number + 1}" if number else ""))
        inner.counts = dict(counts)
        tried.hand_to(inner.prefix)
        waiting = inner.under(f"backoff:{number}")
        fiber.scheduler.blame.record_retried(fiber, failure, f"{waiting.prefix}Sleep#0")
        yield from policy.back_off(fiber, waiting, mark, attempt, failure)
        fiber.frame, attempt = inner, attempt + 1


def attempt(effect: Work[T, K]) -> Effect[Result[T, EffectError], K]:
    """`Success(result)`, or `Failure(error)` in place of raising an `EffectError`."""
    from returns.result import Failure, Success

    try:
        return Success((yield from as_effect(effect, "attempt")))
    except EffectError as error:
        return Failure(error)
