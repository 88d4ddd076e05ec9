import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

# A shell has its background jobs ignore Ctrl-C, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The libraries that the tests import are large, and each full pass of the collector would go through them."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def collector_off():
    """For a test that reaches the recursion limit, where the finalizers of other tests' garbage would have no room."""
    gc.disable()
    yield
    gc.enable()
