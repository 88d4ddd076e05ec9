"""How time and memory grow when a run is ten times the size."""

import gc
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Annotated

import attrs

from flowcore import Handlers, Patch, Recording, Request, append, each, fork, loop, node, replay, resume, run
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
FLOW = (
    loop(node(lambda s: Patch(n=(yield from Add(s.n)))), until=lambda s: s.n == s.size)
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


def cost(prepare):
    seconds = []
    for _ in range(5):
        call = prepare()
        gc.collect()
        start = time.perf_counter()
        assert call()
        seconds.append(time.perf_counter() - start)
    call = prepare()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def ratios(size=1000):
    with tempfile.TemporaryDirectory() as folder:
        small, large = ({name: cost(each) for name, each in operations(n, folder).items()} for n in (size, 10 * size))
    return [(name, large[name][0] / small[name][0], large[name][1] / small[name][1]) for name in small]


if __name__ == "__main__":
    for name, time_ratio, memory_ratio in ratios():
        print(f"{name}: {time_ratio:.1f} times the time, {memory_ratio:.1f} times the memory")
