"""A journal of format 1 is read as it is, and its first write changes it whole or not at all.

A process of the release is played by the locks that it takes and the statements that it sends.
"""

import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pytest

from flowcore import Journal, JournalError, Patch, Usage, node, run
from tests.postgres import shared_server
from tests.promises.conftest import stored_in
from tests.promises.stored import Order

PAUSED = "(SELECT number FROM runs WHERE id = 'paused')"


pytestmark = stored_in("format-1")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def old(request, folder):
    if request.param == "sqlite":
        return str(folder / "runs.db")
    with psycopg.connect(url := shared_server().new_database(), autocommit=True) as connection:
        connection.execute((folder / "postgres.sql").read_text())
    return url


def connect(location):
    if "://" in location:
        return closing(psycopg.connect(location, autocommit=True, options="-c search_path=flowcore_journal"))
    return closing(sqlite3.connect(location, isolation_level=None))


def version(location):
    with Journal(location) as journal, journal.database.reading() as db:
        return journal.database.format(db)


def everything(location):
    with Journal(location) as journal:
        return [(found, journal.recording(found.id)) for found in journal.runs() if found.flow != "new"]


def write(location):
    with Journal(location) as journal:
        return run(node(lambda s: Patch(), name="new"), Order(), journal=journal, meta={"new": True})


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize("migrated", [False, True])
def test_the_runs_of_the_release_have_whole_summaries_and_are_found(old, migrated):
    if migrated:
        write(old)
    with Journal(old) as journal:
        done, paused, failed = map(journal.summary, ("done", "paused", "in doubt"))
        assert (done.usage, done.cost, done.error) == (Usage(18, 6), None, None)
        assert (paused.pending[0].request["fields"]["question"], paused.wake_at > 1e10) == ("Pay?", True)
        assert (failed.error.node, failed.in_doubt) == ("pay", ("pay/Pay#0",))
        for filters, found in [
            ({"forked_from": "done"}, ["fork"]),
            ({"meta": {"name": "paused"}, "waiting": True, "flow": paused.flow}, ["paused"]),
            ({"older_than": "in doubt", "last": 1}, ["paused"]),
        ]:
            assert [one.id for one in journal.runs(**filters)] == found
        assert journal.state(Order, thread="done").notes[-1] == "paid 3.00"
    assert version(old) == 1 + migrated


@pytest.mark.parametrize("whose", [{"thread": "done"}, {"meta": {"name": "done"}}])
def test_a_fork_that_the_release_made_goes_with_its_original(old, whose):
    with Journal(old) as journal:
        assert (journal.delete(**whose), journal.summary("fork")) == (2, None)


def test_what_the_release_stored_gets_its_checksums(old):
    write(old)
    with connect(old) as db:
        db.execute("UPDATE batches SET text = replace(text, 'paid 3.00', 'paid 9.00')")
    with Journal(old) as journal, pytest.raises(JournalError, match="changed since"):
        journal.recording("done")


@pytest.mark.parametrize("old", ["sqlite"], indirect=True)
def test_a_run_with_a_damaged_byte_holds_up_no_migration_and_stays_damaged(old):
    with connect(old) as db:
        db.execute(
            f"UPDATE batches SET text = replace(text, 'Pay?', CAST(x'50e1793f' AS text)) WHERE key >> 32 = {PAUSED}"
        )
    write(old)
    with Journal(old) as journal:
        assert journal.recording("done").status == "done"
        with pytest.raises(JournalError, match="'paused' in .* is damaged"):
            journal.recording("paused")


@contextmanager
def owned_by_the_release(location):
    with connect(location) as db:
        if "://" in location:
            db.execute(f"INSERT INTO leases VALUES ({PAUSED}, 'token', '1 hour')")
            yield
            db.execute("DELETE FROM leases")
        else:
            with open(f"{location}-owners", "wb", buffering=0) as owners:
                owners.seek(db.execute(f"SELECT {PAUSED}").fetchone()[0])
                os.lockf(owners.fileno(), os.F_TLOCK, 1)
                yield


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a process does not see its own locks.")
def test_the_first_write_is_refused_while_an_older_process_owns_a_run(old):
    with owned_by_the_release(old), pytest.raises(JournalError, match="still running 'paused' in it. Stop every"):
        write(old)
    assert version(old) == 1
    assert (write(old).status, version(old)) == ("done", 2)


