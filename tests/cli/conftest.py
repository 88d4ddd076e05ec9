import sys
from pathlib import Path

import pytest

from flowcore.cli import main
from flowcore.handlers.models.endpoint import PROVIDERS
from tests.cli.processes import Result
from tests.handlers.models.server import KEY, KEY_VARIABLE, serving


@pytest.fixture(autouse=True)
def fresh_folder(tmp_path, monkeypatch):
    """Each test is in an empty folder, with no model, journal or key chosen but the dummy key."""
    monkeypatch.chdir(tmp_path)
    for provider in PROVIDERS.values():
        for variable in filter(None, (provider.url_variable, *provider.key_variables)):
            monkeypatch.delenv(variable, raising=False)
    for variable in ("FLOWCORE_MODEL", "FLOWCORE_JOURNAL", "FLOWCORE_DEBUG"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv(KEY_VARIABLE, KEY)


@pytest.fixture
def flowcore(capsys, monkeypatch, tmp_path):
    """The command, in this process. As in a new one, each call loads the user's files afresh."""

    def call(*words):
        before = set(sys.modules)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            code = main([str(word) for word in words])
        for name in set(sys.modules) - before:
            if (vars(sys.modules[name]).get("__file__") or "").startswith(str(tmp_path)):
                del sys.modules[name]
        return Result(code, *capsys.readouterr())

    return call


@pytest.fixture
def model():
    """A server in OpenAI's format. `model.options` reach it."""
    with serving("openai") as server:
        server.options = ("--model", "tiny", "--base-url", server.url, "--api-key-env", KEY_VARIABLE)
        yield server


@pytest.fixture
def notes():
    Path("notes").mkdir()
    Path("notes/office.md").write_text(
        "# Office\n\n## Hours\n\nThe office opens at 7:45 on weekdays.\n\n## Parking\n\nBicycles go in the basement.\n"
    )
    Path("notes/lunch.txt").write_text("Soup is served on Fridays.\n")
    return "notes"
