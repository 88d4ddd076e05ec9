import pytest

from tests.serve import shop
from tests.serve.servers import serving


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", str(tmp_path))
    return tmp_path


@pytest.fixture
def client(folder):
    with serving(shop.flow, shop.handlers, state_type=shop.State) as client:
        yield client
