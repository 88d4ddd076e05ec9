"""Time to open a run in the viewer, and one ten times as long. Exits 1 if a target is missed.

Opening is reading the run from its journal, writing the page, and loading it in Chromium until it is painted.
With --runs N, it is instead the time to open the served list of a journal that has so many runs.
Run it from the repository's root: python -m benchmarks.viewer
"""

import argparse
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import attrs

from benchmarks.journal import RELEASED, multiply
from flowcore import Journal, Limits, Patch, append, each, loop, node, run
from flowcore.effects import Chat
from flowcore.testing import fake
from flowcore.viewer import as_html
from tests.viewer.browser import chromium, served

GROWTH_TARGET = 12
LIST_TARGET = 1.0  # seconds to open a page of a journal's runs
RESPONSE_TARGET = 0.2  # seconds to answer a key or a search

PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@attrs.frozen
class State:
    answers: Annotated[tuple[str, ...], append] = ()


@attrs.frozen
class Cost:
    write: float
    load: float
    step: float
    search: float
    size: int


def ask(s: State, number: int) -> Any:
    reply = yield from Chat(f"Question {number}. " + "Some words of context. " * 20, system="Answer briefly.")
    return Patch(answers=(reply.text,))


def flows(effects: int) -> dict[str, Any]:
    def next_one(s: State) -> Any:
        return ask(s, len(s.answers))

    return {
        "side by side": each(lambda s: range(effects), ask),
        "in a loop": loop(node(next_one), until=lambda s: len(s.answers) == effects),
    }


def timed(action: Any) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure(browser: Any, journal: Path, run_id: str) -> Cost:
    path, page = journal.with_suffix(".html"), browser.new_page()

    def write() -> None:
        with Journal(journal) as store:
            path.write_text(as_html(store.recording(run_id)), encoding="utf-8")

    def until_painted(action: Any, *arguments: str) -> float:
        return timed(lambda: (action(*arguments), page.evaluate(PAINTED)))

    written, loaded = timed(write), until_painted(page.goto, path.as_uri())
    stepped, searched = until_painted(page.keyboard.press, "k"), until_painted(page.fill, "#search", "question 1")
    page.close()
    return Cost(written, loaded, stepped, searched, path.stat().st_size)


def build_journal(path: Path, runs: int) -> None:
    shutil.copy(RELEASED / "runs.db", path)
    with closing(sqlite3.connect(path)) as file, file:
        multiply(file, runs)
    with Journal(path) as journal:
        journal.delete(before=0)  # This deletes nothing, but a write migrates the journal.


def measure_list(runs: int, repeats: int, kept: Path | None) -> bool:
    """Whether every page opens in time. The server is the command, in a process of its own. The worst time counts."""
    filters = ("older_than=r100", "status=paused", "status=failed", "meta=user%3Du7", "flow=none", "until=1971-01-01")
    pages = ("", *(f"?{query}" for query in filters), "waiting", "run?id=r101")
    with TemporaryDirectory() as folder, chromium() as browser:
        if not (path := kept or Path(folder, "runs.db")).exists():
            build_journal(path, runs)
        page, slowest = browser.new_page(), 0.0
        with served(path) as url:
            for query in pages:
                worst = max(timed(lambda q=query: (page.goto(url + q), page.evaluate(PAINTED))) for _ in range(repeats))
                shown = page.locator("tbody tr, .exchange, .row").count()
                print(f"{runs:,} runs, /{query:<18} {worst * 1000:>5.0f} ms, {shown} shown")
                slowest = max(slowest, worst)
    print(f"  opens in {slowest:.2f} s at worst (target: {LIST_TARGET:g})")
    return slowest <= LIST_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effects", type=int, default=1000, help="in the shorter run")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many counts")
    parser.add_argument("--runs", type=int, help="measure the list of a journal of this many runs")
    parser.add_argument("--journal", type=Path, help="keep that journal here, and use it again if it is there")
    args = parser.parse_args()
    if args.runs:
        return int(not measure_list(args.runs, args.repeats, args.journal))
    handlers, missed = fake(Chat, lambda request: f"Answer to {request.prompt[:14]}"), False
    with TemporaryDirectory() as folder, chromium() as browser:
        for shape in flows(1):
            costs = []
            for effects in (args.effects, 10 * args.effects):
                journal = Path(folder, f"{shape} {effects}.db")
                done = run(flows(effects)[shape], State(), handlers, journal=journal, limits=Limits(rounds=effects + 1))
                tries = [attrs.astuple(measure(browser, journal, done.id)) for _ in range(args.repeats)]
                costs.append(cost := Cost(*map(min, zip(*tries, strict=True))))
                print(
                    f"{effects:>7,} effects {shape}: write {cost.write:.2f} s, load {cost.load:.2f} s, "
                    f"step {cost.step * 1000:.0f} ms, search {cost.search * 1000:.0f} ms, {cost.size / 1e6:.1f} MB"
                )
            short, long = costs
            growth, response = (long.write + long.load) / (short.write + short.load), max(long.step, long.search)
            print(f"  opens in {growth:.1f} times the time (target: {GROWTH_TARGET})")
            print(f"  answers in {response * 1000:.0f} ms (target: {RESPONSE_TARGET * 1000:.0f})")
            missed |= growth > GROWTH_TARGET or response > RESPONSE_TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
