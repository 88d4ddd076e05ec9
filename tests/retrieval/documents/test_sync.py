import os
import subprocess
import sys

import pytest

from flowcore.effects import Hit
from flowcore.handlers import Index, StoreError, SyncReport
from flowcore.retrieval.documents import reading
from tests.retrieval.documents.samples import SCAN, pdf, write


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "notes", {"otters.md": "Otters eat fish.", "sub/beavers.txt": "Beavers build dams."})


@pytest.fixture
def index(tmp_path):
    return Index.open(tmp_path / "index")


def found(index, query):
    return [hit.id for hit in index.search(query, 50)]


def test_each_skip_is_listed_with_its_reason_and_the_rest_is_indexed(index, folder, tmp_path):
    write(folder, {"empty.md": "", "binary.txt": bytes(range(256)), "scan.pdf": pdf(SCAN), "torn.pdf": "%PDF-1.7"})
    (folder / "loop.md").symlink_to("loop.md")
    (folder / "sub/up").symlink_to("..")
    (folder / "outside.md").symlink_to(write(tmp_path, {"private.md": "Salaries."}) / "private.md")
    os.mkfifo(folder / "pipe.txt")
    reasons = {
        "binary.txt": "binary",
        "empty.md": "empty",
        "loop.md": "loops",
        "outside.md": "outside the folder",
        "pipe.txt": "not an ordinary file",
        "scan.pdf": "OCR",
        "sub/up": "link to a folder",
        "torn.pdf": "damaged",
    }

    report = index.sync(folder)

    assert report.added == ("otters.md", "sub/beavers.txt")
    assert list(report.skipped) == list(reasons)
    assert all(reasons[name] in reason for name, reason in report.skipped.items())
    assert index.sync(folder).skipped == report.skipped


def test_a_deleted_file_gives_no_hit(index, folder):
    index.sync(folder)
    (folder / "otters.md").unlink()
    assert index.sync(folder) == SyncReport(removed=("otters.md",), unchanged=("sub/beavers.txt",))
    assert found(index, "otters") == []


def test_a_file_that_shrank_loses_its_last_passages(index, folder):
    index.sync(write(folder, {"otters.md": "# Food\nFish.\n# Homes\nHolts."}))
    assert found(index, "holts") == ["otters.md#2"]
    assert index.sync(write(folder, {"otters.md": "# Food\nCrabs."})).updated == ("otters.md",)
    assert (found(index, "holts fish"), found(index, "crabs")) == ([], ["otters.md#1"])


def test_a_file_that_became_unreadable_loses_its_passages(index, folder):
    index.sync(folder)
    report = index.sync(write(folder, {"otters.md": ""}))
    assert (report.removed, report.skipped, found(index, "otters")) == (
        ("otters.md",),
        {"otters.md": "it is empty"},
        [],
    )


