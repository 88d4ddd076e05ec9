import codecs
import os
import pickle
from pathlib import Path

import pytest

from flowcore import FlowError, run
from flowcore.authoring import YamlError, load
from flowcore.authoring.document import parse
from tests.nodes.scripts import extracts

GREETING = """\
state: {name: {default: Zoë}}
nodes:
  greet:
    kind: template
    out: said
    template: |
      Café “{name}”
      à 5 €
"""


@pytest.mark.parametrize(
    "data",
    [
        *(GREETING.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        codecs.BOM_UTF16_BE + GREETING.replace("\n", "\r\n").encode("utf-16-be"),
        *(GREETING.replace("\n", end).encode() for end in ("\r\n", "\r")),
    ],
    ids=range(9),
)
def test_a_file_loads_alike_however_it_was_saved(data, loaded):
    Path("My Flow.YML").write_bytes(data)
    file = load("My Flow.YML")
    assert run(file.flow, file.State()).state.said == "Café “Zoë”\nà 5 €\n"
    assert (file.flow.name, file.digest) == ("My Flow", loaded(GREETING).digest)


@pytest.mark.parametrize("word", ["yes", "no", "on", "Off", "true", "null", "1.10", "1.1", "010"])
def test_a_label_or_route_stays_the_word_that_was_written(loaded, word):
    file = loaded(
        """
        state: {text: str, verdict: {route: yes}}
        nodes:
          no: {kind: classify, labels: [yes, no, on, Off, true, null, 1.10, 1.1, 010]}
          off: {kind: template, template: "wrong", out: text}
          on: {kind: template, template: "{verdict}", out: text}
        routes:
          off: done
          no: {WORD: on}
    """.replace("WORD", word)
    )
    assert run(file.flow, file.State(), extracts({"verdict": word, "confidence": 1})).state.text == word


def test_anchors_and_merges_are_written_out():
    text = "a: &a {x: 1, y: yes}\nb: &b {x: 2, z: '3'}\nc: {y: [~, 1e3, True], <<: [*a, *b]}\nd: !!str 4\n---\n"
    assert parse(text, "f").data() == {
        "a": {"x": 1, "y": "yes"},
        "b": {"x": 2, "z": "3"},
        "c": {"x": 1, "y": [None, 1000.0, True], "z": "3"},
        "d": "4",
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 300))


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("", 1, "empty"),
        ("# nothing\n---\n", 1, "empty"),
        ("a: 1\nb: 2\n'a': 3\n", 3, "'a' is given twice, first on line 1"),
        ("a: 1\n---\nb: 2\n", 3, "second YAML document"),
        ("a:\n\tb: 1\n", 2, "spaces, not tabs"),
        ("a: 1\nb: 'open\nc: 2\n", 3, "from line 2"),
        ("a: 1\nb: x: y\n", 2, "quote text"),
        ("a: 1\nb: \x1b[2J\n", 2, r"cannot hold the character '\x1b'"),
        ("a: {{name}}\n", 1, "put quotes round it"),
        ("a: !!python/object/apply:os.getcwd []\n", 1, "not supported"),
        ("a: &a [*a]\n", 1, "No anchor &a"),
        ("a: {<<: 1}\n", 1, "<< takes a mapping"),
        pytest.param(BOMB, 6, "aliases written out", id="bomb"),
        pytest.param(f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", 2, "aliases written out", id="long bomb"),
        pytest.param(TOWER, 32, "nested over 32", id="tower"),
        pytest.param("[" * 900_000, 1, "nested over 32", id="brackets"),
        pytest.param("- " * 400_000, 1, "nested over 32", id="dashes"),
        pytest.param("#" * 1_000_001, 1, "over 1,000,000 bytes", id="large"),
    ],
)
def test_what_is_no_plain_yaml_document_is_refused_with_its_line(text, line, problem):
    Path("flow.yaml").write_text(text)
    with pytest.raises(YamlError) as caught:
        load("flow.yaml")
    assert str(caught.value).startswith(f"flow.yaml, line {line}: ")
    assert problem in str(pickle.loads(pickle.dumps(caught.value)))


def test_what_is_no_file_is_named():
    os.mkfifo("pipe.yaml")
    for path, problem in (("lost.yaml", "No such file"), (".", "not a file"), ("pipe.yaml", "not a file")):
        with pytest.raises(FlowError, match=problem):
            load(path)
