"""With no extra installed, each model, store and reader says which one it needs."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

NEEDS = {
    "perform(Chat('Hi'), llm('anthropic/claude', base_url='http://127.0.0.1'))": "anthropic",
    "perform(Chat('Hi'), llm('google/gemini', base_url='http://127.0.0.1'))": "google",
    "perform(Embed(('a',)), embeddings('google/gemini', base_url='http://127.0.0.1'))": "google",
    "perform(Chat('Hi'), llm('local'))": "local",
    "perform(Embed(('a',)), embeddings('local'))": "local",
    "Index.open('index', embed='local')": "local",
    "Index.open('index', embed=list)": "hybrid",
    "Postgres('postgresql://127.0.0.1/none')": "postgres",
    "LanceDB('.')": "lancedb",
    "VertexSearch('project', 'store')": "vertex",
    "VertexRanker('project')": "vertex",
    "Feed('http://127.0.0.1')": "feeds",
    **{
        f"Index.open('index').sync('files').skipped['a.{kind}']": "documents" for kind in ("docx", "html", "pdf", "srt")
    },
}
PROGRAM = """
import json, sys
sys.modules.update(dict.fromkeys("anthropic docx feedparser google huggingface_hub lancedb lxml mistralrs".split()))
sys.modules.update(dict.fromkeys("numpy onnxruntime psycopg pypdf pysubs2 tokenizers".split()))
from flowcore import perform
from flowcore.effects import Chat, Embed
from flowcore.handlers import *

def said(use):
    try:
        return str(eval(use))
    except Exception as error:
        return str(error)

print(json.dumps({use: said(use) for use in sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    (folder / "files").mkdir()
    for kind in ("docx", "html", "pdf", "srt"):
        (folder / f"files/a.{kind}").write_text("x")
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, *NEEDS], cwd=folder))


@pytest.mark.parametrize(("use", "extra"), NEEDS.items())
def test_a_missing_extra_names_its_install_command(said, use, extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"pip install 'flowcore[{extra}]'" in said[use]
    assert extra in project["optional-dependencies"]
