from pathlib import Path

import pytest

from tests.cli.programs import edit, write

SHOUT = """
@attrs.frozen
class Word:
    word: str = "hi"

@node
def shout(s: Word):
    return Patch(word=s.word.upper())

flow = shout
"""


@pytest.mark.parametrize(
    ("file", "spec"),
    [
        ("loud.py", "loud.py"),
        ("loud.py", "loud.py:shout"),
        ("loud.py", "loud:shout"),
        ("my flows/Loud-2.0.PY", "my flows/Loud-2.0.PY:flow"),
        ("json.py", "json.py"),
    ],
)
def test_a_flow_is_found_by_file_or_module(flowcore, file, spec):
    write(file, SHOUT)
    assert flowcore("run", spec).out == "word: HI\n"
    assert flowcore("replay", "--flow", spec).code == 0


def test_a_file_in_a_package_keeps_its_relative_imports(flowcore):
    write("app/__init__.py", "")
    write("app/parts.py", SHOUT)
    write("app/main.py", "from .parts import flow")
    assert flowcore("run", "app/main.py").out == "word: HI\n"


def test_a_file_with_a_byte_order_mark_and_crlf_loads(flowcore):
    path = Path(write("loud.py", SHOUT))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert flowcore("run", path).out == "word: HI\n"


def test_an_edit_that_keeps_the_size_is_seen_at_once(flowcore):
    flowcore("run", write("loud.py", SHOUT))
    edit("loud.py", "upper", "title")
    assert flowcore("run", "loud.py").out == "word: Hi\n"


def test_handlers_in_another_file_share_the_flows_request_classes(flowcore):
    write("dice.py", SHOUT + "class Roll(Request[str]): pass\nRoll = attrs.frozen(Roll)")
    edit("dice.py", "s.word.upper()", "(yield from Roll())")
    write("world.py", "from dice import Roll\ndef make(): return Handlers().on(Roll, lambda _: 'six')")
    assert flowcore("run", "dice.py", "--handlers", "world:make").out == "word: six\n"


def test_a_flow_with_no_annotation_needs_its_state_named(flowcore):
    write("loud.py", SHOUT.replace("s: Word", "s"))
    flowcore("run", "loud.py").refused("--state file.py:State")
    assert flowcore("run", "loud.py", "--state", "loud.py:Word").out == "word: HI\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["gone.py"], "There is no file 'gone.py'"),
        (["gone:flow"], "There is no module 'gone'"),
        (["a/b:flow"], "neither a module nor a .py file"),
        (["aks"], "Did you mean 'ask'?"),
        (["loud.py:shuot"], "Did you mean 'shout'?"),
        (["loud.py:Word"], "not a flow"),
        (["loud.py", "--handlers", "loud.py"], "has no 'handlers'"),
        (["loud.py", "--handlers", "loud.py:os"], "--handlers takes Handlers"),
        (["loud.py", "--handlers", "loud.py:shout"], "--handlers takes Handlers"),
        (["loud.py", "--state", "loud.py:flow"], "takes the state's class"),
    ],
)
def test_what_names_nothing_usable_is_refused(flowcore, words, said):
    write("loud.py", SHOUT)
    flowcore("run", *words).refused(said)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def broken(:", "SyntaxError"),
        ("import a_missing_package", "No module named 'a_missing_package'"),
        ("1 / 0", "bad.py, line 7"),
        ("raise SystemExit(0)", '__name__ == "__main__"'),
    ],
)
def test_a_file_that_cannot_be_loaded_is_bad_input(flowcore, source, said):
    result = flowcore("run", write("bad.py", source))
    assert (result.code, "Traceback" in result.err) == (2, False)
    assert said in result.err
