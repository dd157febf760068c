"""A quick run of the coverage experiment."""

import pytest

from benchmarks.coverage import EXPERIMENTS, coverage


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_certificates_hold_and_misuses_fail(experiment):
    cases = coverage(experiment, runs=30)
    for case, figures in cases.items():
        assert (figures["p_value"] < 0.001) == case.startswith("Misuse"), (case, figures)
    assert any(case.startswith("Misuse") for case in cases)
