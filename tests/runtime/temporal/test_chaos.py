"""Short forms of benchmarks/chaos.py, which makes the checks itself."""

import pytest

from benchmarks.chaos import chaos


@pytest.mark.services
@pytest.mark.parametrize("server", ["postgres", "temporal"])
def test_killed_workers_and_a_crashed_server_lose_no_run_and_repeat_no_charge(server):
    assert "24 charges, each made once" in chaos(server, runs=8, kills=1, patience=180)
