import pytest

from flowcore.handlers.models.endpoint import PROVIDERS
from tests.handlers.models.server import KEY, KEY_VARIABLE, WIRES, serving


@pytest.fixture(autouse=True)
def only_the_dummy_key(monkeypatch):
    for provider in PROVIDERS.values():
        for variable in filter(None, (provider.url_variable, *provider.key_variables)):
            monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv(KEY_VARIABLE, KEY)


@pytest.fixture(params=WIRES)
def server(request):
    with serving(request.param) as started:
        yield started


@pytest.fixture
def openai_server():
    with serving("openai") as started:
        yield started
