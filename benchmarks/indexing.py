"""Time, memory and disk to index a folder, and a folder ten times as large. Exits 1 if a target is missed."""

import argparse
import random
import resource
import string
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs

from flowcore.handlers import Index

BYTES_TARGET = 10**9
GROWTH_TARGET = 12

PASSAGES_A_FILE = 20
WORDS_A_PASSAGE = 100
VOCABULARY = 300_000


@attrs.frozen
class Cost:
    passages: int
    seconds: float
    memory: int
    disk: int
    seconds_again: float
    files_read_again: int


def write_folder(folder: Path, passages: int) -> None:
    """Markdown of invented words with Zipf's frequencies, so that new words keep coming, as in real text."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9))) for _ in range(VOCABULARY)]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    words[:1000] = sorted(words[:1000], key=len)

    def text(count: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=count))

    folder.mkdir()
    for first in range(0, passages, PASSAGES_A_FILE):
        count = min(PASSAGES_A_FILE, passages - first)
        sections = (f"## {text(3)}\n\n{text(WORDS_A_PASSAGE)}.\n\n" for _ in range(count))
        (folder / f"{first}.md").write_text("".join(sections), encoding="utf-8")


def index(folder: Path, path: Path) -> Cost:
    started = time.perf_counter()
    made = Index.open(path)
    made.sync(folder)
    finished = time.perf_counter()
    steps: list[str] = []
    Index.open(path).sync(folder, lambda done, total, name: steps.append(name))
    again = time.perf_counter() - finished
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    disk = sum(file.stat().st_size for file in path.rglob("*"))
    return Cost(len(made), finished - started, memory, disk, again, sum(map(bool, steps)))


def measure(passages: int) -> Cost:
    """In a new process, so that its peak of memory is the indexing's own."""
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(write_folder, Path(scratch, "notes"), passages).result()
        cost = pool.submit(index, Path(scratch, "notes"), Path(scratch, "index")).result()
    print(
        f"{cost.passages:7} passages {cost.seconds:6.1f} s {cost.memory / 1e6:5.0f} MB of memory"
        f" {cost.disk / 1e6:5.0f} MB on disk; again: {cost.seconds_again:.2f} s, {cost.files_read_again} files read",
        flush=True,
    )
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000, help="in the larger folder")
    passages = parser.parse_args().passages
    small, large = measure(passages // 10), measure(passages)
    print(f"ten times the passages took {large.seconds / small.seconds:.1f} times as long")
    targets = {
        f"memory and disk each under {BYTES_TARGET / 1e9:g} GB": max(large.memory, large.disk) < BYTES_TARGET,
        f"at most {GROWTH_TARGET} times as long": large.seconds <= GROWTH_TARGET * small.seconds,
        "a sync with nothing changed reads no file": large.files_read_again == 0,
    }
    for target, met in targets.items():
        if not met:
            print(f"MISSED {target}", file=sys.stderr)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
