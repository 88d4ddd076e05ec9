"""The sizes of the work, and how it is timed. Each `with_*.py` does that work on one library.

`python with_X.py WORK` prints one JSON object. Every call's result is checked, and a figure is the best sample.
"""

import asyncio
import base64
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from inspect import iscoroutinefunction
from pathlib import Path

os.environ.update(LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true", DO_NOT_TRACK="1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # imports are timed as users meet them, already compiled

ROUNDS, ITEMS, DURABLE_ROUNDS, TURNS, RUNS, NAP = 1000, 1000, 200, 500, 1000, 0.05
UNEVEN = ((0.05, 0.45), (0.45, 0.05))
DOUBLED = [2 * item for item in range(ITEMS)]
SECONDS = 1


def message(turn):
    return base64.b64encode(random.Random(turn).randbytes(768)).decode()


def transcript():
    return [message(turn) for turn in range(TURNS)]


def best(call, expected, per=1):
    """The least seconds that `call()`, plain or async, takes for each of `per` units."""

    async def awaited(times):
        for _ in range(times):
            assert await call() == expected

    def sample(times):
        start = time.perf_counter()
        if iscoroutinefunction(call):
            runner.run(awaited(times))
        else:
            for _ in range(times):
                assert call() == expected
        return (time.perf_counter() - start) / times

    with asyncio.Runner() as runner:
        sample(1)
        times, samples, end = max(1, int(0.05 / sample(1))), [], time.perf_counter() + SECONDS
        while len(samples) < 3 or time.perf_counter() < end:
            samples.append(sample(times))
    return {"value": min(samples) / per}


def at_once(call, expected):
    async def all_runs():
        return await asyncio.gather(*(call() for _ in range(RUNS)))

    return best(all_runs, [expected] * RUNS) | {"memory": peak_memory()}


def peak_memory():
    if sys.platform == "linux":  # There `ru_maxrss` is never less than the parent process's.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def new_database():
    return os.path.join(tempfile.mkdtemp(), "bench.db")


def bytes_beside(path):
    return {"value": sum(file.stat().st_size for file in Path(path).parent.iterdir())}


def fresh_process(statement):
    """How long `statement` takes in a new interpreter, without the interpreter's own start."""
    code = f"import time\nstart = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    return {"value": min(float(subprocess.check_output([sys.executable, "-c", code]).split()[-1]) for _ in range(6))}


def main(package, works):
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        print(json.dumps({"version": version(package), **works[sys.argv[1]]()}))
