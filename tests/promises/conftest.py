import shutil
from pathlib import Path

import pytest


@pytest.fixture(params=["format-1"])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "copy")
