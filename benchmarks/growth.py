"""How time and memory grow when a run is ten times the size. `speed.py` prints it."""

import gc
import statistics
import time
import tracemalloc
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import Handlers, Limits, Patch, Recording, Request, append, each, fork, loop, node, replay, resume, run
from flowcore.effects import AskHuman


@attrs.frozen
class Tally:
    size: int = 0
    n: int = 0
    items: Annotated[tuple[int, ...], append] = ()


@attrs.frozen
class Add(Request[int]):
    safe_to_repeat = True
    n: int


HANDLERS = Handlers().on(Add, lambda request: request.n + 1, inline=True)
WIDE = each(lambda s: range(s.size), lambda _, item: Patch(items=(item,)))
LOOP = loop(node(lambda s: Patch(n=(yield from Add(s.n)))), until=lambda s: s.n == s.size)
FLOW = (
    LOOP
    >> each(lambda s: range(s.size), lambda _, item: Patch(items=((yield from Add(item)),)))
    >> node(lambda _: (yield from AskHuman("Done?")) and Patch())
)


def operations(size, folder):
    """Each is a function that sets up, and gives the call to measure, which says whether its result was right."""
    paused = run(FLOW, Tally(size), HANDLERS)
    recording, path, state = paused.recording, Path(folder, str(size)), paused.last_state
    recording.save(path)

    def resuming():
        again = run(FLOW, Tally(size), HANDLERS)
        journal, answers = again.journal, {again.pending[0].id: "yes"}
        return lambda: resume(FLOW, journal, again.id, answers=answers).state == state

    return {
        "run": lambda: lambda: run(FLOW, Tally(size), HANDLERS).last_state == state,
        "replay": lambda: lambda: replay(FLOW, recording).last_state == state,
        "resume": resuming,
        "fork": lambda: lambda: fork(FLOW, recording).last_state == state,
        "save": lambda: lambda: recording.save(path) is None,
        "load": lambda: lambda: Recording.load(path) == recording,
        "`each` of 10,000": lambda: lambda: len(run(WIDE, Tally(10 * size)).state.items) == 10 * size,
    }


def timed(call):
    """The seconds that `call` takes, in all and outside Python's cycle collector."""
    marks = []
    gc.collect()
    gc.callbacks.append(lambda *_: marks.append(time.perf_counter()))
    start = time.perf_counter()
    assert call()
    seconds = time.perf_counter() - start
    gc.callbacks.pop()
    return seconds, seconds - (sum(marks[1::2]) - sum(marks[::2]))


def peak(call):
    tracemalloc.start()
    assert call()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def grown(small, large):
    """Ten small calls take turns with one large one, so that a slow spell of the machine is as likely to hit either."""
    turns = []
    for _ in range(5):
        tens = zip(*(timed(small()) for _ in range(10)), strict=True)
        turns.append([big / statistics.mean(ten) for big, ten in zip(timed(large()), tens, strict=True)])
    return [*map(statistics.median, zip(*turns, strict=True)), peak(large()) / peak(small())]


def ten_times(options):
    small, large = operations(1000, options.folder), operations(10_000, options.folder)
    for name in small:
        seconds, outside, memory = grown(small[name], large[name])
        figure = f"{seconds:.1f} times ({outside:.1f} outside the collector), and {memory:.1f} times the memory"
        yield f"{name}, at ten times the size", figure, "12 times", max(seconds, memory) <= 12


def journaled_loop(options):
    def memory(rounds):
        path, limits = Path(options.folder, f"loop-{rounds}.db"), Limits(rounds=rounds)
        return peak(lambda: run(LOOP, Tally(rounds), HANDLERS, journal=path, limits=limits).state.n == rounds)

    memory(10)  # This pays for all that a process does once.
    small, large = memory(10_000), memory(100_000)
    figure = f"{large / small:.2f} times ({large / 1e6:.1f} against {small / 1e6:.1f} MB)"
    yield "a journaled loop's memory, 100,000 rounds against 10,000", figure, "1.5 times", large <= 1.5 * small
