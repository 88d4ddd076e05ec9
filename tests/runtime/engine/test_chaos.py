"""Short forms of benchmarks/workers_chaos.py, which makes the checks itself."""

import pytest

from benchmarks.workers_chaos import chaos


@pytest.mark.services
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_killed_workers_lose_no_run_repeat_no_charge_and_keep_each_threads_order(database):
    assert "24 charges, each made once" in chaos(database, runs=12, kills=3, patience=180)
