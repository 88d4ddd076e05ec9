"""Simulated runs a second on a five-node flow, under `worlds` and under `explore`. Exits 1 if a target is missed."""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Annotated, Literal

import attrs
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from flowcore import Patch, append, node, required
from flowcore.effects import Chat, Extract, Hit, Search
from flowcore.testing import explore, states, worlds
from flowcore.testing.generation.dice import Dice
from flowcore.testing.generation.drawing import thrown
from flowcore.testing.generation.replies import reply_to

WORLDS_TARGET = 500
EXPLORE_TARGET = 10 * WORLDS_TARGET


@attrs.frozen
class Ticket:
    question: str = required()
    topic: str = ""
    hits: Annotated[tuple[Hit, ...], append] = ()
    answer: str = ""
    sound: bool = False


@attrs.frozen
class Topic:
    label: Literal["billing", "shipping", "returns", "account", "other"]
    urgent: bool


@attrs.frozen
class Review:
    grounded: bool
    polite: bool


@node
def classify(s: Ticket):
    return Patch(Ticket, topic=(yield from Extract(Topic, s.question)).label)


@node
def retrieve(s: Ticket):
    return Patch(Ticket, hits=(yield from Search(f"{s.topic} {s.question}", k=3)))


@node
def answer(s: Ticket):
    return Patch(Ticket, answer=(yield from Chat(f"{[hit.id for hit in s.hits]} {s.question}")).text)


@node
def review(s: Ticket):
    verdict = yield from Extract(Review, s.answer)
    return Patch(Ticket, sound=verdict.grounded and verdict.polite)


@node
def sign(s: Ticket):
    return Patch(Ticket, answer=f"{s.answer}\nSupport" if s.sound else "We will get back to you.")


flow = classify >> retrieve >> answer >> review >> sign


def under_hypothesis(runs: int, test: Callable[..., None], *strategies: st.SearchStrategy) -> int:
    count = 0

    @settings(
        max_examples=runs,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(*strategies))
    def search(drawn: tuple) -> None:
        nonlocal count
        count += 1
        test(*drawn)

    search()
    return count


def under_worlds(runs: int) -> int:
    def test(state, world):
        assert world.run(flow, state).state.answer

    return under_hypothesis(runs, test, states(Ticket), worlds())


def bare(runs: int) -> int:
    """Draws an input and the four replies, as `under_worlds` does, and runs nothing."""
    requests = (Extract(Topic, ""), Search("", k=3), Chat(""), Extract(Review, ""))

    def replies(dice: Dice) -> list:
        return [reply_to(request, "", dice) for request in requests]

    return under_hypothesis(runs, lambda state, replies: None, states(Ticket), thrown(replies))


def under_explore(runs: int) -> int:
    def invariant(run):
        assert run.state.answer

    count = 0
    while count < runs:
        count += explore(flow, Ticket(question="Where is my order?"), invariant, faults=False).runs
    return count


def rate(measure: Callable[[int], int], runs: int, repeats: int) -> float:
    """The best of `repeats`, after a warm-up."""
    measure(min(runs, 100))
    rates = []
    for _ in range(repeats):
        started = time.perf_counter()
        rates.append(measure(runs) / (time.perf_counter() - started))
    return max(rates)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="runs in each measurement (default: 1000)")
    parser.add_argument("--repeats", type=int, default=5, help="measurements, of which the best counts (default: 5)")
    args = parser.parse_args()
    simulated, drawn = rate(under_worlds, args.runs, args.repeats), rate(bare, args.runs, args.repeats)
    explored = rate(under_explore, 10 * args.runs, args.repeats)
    print("| five nodes, four effects | runs a second | target |\n|---|--:|--:|")
    print(f"| `worlds` | {simulated:,.0f} | {WORLDS_TARGET:,} |")
    print(f"| Hypothesis drawing the same values, with no flow | {drawn:,.0f} | |")
    print(f"| `explore` | {explored:,.0f} | {EXPLORE_TARGET:,} |")
    print(f"\n`worlds` runs at {simulated / drawn:.0%} of the rate of bare Hypothesis.")
    print(f"`explore` runs at {explored / simulated:.1f} times the rate of `worlds`.")
    return int(simulated < WORLDS_TARGET or explored < EXPLORE_TARGET)


if __name__ == "__main__":
    sys.exit(main())
