"""DBOS's side of `workers_steps`. It prints its version, then for each line of input the seconds that a run took."""

import sys
import time
from importlib.metadata import version

from dbos import DBOS


@DBOS.step()
def add(n):
    return n + 1


@DBOS.workflow()
def count_to(steps):
    n = 0
    while n < steps:
        n = add(n)
    return n


if __name__ == "__main__":
    url, steps = sys.argv[1], int(sys.argv[2])
    DBOS(config={"name": "steps", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    print(version("dbos"), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        assert count_to(steps) == steps
        print(time.perf_counter() - began, flush=True)
    DBOS.destroy()
