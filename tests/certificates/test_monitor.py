"""The monitor's detectors, against reference values, plain loops and fleets whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epic_rl.certificates import monitor
from epic_rl.certificates.lifetime import BETS, LOG_WEIGHTS
from epic_rl.certificates.monitor import MeanClaim, first_alarm, first_fleet_alarm

SCORES = st.lists(st.floats(0, 1), min_size=1, max_size=60).map(np.array)


def test_the_reference_alarms():
    scores = np.resize([0.9, 0.7, 0.8, 1, 0.6], 1000)
    assert [first_alarm(scores, mean, 1000, 0.05) for mean in (0.9, 0.8)] == [38, None]


@given(SCORES, st.floats(0.05, 0.95), st.integers(1, 50))
def test_the_alarm_is_that_of_the_plain_recursion(scores, mean, period):
    sums = np.zeros(len(BETS))
    expected = None
    for count, score in enumerate(scores, 1):
        sums = (sums + 1) * (1 + BETS * (mean - score) / (1 - mean))
        if np.exp(LOG_WEIGHTS) @ sums >= period / 0.0501:
            expected = count
            break
    assert first_alarm(scores, mean, period, 0.0501) == expected


def test_the_bets_on_windows_are_fair():
    """Over every fleet of three machines that always succeed or always fail, the winnings are the stakes."""
    machines = np.array([0, 1, 0, 2, 2, 1, 0, 0, 2, 1, 1, 2])
    expected = 0
    for works in np.ndindex(2, 2, 2):
        chance = np.prod(np.where(works, 0.7, 0.3))
        claim = MeanClaim(np.array(works, float)[machines], 0.7)
        expected += chance * np.exp(monitor._window_wealth(claim, machines, period=5)[-1])
    covered = [12 // length * length for length in (1, 2, 3, 4, 6, 8, 11)]
    assert expected == pytest.approx(sum(rows / (5 + rows) for rows in covered) / 39)


def fleet_log(rng, qualities, schedule):
    size = len(qualities)
    machines = {
        "in turn": np.tile(np.arange(size), 40),
        "one after another": np.arange(size).repeat(40),
        "one is busy": np.r_[
            np.arange(size), rng.integers(0, size, 40 * size) * (rng.random(40 * size) < 0.3)
        ],
    }[schedule]
    return 1.0 * (rng.random(len(machines)) < qualities[machines]), machines


@pytest.mark.parametrize("schedule", ["in turn", "one after another", "one is busy"])
@pytest.mark.parametrize("spread", ["duds", "wide", "none"])
def test_a_fleet_at_exactly_the_certified_mean_alarms_within_delta(schedule, spread):
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(60):
        qualities = {
            "duds": 1.0 * (rng.random(12) < 0.8),
            "wide": rng.beta(4, 1, 12),
            "none": np.full(12, 0.8),
        }
        scores, machines = fleet_log(rng, qualities[spread], schedule)
        alarms += first_fleet_alarm(MeanClaim(scores, 0.8), machines, period=10, delta=0.2) is not None
    assert alarms <= 0.2 * 60


def test_the_means_that_machines_prove_are_true_and_close():
    rng = np.random.default_rng(0)
    machines = np.tile(np.arange(5), 200)
    overstated = 0
    for _ in range(50):
        truth = rng.uniform(0.3, 0.9, 5)[machines]
        proven = monitor._proven_means(1.0 * (rng.random(1000) < truth), machines, delta=0.1)
        overstated += (proven > truth).any()
        assert (proven[-5:] > truth[-5:] - 0.3).all()
    assert overstated <= 0.1 * 50


@pytest.mark.parametrize("good_score", [None, 0.7])
def test_running_it_again_on_a_longer_log_adds_no_chance_of_an_alarm(good_score):
    """Each run sees what one run on the whole log would have seen by then."""
    rng = np.random.default_rng(0)
    machines = np.tile(np.arange(20), 40)
    scores = rng.uniform(0.85, 1, 800) * np.where(np.arange(800) < 500, 1, 0.2)

    def alarm(rows):
        return first_fleet_alarm(MeanClaim(scores[:rows], 0.8, good_score), machines[:rows], 1000, 0.05)

    whole = alarm(800)
    assert whole > 500
    assert [alarm(rows) for rows in (100, 500, whole - 1, whole, whole + 1)] == [None] * 3 + [whole] * 2
