"""`connect()` gives a new client of one place where runs live, as another process would have. `engine` is the first."""

import asyncio
from functools import partial

import pytest

from flowcore.runtime import Engine
from flowcore.runtime.temporal import Temporal
from tests import temporal
from tests.postgres import shared_server


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def home(request):
    """Where runs live. A module whose tests hold on Temporal too adds "temporal"."""
    return request.param


@pytest.fixture
def location(home, tmp_path):
    return shared_server().new_database() + "?lease=1" if home == "postgres" else str(tmp_path / "runs.db")


@pytest.fixture
def connect(home, location, monkeypatch):
    made, make = [], partial(Engine, location, poll=0.01)
    if home == "temporal":
        server = temporal.shared_server()
        monkeypatch.setenv("TEMPORAL_NAMESPACE", asyncio.run(server.new_namespace()))
        make = partial(Temporal, server.address, journal=location, lease=2)

    def connect():
        made.append(make())
        return made[-1]

    yield connect
    for engine in made:
        engine.journal.close()


@pytest.fixture
def engine(connect):
    return connect()
