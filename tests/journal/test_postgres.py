"""What only a journal on a server has to get right."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psycopg
import pytest

from flowcore import Handlers, Journal, JournalError, Patch, RunBusy, arun, loop, node, resume, run, stream
from flowcore.journal.postgres.server import Transaction
from flowcore.runtime.recorder import turns
from tests.journal.test_contract import LONG, Echo, Talk, handlers, ids, rows, say, talk
from tests.postgres import postgres_url, running_server, shared_server  # noqa: F401

services = pytest.mark.services
five = loop(talk, until=lambda s: len(s.lines) == 5)


@pytest.fixture
def url(postgres_url):  # noqa: F811
    return postgres_url


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def eventually(condition):
    give_up = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.05)


def refusal(url):
    """All that a program would print of the error."""
    with pytest.raises(JournalError) as caught:
        Journal(url)
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))


@pytest.fixture
def messages(monkeypatch):
    """The thread of each round trip."""
    sent, send = [], Transaction._send

    def counting(self, again):
        sent.append(threading.current_thread())
        send(self, again)

    monkeypatch.setattr(Transaction, "_send", counting)
    return sent


@pytest.fixture
def unused_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("form", "advice"),
    [
        ("postgresql://me:hunter2@127.0.0.1:{}/db", "Check that the server is up"),
        ("postgres://me@127.0.0.1:{}/db?password=hunter2", "Check that the server is up"),
        ("postgresql://me:x@hunter2@127.0.0.1:{}/db", "percent-encoded"),
        ("postgresql://me:hunter2/x@127.0.0.1:{}/db", "percent-encoded"),
        ("postgresql://me:x?pool=hunter2@127.0.0.1:{}/db", "Check that the server is up"),
        ("postgresql://me:hunter2%zz@127.0.0.1:{}/db", "percent-encoded"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?leese=3", "schema, lease, patience, pool"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?lease=nan", "lease= takes"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?pool=0", "pool= takes"),
        ('postgresql://me:hunter2@127.0.0.1:{}/db?schema=a";b', "schema= takes"),
        ("postgresql://127.0.0.1:{}/db&password=hunter2", "percent-encoded"),
        ("postgresql://127.0.0.1:{}/db;Password=hunter2", "percent-encoded"),
        ("postgresql://me:hunter2?password=x@127.0.0.1:{}", "percent-encoded"),
        ("postgresql://me%3Ahunter2@127.0.0.1:{}/db", "percent-encoded"),
        ("postgresql://me:hunter2@a..b:{}/db", "percent-encoded"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?sslmode=yes", "Check the URL"),
        ("postgresql://me:hunter2@127.0.0.1:{}/db?connect_timeout=soon", "Check the URL"),
        ("postgresql+psycopg://me:hunter2@127.0.0.1:{}/db", "begins with postgresql://"),
        ("postgresql:/me:hunter2@127.0.0.1:{}/db", "begins with postgresql://"),  # as a Path has it
        ("postgres//me:hunter2@127.0.0.1:{}/db", "begins with postgresql://"),
        ("me:hunter2@127.0.0.1:{}/db", "begins with postgresql://"),
        ("host=127.0.0.1 port={} password=hunter2", "begins with postgresql://"),
    ],
)
def test_a_bad_url_or_no_server_says_what_to_do_and_shows_no_password(form, advice, unused_port, caplog):
    said = refusal(form.format(unused_port))
    assert advice in said
    assert "hunter2" not in said + caplog.text


@pytest.mark.parametrize("name", ["postgres.db", "postgres/runs.db", "user=7/runs.db", "me@work/runs:1.db"])
def test_a_file_is_not_taken_for_a_mistyped_url(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Journal(name).runs() == []


@services
def test_a_wrong_password_or_database_is_told_at_once(url):
    password = shared_server().password
    said = refusal(url.replace(password, "hunter2")) + refusal(f"{url}_not")
    assert "authentication failed" in said and "does not exist" in said
    assert "hunter2" not in said and password not in said + repr(Journal(url))


@services
def test_a_users_tables_are_left_alone(url):
    sql(url, "CREATE TABLE runs (mine int); CREATE SCHEMA shop; CREATE TABLE shop.runs (mine int); CREATE SCHEMA empty")
    say(Journal(url), "hi", run_id="usual")
    say(Journal(f"{url}?schema=empty"), "hi", run_id="apart")
    assert (ids(Journal(url)), ids(Journal(f"{url}?schema=empty"))) == (["usual"], ["apart"])
    assert "some other program's tables" in refusal(f"{url}?schema=shop")
    assert sql(url, "SELECT * FROM runs") == sql(url, "SELECT * FROM shop.runs") == []


@services
def test_a_newer_format_and_a_narrow_encoding_are_refused(url):
    Journal(url).close()
    sql(url, "COMMENT ON TABLE flowcore_journal.runs IS 'flowcore journal, format 99'")
    assert "has format 99" in refusal(url)
    sql(url, "CREATE DATABASE narrow ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    assert "Use a database in UTF8" in refusal(shared_server().url("narrow"))


@services
def test_many_may_open_a_new_database_at_once(url):
    async def main():
        return await asyncio.gather(*(asyncio.to_thread(Journal, url) for _ in range(6)))

    assert [journal.runs() for journal in asyncio.run(main())] == [[]] * 6


@services
def test_an_owner_keeps_its_run_through_an_effect_of_many_leases(url):
    journal, other, seen = Journal(f"{url}?lease=1&pool=1"), Journal(url), set()

    def slow(_):
        with journal.database.reading() as db:  # the heartbeat must not need the pool
            db.execute("SELECT 1").fetchall()
            for _ in range(12):
                time.sleep(0.2)
                seen.add(other.summary("r").status)
            with pytest.raises(RunBusy):
                other.claim("r")
        return "late"

    assert run(talk, Talk(), Handlers().on(Echo, slow), journal=journal, run_id="r").state.lines == ("late",)
    assert seen == {"running"}


OWNER = """
import os, signal, sys
from flowcore import Handlers, run
from flowcore.journal.postgres.server import Transaction
from tests.journal.test_contract import LONG, Echo, Talk, talk

