"""Two ways to kill a run: after each entry of its recording, and for real."""

import signal
import subprocess
import sys
from pathlib import Path

from flowcore import Journal, Recording

ROOT = Path(__file__).parents[2]


def after_each_entry(recording):
    """For each entry but the last: what a process that died just after it left, and a journal that has only that."""
    for size in range(1, len(recording.entries)):
        left = Recording(recording.entries[:size])
        with Journal() as journal:
            with journal.create(left.started) as writer:
                if size > 1:
                    writer.write(list(left.entries[1:]))
            yield left, journal


def killed(program):
    """Run `program` in a process of its own, in which `die()` is a SIGKILL."""
    setup = f"import os, sys; sys.path.insert(0, {str(ROOT)!r}); die = lambda: os.kill(os.getpid(), 9)\n"
    done = subprocess.run([sys.executable, "-c", setup + program], capture_output=True, text=True, timeout=100)
    assert done.returncode == -signal.SIGKILL, done
