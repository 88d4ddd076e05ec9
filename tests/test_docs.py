"""Every example in the README and the docs runs.

A page's `python` blocks run in order, as one script, in an empty folder. A `console` block's `$ ` lines are run, and
must exit with 0 or as a trailing `# exit N` says. A comment before a block changes that: `<!-- file: name -->` writes
the block to that file, and `<!-- services -->` runs it only with the tests that need a model or a server.
After `<!-- raises -->`, a block must raise an error that has each line of the block after it.
`sh` blocks are for installing, which CI does itself.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
RELEASED = sorted(ROOT.glob("tests/promises/released-docs/*.md"))  # These have the first release's examples, unchanged.
BLOCK = re.compile(r"((?:^<!--[^\n]*-->\n+)*)^```(\w*)\n(.*?)^```$", re.M | re.S)

PRELUDE = """
import linecache as _linecache, re as _re, subprocess as _subprocess
from pathlib import Path as _Path

def _file(name, text):
    _Path(name).parent.mkdir(parents=True, exist_ok=True)
    _Path(name).write_text(text, encoding="utf-8")

def _console(text):
    for command in _re.findall(r"^\\$ (.*)$", text.replace("\\\\\\n", " "), _re.M):
        wanted = _re.search(r"# exit (\\d+)", command)
        code = _subprocess.run(command, shell=True, stdin=_subprocess.DEVNULL).returncode
        assert code == int(wanted[1] if wanted else 0), f"exit {code}: {command}"

def _raises(text, name, shown):
    try:
        _python(text, name)
    except Exception as error:
        told = str(error)
        assert [line for line in shown.splitlines() if line.strip() not in told] == [], told
    else:
        raise AssertionError(f"An example in {name} raised nothing.")

def _python(text, name):
    _linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    exec(compile(text, name, "exec"), globals())
"""


def steps(page, services):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        notes, language, body = block.groups()
        if "<!-- services -->" in notes and not services:
            continue
        if file := re.search(r"<!-- file: (\S+) -->", notes):
            yield f"_file({file[1]!r}, {body!r})"
        elif language == "python":
            padded = "\n" * text.count("\n", 0, block.start(3)) + body
            given = f"{padded!r}, {f'<{page.name}>'!r}"
            raises = "<!-- raises -->" in notes
            yield f"_raises({given}, {BLOCK.search(text, block.end())[3]!r})" if raises else f"_python({given})"
        elif language == "console":
            yield f"_console({body!r})"


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/").removeprefix("tests/promises/")


def cases():
    for page in PAGES + RELEASED:
        plain, everything = list(steps(page, False)), list(steps(page, True))
        if plain:
            yield pytest.param(plain, id=name_of(page))
        if everything != plain:
            yield pytest.param(everything, id=f"{name_of(page)}-services", marks=pytest.mark.services)


@pytest.mark.parametrize("script", list(cases()))
def test_the_examples_run(script, tmp_path):
    (tmp_path / "page.py").write_text(PRELUDE + "\n".join(script), encoding="utf-8")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        how = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "stdout": output, "stderr": output}
        page = subprocess.Popen([sys.executable, "-u", "page.py"], start_new_session=True, **how)
        try:
            page.wait()
        finally:
            with suppress(ProcessLookupError):  # A page that fails may leave a server running.
                os.killpg(page.pid, signal.SIGKILL)
        output.seek(0)
        assert page.returncode == 0, output.read()[-9000:]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", re.sub(r"`[^`\n]*`", "", prose))
    assert [link for link in links if not (page.parent / link).exists()] == []
