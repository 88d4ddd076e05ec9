"""flowcore's pytest plugin. pytest loads it on every run, so it lives outside flowcore and imports none of it."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flowcore.testing import Recorded


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("flowcore").addoption(
        "--flowcore-record",
        choices=("missing", "all"),
        help="call the real handlers in tests that use `recorded`, and save the recordings that are missing, or all",
    )


@pytest.fixture
def recorded(request: pytest.FixtureRequest) -> "Recorded":
    """`recorded.run(flow, state, handlers)` replays this test's recording, or makes it under --flowcore-record."""
    from flowcore.testing import Recorded

    return Recorded(request)
