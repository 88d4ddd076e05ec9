"""`connect()` gives a new client of one place where runs live, as another process would have. `engine` is the first."""

import pytest

from flowcore.runtime import Engine
from tests.postgres import shared_server


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.services)])
def location(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else shared_server().new_database() + "?lease=1"


@pytest.fixture
def connect(location):
    made = []

    def connect():
        made.append(Engine(location, poll=0.01))
        return made[-1]

    yield connect
    for engine in made:
        engine.journal.close()


@pytest.fixture
def engine(connect):
    return connect()
