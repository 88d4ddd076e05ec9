"""How long a journal of many runs takes to answer, and to migrate.

python -m benchmarks.journal [--runs 100000] [--postgres URL]

The journal is the one that the release wrote for tests/promises, with its rows copied until there are so many.
"""

import argparse
import json
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path

from flowcore import Journal

RELEASED = Path(__file__).parent.parent / "tests/promises/format-1"
USERS = 1000


def multiply(db, runs: int) -> None:
    """Of a hundred copies one is paused, and the others are done. Each has the 30 or so entries of its original."""
    [(first,)] = db.execute("SELECT max(number) + 1 FROM runs").fetchall()
    numbers = f"SELECT {first} UNION ALL SELECT n + 1 FROM copies WHERE n < {runs}"
    original = "runs.id = CASE n % 100 WHEN 0 THEN 'paused' ELSE 'done' END"
    meta = json.dumps({"user": "u#"}).replace("#", f"' || (n % {USERS}) || '")
    db.execute(f"""
        WITH RECURSIVE copies (n) AS ({numbers})
        INSERT INTO runs (id, status, closed, flow, meta, started, ended)
        SELECT 'r' || n, status, closed, flow, '{meta}', n, n + 1 FROM copies, runs WHERE {original} ORDER BY n
    """)
    db.execute(f"""
        INSERT INTO batches SELECT (copy.number << 32) + (key & 4294967295), text FROM runs AS copy
        JOIN runs ON runs.id = copy.status JOIN batches ON key >= runs.number << 32 AND key < (runs.number + 1) << 32
        WHERE copy.number >= {first}
    """)
    db.execute("UPDATE blobs SET uses = uses + 1000000000")


def measure(location: str) -> None:
    with Journal(location) as journal:
        for name, ask in {
            "format 1, the latest 50": lambda: len(journal.runs(last=50)),
            "the migration": lambda: journal.delete(before=0),
            "the latest 50": lambda: len(journal.runs(last=50)),
            "the oldest 50": lambda: len(journal.runs(last=50, older_than="r100")),
            "one user's": lambda: len(journal.runs(meta={"user": "u7"})),
            "all that wait": lambda: len(journal.runs(waiting=True)),
            "a flow that has none": lambda: len(journal.runs(flow="other", last=50)),
            "count": journal.count,
            "erase one user": lambda: journal.delete(meta={"user": "u7"}),
        }.items():
            start = time.perf_counter()
            found = ask()
            print(f"  {name:<26}{(time.perf_counter() - start) * 1000:>10.1f} ms{found:>8} runs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--postgres", metavar="URL", help="an empty database, in place of SQLite")
    args = parser.parse_args()
    if args.postgres:
        import psycopg

        with psycopg.connect(args.postgres, autocommit=True) as db:
            db.execute((RELEASED / "postgres.sql").read_text())
            db.execute("SET search_path = flowcore_journal")
            multiply(db, args.runs)
            db.execute("ANALYZE")
        measure(args.postgres)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(RELEASED / "runs.db", folder)
        with sqlite3.connect(path) as file:
            multiply(file, args.runs)
        file.close()
        measure(path)


if __name__ == "__main__":
    main()
