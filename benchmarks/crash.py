"""Kill runs with SIGKILL, before and after each journal write and at random moments, and resume them.

Every run must end in the state of an unbroken one. No effect whose outcome was recorded may run again. Each unsafe
effect appends to a file, and must be in it exactly once: when one is in doubt, the file is read to answer for it.
The flows have races, recoveries and handlers that raise, where an effect in doubt is the easiest to lose.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from http.client import IncompleteRead
from itertools import count
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import (
    START,
    EffectError,
    Graph,
    Handlers,
    Journal,
    Patch,
    Request,
    RunAgain,
    append,
    current_call,
    each,
    gather,
    loop,
    node,
    parallel,
    race,
    resume,
    run,
    timeout,
)
from flowcore.effects import AskHuman, Sleep
from flowcore.journal import Opened
from flowcore.journal.writer import Writer


@attrs.frozen
class Books:
    log: Annotated[tuple[str, ...], append] = ()
    round: int = 0


@attrs.frozen
class Look(Request[str]):
    safe_to_repeat = True
    what: str


@attrs.frozen
class Pay(Request[str]):
    what: str


def step(name, kind):
    return node(lambda s: Patch(log=((yield from kind(f"{name} {s.round}")),)), name=name)


def order(s, item):
    price, _ = yield from gather(Look(item), Look("stock"))
    approved = yield from timeout(3600, AskHuman(f"{price}?"))
    return Patch(log=(approved, (yield from Pay(item))))


next_round = node(lambda s: Patch(round=s.round + 1))
checkout = (step("quote", Look) >> step("card", Pay) >> step("flaky", Look)).retry(delay=0)
graph = Graph(Books).add_node("checkout", checkout).add_node("ask", step("sure", AskHuman)).add_node("next", next_round)
graph.add_node("head", step("head", Look)).add_edge(START, "head").add_edge("head", "checkout").add_edge("head", "ask")
graph.add_edge(["checkout", "ask"], "next").add_conditional_edges("next", lambda s: ["head"] * (s.round < 2), ["head"])


def backup(what):
    # A sleep keeps its deadline through kills, so this must outlast all of a run's processes on a busy machine.
    yield from Sleep(30)
    return (yield from Pay(f"never {what}"))


def hedged(s, item):
    return Patch(log=((yield from race(Pay(item), backup(item))),))


def instead(s, error):
    return Patch(log=((yield from Pay(f"instead {s.round}")),))


# Whether `maybe` is paid depends on whether it has started when its sibling fails.
recovered = parallel(step("maybe", Pay), step("broken", Look)).recover(instead)
raising = step("cut off", Pay) >> step("refused", Pay).retry(delay=0) >> step("slow", Pay).timeout(3600)

FLOWS = [
    loop(checkout >> step("sure", AskHuman) >> next_round, until=lambda s: s.round == 3),
    parallel(checkout, each(lambda s: ["tea", "jam"], order), step("tip", Pay)) >> step("receipt", Pay),
    graph.compile(),
    each(lambda s: ["tea", "jam"], hedged) >> step("sure", AskHuman) >> each(lambda s: ["bread"], hedged),
    loop(recovered >> next_round, until=lambda s: s.round == 3),
    parallel(raising, step("sure", AskHuman)) >> step("receipt", Pay),
]


class Trial:
    """One run in a folder of its own, through however many processes it takes."""

    def __init__(self, flow, folder):
        self.flow, self.folder = flow, Path(folder)
        self.recorded, self.calls_checked, self.doubts = set(), 0, 0

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def note(self, name, line):
        with open(self.folder / name, "a") as file:
            print(line, file=file)

    def handle(self, request):
        address = current_call().address
        self.note("calls", address)
        if request.what.startswith("refused") and self.lines("calls").count(address) == 1:
            raise ValueError("no such order")
        if isinstance(request, Pay):
            self.note("paid", request.what)
            time.sleep(0.001)
            if request.what.startswith("cut off"):
                raise IncompleteRead(b"rec", 4)
        elif request.what.startswith("broken"):
            raise RuntimeError("out of order")
        elif "flaky" in address and "attempt" not in address:
            raise EffectError("not yet", transient=True)
        return f"{request.what} done"

    def answer(self, pending):
        if pending.kind == "question":
            return f"yes to {pending.request.question}"
        self.note("doubts", pending.id)
        return f"{pending.request.what} done" if pending.request.what in self.lines("paid") else RunAgain()

    def work(self):
        handlers, path = Handlers().on(Look, self.handle).on(Pay, self.handle), self.folder / "runs.db"
        done = run(self.flow, Books(), handlers, journal=path, run_id="r", raises=False)
        while done.status != "done":
            assert done.pending or isinstance(done.error, EffectError), repr(done.error)
            answers = {pending.id: self.answer(pending) for pending in done.pending[:1]}
            done = resume(self.flow, path, "r", handlers, answers=answers, raises=False)

    def process(self, at_write=None, after_seconds=None):
        """Work in a child process, and say whether it was killed."""
        pid = os.fork()
        if not pid:
            try:
                die_at(at_write)
                self.work()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if after_seconds is not None:
            time.sleep(after_seconds)
            os.kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL), "a resume failed"
        calls = self.lines("calls")
        again = self.recorded.intersection(calls[self.calls_checked :])
        assert not again, f"recorded effects ran again: {again}"
        with Journal(self.folder / "runs.db") as journal:
            self.recording = journal.recording("r") if journal.summary("r") else None
        effects = [made for made in self.recording.effects if not made.cancelled] if self.recording else []
        self.recorded |= {made.address for made in effects if made.safe or not made.error}
        self.calls_checked = len(calls)
        return code != 0

    def result(self):
        assert not self.process() and self.recording.status == "done"
        paid = Counter(self.lines("paid"))
        assert set(paid.values()) == {1}, f"an unsafe effect ran twice in silence: {paid}"
        known = {made.request["what"] for made in self.recording.effects if not (made.safe or made.error)}
        assert known == set(paid) and not self.recording.in_doubt, f"the run paid {paid}, and knows of {known}"
        return self.recording.last_state, {what for what in paid if not what.startswith("maybe")}


def die_at(moment):
    """Moments alternate: just before a write, just after it, just before the next."""
    write, moments = Writer.write, count()

    def mortal(*args, **options):
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        write(*args, **options)
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    Writer.write = mortal


def forget_to_write_ahead():
    write = Writer.write

    def careless(writer, entries, **options):
        if entries := [entry for entry in entries if not (isinstance(entry, Opened) and entry.why == "started")]:
            write(writer, entries, **options)

    Writer.write = careless


def punish(flow, kills, stride, rng, tally):
    def trial(kill):
        with tempfile.TemporaryDirectory() as folder:
            killed = kill(each := Trial(flow, folder))
            result = each.result()
            tally.update(kills=killed, runs=1, doubts=len(each.lines("doubts")))
        assert unbroken is None or result == unbroken, f"{result} is not {unbroken}"
        return killed, result

    unbroken, start, goal = None, time.perf_counter(), tally["kills"] + kills
    unbroken = trial(lambda _: 0)[1]
    seconds = time.perf_counter() - start
    for moment in count(0, stride):
        if not trial(lambda each, moment=moment: each.process(at_write=moment))[0]:
            break
    while tally["kills"] < goal:
        trial(lambda each: sum(each.process(after_seconds=rng.uniform(0, seconds / 3)) for _ in range(5)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10_000)
    parser.add_argument("--stride", type=int, default=1, help="kill at only every so many of the writes' moments")
    parser.add_argument("--without-write-ahead", action="store_true", help="break flowcore, to see this test fail")
    options = parser.parse_args()
    if options.without_write_ahead:
        forget_to_write_ahead()
    run(parallel(next_round.timeout(9), step("warm", Look)), Books(), Handlers().on(Look, str))  # imports, before forks
    tally, rng = Counter(), random.Random(0)
    try:
        for flow in FLOWS:
            punish(flow, options.kills / len(FLOWS), options.stride, rng, tally)
    except AssertionError as error:
        sys.exit(f"FAILED after {tally['kills']} kills: {error}")
    print(f"{tally['kills']} kills in {tally['runs']} runs, {tally['doubts']} effects asked about: all as if unbroken")


if __name__ == "__main__":
    main()
