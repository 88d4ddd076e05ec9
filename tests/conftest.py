import gc

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


@pytest.fixture
def collector_off():
    """For a test that reaches the recursion limit, where the finalizers of other tests' garbage would have no room."""
    gc.disable()
    yield
    gc.enable()
