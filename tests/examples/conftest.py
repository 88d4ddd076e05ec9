from pathlib import Path

import pytest


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    """It has a folder of two documents."""
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/otters.md").write_text("Otters eat fish.")
    Path("notes/voles.md").write_text("Voles eat grass.")
