"""A quick run of the endurance benchmark's faults."""

import re

import pytest

from benchmarks.endurance import faults


@pytest.mark.slow
def test_a_run_survives_each_fault_and_says_what_happened(tmp_path):
    killed, full, torn = (found for _, found in faults(tmp_path, kills=2))
    assert [found["same_bits"] for found in (killed, full, torn)] == [True] * 3
    assert re.search("File too large.* The run is saved. Continue it with: epic resume", full["said"])
    assert "the work since then is done again" in torn["said"]
