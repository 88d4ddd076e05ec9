import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from tests.promises import surface

HERE = Path(__file__).parent


def test_the_public_surface_is_as_promised():
    """A line may be added, or gain an optional parameter. To take one away, or change it otherwise, breaks programs."""
    assert list(surface.lines()) == (HERE / "surface.txt").read_text().splitlines()


def test_the_reference_names_all_that_is_exported():
    named = set(re.findall(r"`(\w+)", (HERE.parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")))
    assert [name for package in surface.PACKAGES for name in import_module(package).__all__ if name not in named] == []


def test_importing_loads_nothing_heavy():
    code = "import sys, flowcore.nodes, flowcore.handlers; from flowcore import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"openai", "pydantic", "tantivy", "numpy", "httpx", "rich", "hypothesis", "psycopg"}
    assert "flowcore.runtime" in loaded and not heavy & loaded
