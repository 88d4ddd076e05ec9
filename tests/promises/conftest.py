import shutil
from pathlib import Path

import pytest


@pytest.fixture(params=["format-1", "format-2"])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy")


def stored_in(*formats):
    """Mark a test as one of only these formats."""
    return pytest.mark.parametrize("folder", formats, indirect=True)