def test_an_edit_that_kept_the_size_and_the_date_is_seen(index, folder):
    index.sync(folder)
    before = (folder / "otters.md").stat()
    write(folder, {"otters.md": "Otters eat crab."})
    os.utime(folder / "otters.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert index.sync(folder).updated == ("otters.md",)


def test_a_sync_with_nothing_changed_reads_no_file(index, folder):
    index.sync(write(folder, {"empty.md": "", "scan.pdf": pdf(SCAN)}))
    program = """
import sys
from flowcore.handlers import Index
index, folder = sys.argv[1:]
sys.addaudithook(lambda event, args: event == "open" and str(args[0]).startswith(folder) and print(args[0]))
Index.open(index).sync(folder)
"""

    def opened():
        return subprocess.check_output([sys.executable, "-c", program, index.path, folder], text=True).split()

    assert opened() == []
    write(folder, {"otters.md": "Otters eat crabs."})
    assert opened() == [str(folder / "otters.md")]


def test_names_and_text_are_the_same_in_an_ascii_locale(index, folder):
    write(folder, {"café.md": "# Crème\r\n\r\nIt’s brûlée.".encode("cp1252")})
    program = "import sys; from flowcore.handlers import Index; Index.open(sys.argv[1]).sync(sys.argv[2])"
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", program, index.path, folder], env=ascii_only, check=True)
    [hit] = index.search("brulee")
    assert (hit.id, hit.title, hit.text) == ("café.md#1", "Crème", "It’s brûlée.")


def test_a_name_that_is_not_text_is_escaped(index, folder):
    write(folder, {os.fsdecode(b"caf\xe9.md"): "Tea.", "two\nlines\x1b.md": "Cake."})
    assert {r"caf\xe9.md", r"two\nlines\x1b.md"} < set(index.sync(folder).added)


def test_hidden_and_git_ignored_files_are_passed_over(index, folder):
    write(folder.parent, {".git/info/exclude": "local.md", ".gitignore": "*.log.md\nnotes/build/\n"})
    write(folder, {".gitignore": "draft*\r\n!draft-final.md\r\n!\r\n".encode("utf-16"), "sub/.gitignore": "/only.md"})
    passed = [".env", ".cache/a.md", "~$open.docx", "local.md", "a.log.md", "build/a.md", "draft.md", "sub/only.md"]
    report = index.sync(write(folder, dict.fromkeys([*passed, "draft-final.md", "only.md"], "Text.")))
    assert (report.added, report.skipped) == (("draft-final.md", "only.md", "otters.md", "sub/beavers.txt"), {})


def test_a_folder_that_git_ignores_is_read_when_it_is_asked_for(index, folder):
    write(folder.parent, {".git/HEAD": "", ".gitignore": "notes/\n"})
    assert len(index.sync(folder).added) == 2


@pytest.mark.parametrize("place", [".", "index"])
def test_an_index_inside_the_folder_does_not_index_itself(folder, place):
    index = Index.open(folder / place)
    index.sync(folder)
    assert index.sync(folder) == SyncReport(unchanged=("otters.md", "sub/beavers.txt"))


def test_a_file_that_could_not_be_opened_is_tried_again(index, folder, monkeypatch):
    def refuse(file, name, options):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(reading, "read", refuse)
        assert index.sync(folder).skipped["otters.md"] == "it cannot be opened (Permission denied)"
    assert index.sync(folder) == SyncReport(added=("otters.md", "sub/beavers.txt"))


def test_progress_names_each_file(index, folder):
    seen = []
    index.sync(folder, lambda *step: seen.append(step))
    assert seen == [(0, 2, "otters.md"), (1, 2, "sub/beavers.txt"), (2, 2, "")]


def test_added_passages_outlive_a_sync(index, folder):
    index.add([Hit("own", "Herons wade.")])
    index.sync(folder)
    assert found(index, "herons") == ["own"]


@pytest.mark.parametrize(("name", "problem"), [("gone", "does not exist"), ("otters.md", "is a file")])
def test_a_wrong_folder_is_an_error_and_loses_nothing(index, folder, name, problem):
    index.sync(folder)
    with pytest.raises(StoreError, match=problem):
        index.sync(folder / name)
    assert found(index, "otters") == ["otters.md#1"]


def test_ignored_files_are_counted(index, folder):
    files = {".gitignore": "drafts/", "drafts/a.md": "A", "drafts/old/b.md": "B", ".env": "C", ".git/HEAD": ""}
    assert index.sync(write(folder, files)).ignored == 3


def test_a_file_is_found_by_its_path_and_filtered_by_its_folder(index, tmp_path):
    names = ["acme/2024/contract.md", "acme-west/contract.md", "umbrella_corp/contract.md", "top.md"]
    index.sync(write(tmp_path / "contracts", dict.fromkeys(names, "# Agreement\n\nThe notice period is short.")))
    assert found(index, "Umbrella's notice period")[0] == "umbrella_corp/contract.md#1"
    for where, name in (("acme", names[0]), ("acme/2024", names[0]), (None, "top.md")):
        assert [hit.url for hit in index.search("notice", where={"folder": where})] == [name]


def test_code_is_read_only_while_it_is_included(index, folder):
    write(folder, {"sub/app.py": "KEY = 'heron'", "app.json": '{"key": "heron"}', ".secret.py": "heron"})
    assert "include '*.py'" in index.sync(folder).skipped["sub/app.py"]
    assert index.sync(folder, include=["*.py"]).added == ("sub/app.py",)
    assert found(index, "heron") == ["sub/app.py#1"]
    assert (index.sync(folder).removed, found(index, "heron")) == (("sub/app.py",), [])


def test_a_users_reader_gives_markdown_and_its_failure_is_reported(index, folder):
    write(folder, {"a.LOG": "Herons wade.", "b.log": b"\xff"})
    report = index.sync(folder, readers={"log": lambda data: f"# Log\n\n{data.decode()}"})
    assert [(hit.title, hit.text) for hit in index.search("herons")] == [("Log", "Herons wade.")]
    assert "its reader raised UnicodeDecodeError" in report.skipped["b.log"]
    assert "are kept" in index.sync(folder).skipped["a.LOG"]


def test_wrong_letters_do_not_replace_a_good_reading_of_the_same_file(index, folder):
    write(folder, {"ru.txt": "Выдры едят рыбу.".encode("cp1251")})
    index.sync(folder, encoding="cp1251")
    for size in (800, 800, 200):
        assert "has to be named" in index.sync(folder, passage_bytes=size).skipped["ru.txt"]
        assert found(index, "выдры") == ["ru.txt#1"]
    write(folder, {"ru.txt": "Бобры строят плотины.".encode("cp1251")})
    assert index.sync(folder).updated == ("ru.txt",)


def test_other_options_read_the_files_again(index, folder):
    write(folder, {"long.txt": "Zażółć gęślą jaźń. ".encode("cp1250") * 20})
    index.sync(folder)
    assert index.sync(folder, passage_bytes=120, encoding="cp1250").updated == ("long.txt",)
    assert [hit.text for hit in index.search("jaźń", 50)] == [" ".join(["Zażółć gęślą jaźń."] * 4)] * 5


@pytest.mark.parametrize(
    "options", [{"include": [1]}, {"readers": {".a": "b"}}, {"passage_bytes": 0}, {"encoding": "klingon"}]
)
def test_a_bad_option_is_an_error_and_loses_nothing(index, folder, options):
    index.sync(folder)
    with pytest.raises(StoreError):
        index.sync(folder, **options)
    assert len(index) == 2


def test_after_an_upgrade_files_are_read_again_and_keep_their_passages_until_their_reader_is_there(
    index, folder, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(reading, "VERSION", 2)
        patch.setattr(reading, "read", lambda file, name, options: ([Hit(f"{name}#1", "Old.")], ""))
        index.sync(write(folder, {"a.pdf": pdf("Herons wade.")}))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "flowcore.retrieval.documents.formats.pdf.pages", None)
        report = index.sync(folder)
    assert (report.updated, report.unchanged) == (("otters.md", "sub/beavers.txt"), ("a.pdf",))
    assert "flowcore[documents]" in report.skipped["a.pdf"]
    assert found(index, "old") == ["a.pdf#1"]
    assert (index.sync(folder).updated, found(index, "old")) == (("a.pdf",), [])
