import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """Stories save their recordings under the working directory."""
    monkeypatch.chdir(tmp_path)