@pytest.mark.parametrize(
    "statement",
    [f"""INSERT INTO batches VALUES ({1 << 50}, '[{{"type":"closed"}}]')""", "DELETE FROM runs WHERE id = 'done'"],
)
def test_an_older_process_that_is_still_connected_can_write_nothing_afterwards(old, statement):
    with connect(old) as db:
        db.execute("SELECT * FROM runs").fetchall()
        write(old)
        with pytest.raises((sqlite3.Error, psycopg.Error), match="upgrade flowcore here too"):
            db.execute(statement)


KILLED = """
import os, signal, sys
from flowcore import Journal
from flowcore.journal import batches

def die(db, add=batches.add_checksums):
    add(db)
    os.kill(os.getpid(), signal.SIGKILL)

batches.add_checksums = die
Journal(sys.argv[1]).cancel("paused")
"""


def test_a_kill_during_the_migration_loses_nothing_and_many_may_then_try_at_once(old):
    before = everything(old)
    assert python(KILLED, old).returncode == -signal.SIGKILL
    assert (version(old), everything(old)) == (1, before)
    with ThreadPoolExecutor() as pool:
        assert {done.status for done in pool.map(write, [old] * 4)} == {"done"}
    assert (version(old), everything(old)) == (2, before)


READS = """
import os, sys
import flowcore.effects  # The other user may not be able to read Python's own files.
from flowcore import Journal, JournalError
from flowcore.journal import sqlite

if os.geteuid() == 0:
    os.setuid(65534)
journal = Journal(sys.argv[1])
print(*(journal.recording(run.id).status for run in journal.runs()))
try:
    journal.delete("done")
except JournalError as error:
    print(error)
"""


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o555, 0o444), (0o777, 0o444), (0o555, 0o666)])
@pytest.mark.parametrize("log", ["none", "in use", "copied"])
def test_a_file_is_read_with_no_right_to_write_and_nothing_is_left_beside_it(folder, folder_mode, file_mode, log):
    with tempfile.TemporaryDirectory() as made, connect(str(folder / "runs.db")) as db:
        path = Path(shutil.copy(folder / "runs.db", made))
        with connect(str(path)) as live:
            if log != "none":
                (live if log == "in use" else db).execute("DELETE FROM runs WHERE id = 'fork'")
            if log == "copied":
                shutil.copy(folder / "runs.db-wal", made)
            for file in (files := sorted(Path(made).iterdir())):
                file.chmod(file_mode if file == path else 0o444)
            os.chmod(made, folder_mode)
            done = python(READS, path)
            assert sorted(Path(made).iterdir()) == files
    assert done.stdout.startswith(f"done paused failed{' paused' * (log == 'none')}\n"), done.stderr
    assert "it is read-only" in done.stdout


@pytest.mark.services
@pytest.mark.parametrize("old", ["postgres"], indirect=True)
def test_roles_can_do_after_the_migration_what_they_could_before(old):
    def role(rights):
        name, password = f"role_{secrets.token_hex(4)}", secrets.token_hex(8)
        with connect(old) as db:
            db.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
            db.execute(f"GRANT USAGE ON SCHEMA flowcore_journal TO {name}")
            db.execute(f"GRANT {rights} ON ALL TABLES IN SCHEMA flowcore_journal TO {name}")
        return f"postgresql://{name}:{password}@{old.partition('@')[2]}"

    reader, application = role("SELECT"), role("SELECT, INSERT, UPDATE, DELETE")
    before = everything(reader)
    with pytest.raises(JournalError, match="only the role flowcore may change its tables"):
        write(application)
    with Journal(old) as journal:
        assert (version(old), journal.delete(before=0), version(old)) == (1, 0, 2)
    write(application)
    with Journal(reader) as journal:
        assert (journal.count(meta={"new": True}), everything(reader)) == (1, before)
