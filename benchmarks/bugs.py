"""How many reported bugs the testing kit finds, and how long it takes to pass a sound flow. Exits 1 on a missed target.

Each `b*.py` in FOLDER is a case. It has a `buggy` flow and its `fixed` twin; `check(flow)`, which is one line;
`is_it(error)`, which recognises a report of the bug; and perhaps `check_more(flow)`, of up to five lines.
A failure that `is_it` does not recognise is counted apart and printed, for a reader to judge.
"""

import argparse
import contextlib
import functools
import importlib.util
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import hypothesis

ONE_LINE_SHARE, FIVE_LINES_SHARE, SECONDS = 22 / 30, 28 / 30, 3.0


class Verdict(NamedTuple):
    """`said` is the first line of the failure, if there was one."""

    recognised: bool
    said: str
    seconds: float


def load(path: Path, seed: int) -> ModuleType:
    """The case, with its searches under `seed`."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    case = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    if hasattr(case, "check_flow"):
        case.check_flow = functools.partial(case.check_flow, seed=seed)
    if hasattr(case, "given"):
        case.given = lambda *drawn: lambda test: hypothesis.seed(seed)(hypothesis.given(*drawn)(test))
    return case


def attempt(case: ModuleType, check, flow) -> Verdict:
    started, errors = time.process_time(), ()
    try:
        check(flow)
    except* Exception as group:
        errors = group.exceptions
    said = f"{type(errors[0]).__name__}: {errors[0]}".partition("\n")[0] if errors else ""
    return Verdict(any(map(case.is_it, errors)), said, time.process_time() - started)


def score(paths: list[Path], seed: int) -> tuple[Counter[str], dict[str, float]]:
    counts, seconds = Counter[str](), {}
    for path in paths:
        case = load(path, seed)
        found, twins = attempt(case, case.check, case.buggy), [attempt(case, case.check, case.fixed)]
        seconds[path.stem] = twins[0].seconds
        counts["one"] += found.recognised
        if found.said and not found.recognised:
            counts["unrecognised"] += 1
            print(f"seed {seed}, {path.stem}, not recognised: {found.said}", file=sys.stderr)
        if not found.recognised and hasattr(case, "check_more"):
            found = attempt(case, case.check_more, case.buggy)
            twins.append(attempt(case, case.check_more, case.fixed))
        counts["five"] += found.recognised
        if not found.recognised:
            print(f"seed {seed}, {path.stem}: missed", file=sys.stderr)
        if alarms := [twin.said for twin in twins if twin.said]:
            counts["alarms"] += 1
            print(f"seed {seed}, {path.stem}, FALSE ALARM: {alarms[0]}", file=sys.stderr)
    return counts, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), metavar="N", help="(default: 0 to 4)")
    parser.add_argument("--only", nargs="+", default=[""], metavar="ID", help="the cases whose names begin so")
    args = parser.parse_args()
    paths = [path for path in sorted(args.folder.resolve().glob("b*.py")) if path.name.startswith(tuple(args.only))]
    if not paths:
        parser.error(f"{args.folder} has no such case.")
    sys.dont_write_bytecode = True
    slow = [hypothesis.HealthCheck.too_slow]
    hypothesis.settings.register_profile("bugs", database=None, deadline=None, suppress_health_check=slow)
    hypothesis.settings.load_profile("bugs")
    print(f"| seed | one line, of {len(paths)} | not recognised | five lines | twins flagged | median | slowest |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for seed in args.seeds:
            counts, seconds = score(paths, seed)
            slowest, median = max(seconds, key=seconds.get), sorted(seconds.values())[len(seconds) // 2]
            cells = (seed, *(counts[key] for key in ("one", "unrecognised", "five", "alarms")))
            times = f"{median:.1f} s | {seconds[slowest]:.1f} s ({slowest.partition('_')[0]})"
            print(f"| {' | '.join(map(str, cells))} | {times} |", flush=True)
            missed |= (counts["one"] + counts["unrecognised"]) / len(paths) < ONE_LINE_SHARE
            missed |= counts["five"] / len(paths) < FIVE_LINES_SHARE
            missed |= bool(counts["alarms"]) or seconds[slowest] > SECONDS
    print("\nTimes are CPU seconds of `check(fixed)`.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
