from pathlib import Path
from textwrap import dedent

import pytest

from flowcore.authoring import load
from tests.cli.conftest import flowcore, fresh_folder, model  # noqa: F401


@pytest.fixture
def loaded():
    """Save a text as flow.yaml, and load that."""

    def save_and_load(text, **options):
        Path("flow.yaml").write_text(dedent(text).removeprefix("\n"), encoding="utf-8")
        return load("flow.yaml", **options)

    return save_and_load
