import os
import resource
import signal

import pytest

from flowcore.effects import std
from tests.handlers.tools.calling import failure_of, result_of

WRITE = "tools:std:file_write"


@pytest.fixture
def root(tmp_path):
    """A root with a neighbour whose name starts like its own, and links that lead there."""
    root, outside = tmp_path / "root", tmp_path / "root-two"
    (root / "notes").mkdir(parents=True)
    outside.mkdir()
    (root / "a.txt").write_text("<b>Tom & Jerry</b>")
    (root / "notes" / "B.MD").write_text("b")
    (outside / "private.txt").write_text("private")
    (root / "door").symlink_to(outside)
    (root / "window").symlink_to(outside / "private.txt")
    (root / "dangling").symlink_to(outside / "new.txt")
    (root / "loop").symlink_to("loop")
    return root


def test_a_file_is_read_as_it_is_with_no_html_escaping(root):
    read = result_of(std.file_read("a.txt"), root=root)
    assert read == {"path": "a.txt", "content": "<b>Tom & Jerry</b>", "truncated": False}


def test_the_root_is_the_working_directory_by_default(root, monkeypatch):
    monkeypatch.chdir(root / "notes")
    assert result_of(std.file_read("B.MD"))["content"] == "b"
    assert failure_of(std.file_read("../a.txt")).kind == "denied"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "menu").write_text("café\n5 €\n", encoding=encoding, newline=newline)
    assert result_of(std.file_read("menu"), root=tmp_path)["content"] == "café\n5 €\n"


def test_a_long_file_is_cut_between_characters(tmp_path):
    (tmp_path / "long").write_text("€" * 400_000, encoding="utf-8")
    assert result_of(std.file_read("long", 7), root=tmp_path) == {"path": "long", "content": "€€", "truncated": True}
    assert result_of(std.file_read("long"), root=tmp_path)["content"] == "€" * 333_333
    assert "at most 1000000" in failure_of(std.file_read("long", 1_000_001), root=tmp_path).message


@pytest.mark.parametrize(
    ("path", "says"),
    [("gone", "no file"), ("notes", "a folder"), ("pipe", "a pipe"), ("image", "not a text"), ("a\0", "not a path")],
)
def test_what_is_no_text_file_is_named_as_such(root, path, says):
    os.mkfifo(root / "pipe")
    (root / "image").write_bytes(b"\x89PNG\0\0")
    assert says in failure_of(std.file_read(path), root=root).message


@pytest.mark.parametrize(
    "path", ["../root-two/private.txt", "door/private.txt", "window", "dangling", "loop/../window", "{}/private.txt"]
)
def test_no_path_or_link_leads_out_of_the_root(root, path):
    outside = root.with_name("root-two")
    path = path.format(outside)
    for call in (std.file_read(path), std.file_write(path, "x"), std.file_list(path), std.sql_query(path, "SELECT 1")):
        assert failure_of(call, root=root, allow=WRITE).kind == "denied"
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"private.txt": "private"}


def test_a_link_that_stays_under_the_root_is_followed(root):
    (root / "shortcut").symlink_to("notes")
    assert result_of(std.file_read("shortcut/B.MD"), root=root)["content"] == "b"


def test_writing_needs_a_grant(root):
    assert WRITE in failure_of(std.file_write("new.txt", "x"), root=root).message
    assert not (root / "new.txt").exists()


def test_a_file_is_made_appended_to_and_replaced(root):
    def write(text, **options):
        return result_of(std.file_write("new/c.txt", text, **options), root=root, allow=WRITE)

    file = root / "new" / "c.txt"
    assert write("é\r\n") == {"path": "new/c.txt", "bytes_written": 4}
    write("more", append=True)
    assert file.read_bytes() == "é\r\nmore".encode()
    file.chmod(0o750)
    write("anew")
    assert (file.read_text(), file.stat().st_mode & 0o777, os.listdir(file.parent)) == ("anew", 0o750, ["c.txt"])


def test_a_write_that_fails_half_way_keeps_the_old_content(root):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        error = failure_of(std.file_write("notes/B.MD", "x" * (2 << 20)), root=root, allow=WRITE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "too large" in error.message
    assert {file.name: file.read_text() for file in (root / "notes").iterdir()} == {"B.MD": "b"}


def test_a_listing_leaves_out_links_that_lead_outside(root):
    entries = [{"name": "a.txt", "is_dir": False, "size": 18}, {"name": "notes", "is_dir": True, "size": 0}]
    assert result_of(std.file_list(), root=root) == {"path": ".", "entries": entries, "truncated": False}


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("**/*.txt", ["a.txt"]),
        ("**/*.md", ["notes/B.MD"]),
        ("./notes/*", ["notes/B.MD"]),
        ("door/*", []),
        ("**/" * 300 + "*", ["a.txt", "notes", "notes/B.MD"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_pattern_picks_the_names(root, pattern, names):
    assert [entry["name"] for entry in result_of(std.file_list(pattern=pattern), root=root)["entries"]] == names


def test_a_pattern_cannot_climb_and_a_missing_folder_is_not_an_empty_one(root):
    assert failure_of(std.file_list(pattern="../*"), root=root).kind == "denied"
    assert failure_of(std.file_list("gone"), root=root).kind == "not_found"


def test_a_listing_stops_at_the_first_500_names(tmp_path):
    for number in range(501):
        (tmp_path / f"{number:03}").touch()
    listing = result_of(std.file_list(), root=tmp_path)
    assert (len(listing["entries"]), listing["entries"][-1]["name"], listing["truncated"]) == (500, "499", True)
