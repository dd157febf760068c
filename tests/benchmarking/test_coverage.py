"""The coverage experiment, run until Wald's sequential test can tell a miss rate of 15% from δ.

A fixed number of runs with the same errors would be about 290. A bound that never misses needs 21.
"""

from collections import Counter
from itertools import count

import numpy as np
import pytest

from benchmarks.coverage import DELTA, EXPERIMENTS, held_out, missed

TOO_OFTEN, POWER, FALSE_ALARM = 0.15, 0.9, 1e-6


def verdicts(misses, runs):
    """Whether the bound is cleared, and whether it is condemned. Until one holds, run again."""
    odds = misses * np.log(TOO_OFTEN / DELTA) + (runs - misses) * np.log((1 - TOO_OFTEN) / (1 - DELTA))
    return odds <= np.log(1 - POWER), odds >= -np.log(FALSE_ALARM)


def chances(rate):
    """Of each verdict, summed over every path of the binomial count of misses."""
    undecided, ends = np.ones(1), np.zeros(2)
    for runs in range(1, 2000):
        undecided = np.convolve(undecided, [1 - rate, rate])
        for which, reached in enumerate(verdicts(np.arange(runs + 1), runs)):
            ends[which] += undecided[reached].sum()
            undecided[reached] = 0
    return ends


def test_the_test_has_its_power_and_needs_no_luck():
    assert chances(0.15)[1] >= 0.9
    assert chances(0.05)[0] >= 1 - 1e-6
    assert chances(0.6)[1] >= 1 - 1e-6  # every misuse misses more often than this


@pytest.mark.parametrize("experiment", EXPERIMENTS)
@pytest.mark.slow
def test_certificates_hold_and_misuses_fail(experiment):
    misses, decided = Counter(), set()
    smaller = {"tasks": 60} if experiment is held_out else {}
    for runs in count(1):
        for case, pairs in experiment(runs, **smaller):
            misses[case] += missed(pairs)
            cleared, condemned = verdicts(misses[case], runs)
            if case not in decided and (cleared or condemned):
                assert condemned == case.startswith("Misuse"), (case, misses[case], runs)
                decided.add(case)
        if decided == set(misses):
            break
    assert any(case.startswith("Misuse") for case in decided)
