"""A short version of the crash test in benchmarks/."""

import subprocess
import sys
from pathlib import Path

CRASH = Path(__file__).parents[2] / "benchmarks" / "crash.py"


def crash(*options):
    return subprocess.run([sys.executable, CRASH, *options], capture_output=True, text=True)


def test_killed_runs_end_as_unbroken_ones_do():
    done = crash("--kills", "150", "--stride", "3")
    assert (done.returncode, done.stderr) == (0, "")


def test_it_fails_without_the_write_before_an_unsafe_effect():
    assert "an unsafe effect ran twice in silence" in crash("--without-write-ahead").stderr
