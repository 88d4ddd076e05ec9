"""flowcore's pytest plugin. pytest loads it on every run, so it lives outside flowcore and imports none of it."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flowcore.testing import Recorded

caveats: list[str] = []
"""What the searches of the running test did not reach, or found doubtful. The testing kit adds to it."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The caveats go with the test's report, which is all that a worker of pytest-xdist sends back."""
    report = yield
    if caveats:
        vars(report)["flowcore_caveats"] = list(dict.fromkeys(caveats))
        caveats.clear()
    return report


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    noted = sorted(
        (report.nodeid, report.flowcore_caveats) for report in reports if hasattr(report, "flowcore_caveats")
    )
    if noted:
        terminalreporter.section("flowcore: not tested, or doubtful")
    for test, lines in noted:
        terminalreporter.line("\n  ".join([test, *lines]))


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
