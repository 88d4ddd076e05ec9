"""How long a journal of many runs takes to answer, and to migrate.

python -m benchmarks.journal [--runs 100000] [--postgres URL]

The journal is the one that the release wrote for tests/promises. Its rows are copied until there is a tenth of the
runs, which are migrated, and then copied again.
"""

import argparse
import json
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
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
    analyze(db)


def multiply_again(db, last: int) -> None:
    """Add nine copies of each migrated run. `last` is the highest number that a run has."""
    columns = "status, closed, flow, meta, started, ended, usage, cost, pending, wake_at"
    for copy in range(1, 10):
        db.execute(
            f"INSERT INTO runs (id, {columns}) SELECT id || '/{copy}', {columns} FROM runs "
            f"WHERE number <= {last} ORDER BY number"
        )
        db.execute(f"INSERT INTO labels SELECT label, number + {copy * last} FROM labels WHERE number <= {last}")
        db.execute(
            f"INSERT INTO batches SELECT key + {copy * last << 32}, text FROM batches WHERE key < {last + 1 << 32}"
        )
    analyze(db)


def analyze(db) -> None:
    """PostgreSQL does this by itself as a table grows. SQLite does not."""
    if not isinstance(db, sqlite3.Connection):
        db.execute("ANALYZE")


def report(questions) -> None:
    for name, ask in questions.items():
        start = time.perf_counter()
        found = ask()
        print(f"  {name:<26}{(time.perf_counter() - start) * 1000:>10.1f} ms{found:>8} runs", flush=True)


def measure(location: str, db, runs: int) -> None:
    multiply(db, runs // 10)
    with Journal(location) as journal:
        report(
            {
                "format 1, the latest 50": lambda: len(journal.runs(last=50)),
                "the migration": lambda: journal.delete(before=0) + journal.count(),
            }
        )
        multiply_again(db, runs // 10)
        report(
            {
                "the latest 50": lambda: len(journal.runs(last=50)),
                "the oldest 50": lambda: len(journal.runs(last=50, older_than="r100")),
                "one user's": lambda: len(journal.runs(meta={"user": "u7"})),
                "all that wait": lambda: len(journal.runs(waiting=True)),
                "a flow that has none": lambda: len(journal.runs(flow="other", last=50)),
                "count": journal.count,
                "erase one user": lambda: journal.delete(meta={"user": "u7"}),
            }
        )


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
            measure(args.postgres, db, args.runs)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(RELEASED / "runs.db", folder)
        with closing(sqlite3.connect(path, isolation_level=None)) as file:
            measure(path, file, args.runs)


if __name__ == "__main__":
    main()