def pause():
    print("pausing", flush=True)
    os.kill(os.getpid(), signal.SIGSTOP)

def send_and_pause(self, again, send=Transaction._send):
    Transaction._send = send
    send(self, again)
    pause()

def effect(request):
    print("effect", flush=True)
    if sys.argv[2] == "effect":
        pause()
    else:
        Transaction._send = send_and_pause
    return LONG

done = run(talk >> talk, Talk(), Handlers().on(Echo, effect), journal=sys.argv[1], run_id="r", raises=False)
print(done.status, type(done.error).__name__)
"""


@contextmanager
def paused_owner(url, inside):
    with subprocess.Popen([sys.executable, "-c", OWNER, f"{url}?lease=1", inside], stdout=-1, text=True) as owner:
        try:
            assert [owner.stdout.readline(), owner.stdout.readline()] == ["effect\n", "pausing\n"]
            yield owner
        finally:
            owner.kill()


@services
@pytest.mark.parametrize("inside", ["effect", "transaction"])
def test_a_paused_owner_that_was_displaced_writes_nothing(url, inside):
    journal = Journal(url)
    with paused_owner(url, inside) as owner:
        assert say(journal, LONG).status == "done"  # it holds no lock on the content that both use
        eventually(lambda: ids(journal, status="interrupted") == ["r"])
        taken = resume(talk >> talk, journal, "r", handlers)
        assert [pending.kind for pending in taken.pending] == ["in_doubt"]
        owner.send_signal(signal.SIGCONT)
        assert owner.stdout.read() == "failed RunBusy\n"
    assert journal.recording("r") == taken.recording


@services
def test_a_paused_owner_that_nobody_displaced_goes_on(url):
    journal = Journal(url)
    with paused_owner(url, "effect") as owner:
        eventually(lambda: ids(journal, status="interrupted") == ["r"])
        owner.send_signal(signal.SIGCONT)
        assert [owner.stdout.readline(), owner.stdout.readline()] == ["effect\n", "pausing\n"]
        assert len(journal.recording("r").effects) == 1
        eventually(lambda: ids(journal, status="interrupted") == ["r"])
        journal.delete("r")
        owner.send_signal(signal.SIGCONT)
        assert owner.stdout.read() == "failed RunBusy\n"
    assert [rows(journal, table) for table in ("runs", "batches", "blobs", "leases")] == [0] * 4


@contextmanager
def forgetful_relay(port, cut):
    """Passes all on to the server at `port`, but hangs up in place of the answer to a message for which `cut` holds."""

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            cutting = threading.Event()

            def back():
                with suppress(OSError):
                    while (data := server.recv(1 << 16)) and not cutting.is_set():
                        client.sendall(data)
                    client.shutdown(socket.SHUT_RDWR)

            threading.Thread(target=back, daemon=True).start()
            while data := client.recv(1 << 16):
                if cut(data):
                    cutting.set()
                server.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@services
def test_a_commit_whose_acknowledgement_is_lost_counts_once(url):
    steps, calls, port = [], [], shared_server().port

    def every_other_step(message):
        if b"append(" in message and b"leases VALUES" not in message and calls:
            steps.append(message)
            return len(steps) % 2 == 1
        return False

    with forgetful_relay(port, every_other_step) as relayed:
        journal = Journal(url.replace(f":{port}/", f":{relayed}/") + "?sslmode=disable")
        counting = Handlers().on(Echo, lambda request: calls.append(request) or f"{len(calls)} {LONG}")
        done = run(five, Talk(), counting, journal=journal)
        assert len(calls) == 5 and len(steps) >= 10
        assert journal.recording(done.id) == done.recording
        journal.delete(done.id)
        assert rows(journal, "blobs") == 0


@services
def test_a_run_waits_out_a_restart_and_fails_clearly_past_its_patience():
    with running_server() as server:
        journal, calls = Journal(f"{server.url()}?lease=2"), []
        back = threading.Timer(2.5, server.start)

        def restarting(request):
            calls.append(request)
            if len(calls) == 2:
                server.stop()
                back.start()
            return journal.summary("r").status if len(calls) == 3 else "fine"

        done = run(five, Talk(), Handlers().on(Echo, restarting), journal=journal, run_id="r")
        back.join()
        assert (len(calls), done.state.lines[2], journal.recording("r")) == (5, "running", done.recording)

        stopping = Handlers().on(Echo, lambda request: calls.append(request) or server.stop() or "lost")
        with pytest.raises(JournalError, match="Check that the server is up") as caught:
            run(five, Talk(), stopping, journal=Journal(f"{server.url()}?lease=1&patience=0.2"), run_id="s")
        assert len(calls) == 6 and server.password not in str(caught.value)
        server.start()
        eventually(lambda: journal.summary("s").status == "interrupted")  # on connections from before the restart
        assert [pending.kind for pending in resume(five, journal, "s", handlers).pending] == ["in_doubt"]


@services
def test_a_connection_that_goes_silent_is_given_up(url):
    frozen = []

    def freezing(_):
        ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'flowcore' AND datname = current_database()"
        for (pid,) in sql(url, f"{ours} AND state = 'idle'"):
            os.kill(pid, signal.SIGSTOP)
            frozen.append(pid)
        return "once"

    journal = Journal(f"{url}?lease=0.5&patience=0.5")
    with ThreadPoolExecutor() as pool:
        try:
            done = pool.submit(run, talk, Talk(), Handlers().on(Echo, freezing), journal=journal).result(20)
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)
    assert frozen and Journal(url).recording(done.id) == done.recording


@services
def test_a_run_that_ends_while_it_is_being_claimed_is_not_cancelled(url, monkeypatch):
    journal, (started, *rest) = Journal(url), say(None, "hi", run_id="r").recording.entries
    owner, own = Journal(url).create(started), journal.database.own

    def just_after_its_end(db, number):
        with owner:
            owner.write(rest)
        return own(db, number)

    monkeypatch.setattr(journal.database, "own", just_after_its_end)
    with pytest.raises(JournalError, match="is done"):
        journal.cancel("r")
    assert journal.recording("r").status == "done"


@services
def test_a_server_that_has_lost_a_commit_is_not_written_past_the_gap(url):
    def failing_over(request):
        sql(url, "DELETE FROM flowcore_journal.batches WHERE key = (SELECT max(key) FROM flowcore_journal.batches)")
        sql(url, "UPDATE flowcore_journal.runs SET in_doubt = NULL")
        return "done"

    with pytest.raises(JournalError, match="has lost entries"):
        run(talk, Talk(), Handlers().on(Echo, failing_over), journal=url, run_id="r")
    assert Journal(url).recording("r").status == "interrupted"


@services
def test_no_round_trip_is_made_on_the_event_loop(url, messages):
    async def main():
        await arun(five, Talk(), handlers, journal=url, thread="t")
        await arun(talk, Patch(Talk, say=LONG), handlers, journal=url, thread="t")
        async with stream(talk, Talk("fail"), handlers, journal=url, raises=False) as events:
            async for _ in events:
                pass
        cancelled = asyncio.create_task(arun(five, Talk(), Handlers().on(Echo, cancelling), journal=url))
        running.append(cancelled)
        await asyncio.wait([cancelled])

    async def cancelling(request):
        running[0].cancel()
        await asyncio.sleep(0)
        return "late"

    running = []
    asyncio.run(main())
    assert len(messages) > 20 and threading.main_thread() not in messages
    assert [summary.status for summary in Journal(url).runs()] == ["done", "done", "failed", "cancelled"]


@services
def test_round_trips_grow_with_the_steps_and_not_with_the_content(url, messages):
    journal = Journal(url)

    def trips(action):
        messages.clear()
        action()
        return len(messages)

    @node
    def think(s: Talk):
        return Patch(lines=((yield from Echo("x")),))

    inline = Handlers().on(Echo, lambda _: "y", inline=True)
    steps = loop(think, until=lambda s: len(s.lines) == 30)
    assert 30 < trips(lambda: run(steps, Talk(), inline, journal=journal)) <= 2 * 30 + 8
    long = tuple(f"{n} {LONG}" for n in range(2000))
    say(journal, "", thread="t")
    assert trips(lambda: run(talk, Patch(Talk, lines=long), handlers, journal=journal, thread="t", run_id="r")) < 40
    turns.clear()  # as in another process
    assert trips(lambda: say(journal, LONG, thread="t")) < 30
    assert trips(lambda: journal.recording("r")) <= 4
    assert trips(lambda: journal.delete(thread="t")) < 15


@services
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_has_connections_and_leases_of_its_own(url):
    journal = Journal(f"{url}?lease=1")

    def slow(_):
        time.sleep(1.5)
        return journal.summary("child").status

    def forking(_):
        if (child := os.fork()) == 0:
            try:
                run(talk, Talk(), Handlers().on(Echo, slow), journal=journal, run_id="child")
                journal.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        return journal.summary("parent").status

    assert run(talk, Talk(), Handlers().on(Echo, forking), journal=journal, run_id="parent").state.lines == ("running",)
    assert journal.recording("child").last_state["lines"] == ["running"]
