import sqlite3
from contextlib import closing

import pytest

from flowcore import Journal, JournalError, Patch, loop, node, parallel, resume, run
from flowcore.journal import sharing
from tests.stories import Charge, Desk, Story, asks, says


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


@pytest.fixture
def path(tmp_path):
    run(asks("a", text="long " * 100), Story(), Desk().handlers, journal=tmp_path / "runs.db", run_id="r")
    return tmp_path / "runs.db"


def test_reading_makes_no_file_and_a_run_leaves_its_journal_whole(tmp_path):
    assert Journal(tmp_path / "sub" / "runs.db").runs() == list(tmp_path.iterdir()) == []
    run(says("a"), Story(), journal=tmp_path / "sub" / "runs.db")
    (tmp_path / "copy").write_bytes((tmp_path / "sub" / "runs.db").read_bytes())
    assert len(Journal(tmp_path / "copy").runs()) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("not a database " * 99), "damaged, or is not a journal"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged, or is not a journal"),
        (lambda path: execute(path, "PRAGMA application_id = 0"), "some other program's database"),
        (lambda path: execute(path, "PRAGMA user_version = 99"), "has format 99.* Upgrade flowcore"),
    ],
)
def test_what_is_no_usable_journal_is_refused_and_left_as_it_was(path, spoil, message):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=message):
        run(says("a"), Story(), journal=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("location", [5, "", "mysql://user:secret@host/db"])
def test_what_is_no_location_is_refused(location):
    with pytest.raises(JournalError, match="path") as caught:
        Journal(location)
    assert "secret" not in str(caught.value)


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(JournalError, match="Check that it is a file"):
        Journal(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blobs",
        "DELETE FROM batches WHERE key = (SELECT max(key) FROM batches)",
        "UPDATE blobs SET text = replace(text, 'long', 'lung')",
        "UPDATE batches SET text = replace(text, '\"Echo\"', '\"Ecko\"')",
        "UPDATE blobs SET text = replace(text, 'long', CAST(x'6cef6e67' AS text))",
        "UPDATE batches SET text = replace(text, 'Echo', CAST(x'45e3686f' AS text))",
        "UPDATE batches SET text = '[' || substr(text, 17)",
        "UPDATE batches SET text = '{'",
        "UPDATE batches SET text = '[]'",
        "DELETE FROM batches WHERE key % 2 = 0",
    ],
)
def test_a_damaged_run_says_so_and_can_be_deleted(path, damage):
    execute(path, damage)
    journal = Journal(path)
    with pytest.raises(JournalError, match=r"Run 'r' in .* is damaged"):
        journal.recording("r")
    journal.delete("r")
    assert journal.runs() == []


def test_a_thread_does_not_go_on_from_a_turn_that_has_lost_its_end(path):
    run(asks("a"), Patch(Story), Desk().handlers, journal=path, thread="t")
    execute(path, "DELETE FROM batches WHERE key = (SELECT max(key) FROM batches)")
    with pytest.raises(JournalError, match="last entries are missing"):
        Journal(path).state(Story, thread="t")
    with pytest.raises(JournalError, match="last entries are missing"):
        run(says("b"), Patch(Story), journal=path, thread="t")


def test_an_entry_that_could_not_be_read_back_is_refused_and_the_charge_before_it_is_kept(path, monkeypatch):
    monkeypatch.setattr(sharing, "MAX_EXPANDED", 50_000)
    desk, flow = Desk(), asks("pay", Charge) >> node(lambda s: Patch(log=("x" * 1000,) * 51), name="big") >> asks("b")
    with pytest.raises(JournalError, match="'big' takes 5.* characters to store, and the limit is 50,000"):
        run(flow, Story(), desk.handlers, journal=path, run_id="x")
    assert resume(asks("pay", Charge) >> asks("b"), path, "x", desk.handlers).state.log == ("pay", "b")
    assert desk.calls == ["pay", "b"]


def test_what_is_deleted_is_gone_from_the_files(path):
    journal = Journal(path)
    journal.delete("r")
    assert not any(b"long long" in file.read_bytes() for file in path.parent.iterdir())


@pytest.mark.parametrize(
    ("trouble", "cure"), [("max_page_count = 1", "max_page_count = 9999"), ("query_only = 1", "query_only = 0")]
)
def test_a_full_disk_or_a_read_only_journal_stops_the_run_before_its_next_effect(path, trouble, cure):
    journal, desk = Journal(path), Desk()

    def pragma(setting):
        with journal.database.reading() as db:
            db.execute(f"PRAGMA {setting}")

    def spoil(event):
        if event.type == "node_started" and event.node == "big":
            pragma(trouble)

    flow = asks("a") >> says("big").named("big") >> parallel(asks("pay", Charge, "x" * 50_000), asks("b"))
    with pytest.raises(JournalError, match="What it holds is intact"):
        run(
            flow.recover(lambda s, error: 1 / 0), Story(), desk.handlers, journal=journal, run_id="x", observers=[spoil]
        )
    assert (desk.calls, journal.summary("x").status) == (["a"], "interrupted")
    pragma(cure)
    assert resume(flow, journal, "x", desk.handlers).status == "done"


def test_a_run_whose_end_cannot_be_written_fails(path):
    journal = Journal(path)

    def spoil(event):
        with journal.database.reading() as db:
            db.execute("PRAGMA query_only = 1")

    assert isinstance(run(says("a"), Story(), journal=journal, observers=[spoil], raises=False).error, JournalError)


def test_the_disk_is_synced_before_an_unsafe_effect_and_only_then(path):
    journal, statements = Journal(path), []
    with journal.database.reading() as db:
        db.set_trace_callback(statements.append)
    handlers = Desk().handlers.on(Charge, lambda request: statements.append("charged") or "")
    run(loop(asks("a"), until=lambda s: len(s.log) == 3) >> asks("pay", Charge), Story(), handlers, journal=journal)
    story = [line for line in statements if line == "charged" or "synchronous" in line or '"opened"' in line]
    assert [line[:25] for line in dict.fromkeys(story)] == [  # A statement is traced again for its trigger.
        "PRAGMA synchronous = FULL",
        "INSERT INTO batches (key,",
        "charged",
        "PRAGMA synchronous = NORM",
    ]
