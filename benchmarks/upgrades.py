"""The full-size trial of carrying runs on under changed code: `python -m benchmarks.upgrades [SEEDS]`.

Each seed draws a flow, stops it, takes it through up to two releases, edits it, and carries it on in each way.
"""

import random
import sys
from collections import Counter

from tests.runtime.test_any_change import ALWAYS_GO_ON, EDITS, try_a_change


def main(seeds: int) -> None:
    for how in ALWAYS_GO_ON:
        for seed in range(seeds):
            assert try_a_change(seed, [how], "upgrade", 1 + seed % 3) == "went on", (how, seed)
        print(f"{how}: all {seeds} went on under upgrade", flush=True)
    for way in ("resume", "upgrade", "supersede"):
        edits = [random.Random(seed).choices(EDITS, k=1 + seed % 3) for seed in range(seeds)]
        found = Counter(try_a_change(seed, edits[seed], way, 1 + seed % 3) == "went on" for seed in range(seeds))
        print(f"any edits, by {way}: {found[True]} went on, {found[False]} were refused as foretold", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
