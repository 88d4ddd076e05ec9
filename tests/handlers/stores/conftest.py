import socket
from contextlib import ExitStack

import pytest

from tests.handlers.stores.servers import KEY, CustomSearch, DiscoveryEngine, Server


@pytest.fixture(autouse=True)
def only_loopback_is_looked_up(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def started():
    with ExitStack() as stack:

        def start(kind):
            server = kind()
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def site(started):
    return started(Server)


@pytest.fixture
def engine(started):
    return started(DiscoveryEngine)


@pytest.fixture
def custom_search(started, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    return started(CustomSearch)
