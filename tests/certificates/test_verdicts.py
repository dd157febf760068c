"""Verdicts and comparisons, against reference values and plain recursions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import epic_rl
from epic_rl.certificates import heldout
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.scores import ReturnRange
from epic_rl.certificates.verdict import SequentialTest, certify

NEW, OLD, UNIT = [0.9, 0.7, 0.8, 1, 0.6], [0.8, 0.7, 0.6, 0.9, 0.7], ReturnRange(0, 1)
SCORES = st.lists(st.sampled_from([0, 0.25, 0.7, 0.9, 1, 1]), min_size=1, max_size=150).map(np.array)


def repeated(pattern, count):
    return np.resize(np.array(pattern, float), count)


def evidence(returns, old=None):
    return Evidence(returns, UNIT, "", old_returns=old)


def stop(returns, old=None, batch=7, **asked):
    """When the sequential test stops, and the verdict on the episodes up to then."""
    claims = Claims(until_decided=True, compares=old is not None, **asked)
    test, end = SequentialTest(claims), None
    for first in range(0, len(returns), batch):
        rows = slice(first, first + batch)
        if found := test.decided_after(evidence(returns[rows], None if old is None else old[rows])):
            end = first + found
            break
    return end, certify(evidence(returns[:end], None if old is None else old[:end]), claims)["verdict"]


def test_the_reference_bounds():
    assert heldout.order_free_mean_lower(repeated(NEW, 40), 0.05) == pytest.approx(0.71835726, abs=1e-8)
    assert heldout.order_free_mean_lower(np.ones(100), 0.05) == pytest.approx(0.96356104, abs=1e-8)
    assert heldout.mean_lower(repeated(NEW, 10), 0.05) == pytest.approx(0.57462859, abs=1e-8)
    assert heldout.good_share_lower(np.arange(30) < 28, 0.05) == pytest.approx(0.78297106, abs=1e-8)
    assert [heldout.anytime_quantile_rank(count, 0.1, 0.05) for count in (100, 200)] == [3, 9]
    claims = Claims(until_decided=True, cvar=0.5, cvar_threshold=0.8, quantile=0.1)
    found = certify(evidence(repeated(NEW, 40)), claims)["certificates"]
    assert found["cvar"]["lower"] == pytest.approx(0.54117501, abs=1e-8)
    assert found["heldout"]["lower"] == pytest.approx(0.71835726, abs=1e-8)
    assert certify(evidence(np.arange(100) / 100), claims)["certificates"]["quantile"]["lower"] == 0.02


def test_the_reference_stopping_times():
    safety = {"fail_below": 0.5, "require_failure": 0.01}
    assert stop(np.ones(999), **safety) == (370, "pass")
    assert stop(repeated([1] * 9 + [0], 999), **safety) == (40, "fail")
    assert stop(repeated(NEW, 999), repeated(OLD, 999)) == (68, "pass")
    fixed = [epic_rl.certify_returns([1] * count, (0, 1), **safety)["verdict"] for count in (298, 299)]
    assert fixed == ["undecided", "pass"]


def test_the_reference_comparison_in_any_unit():
    result = epic_rl.certify_returns(10 * repeated(NEW, 40) + 5, (5, 15), against=10 * repeated(OLD, 40) + 5)
    gain = result["certificates"]["improvement"]
    assert (gain["lower"], gain["measured"]) == pytest.approx((-0.3806836, 0.6), abs=1e-7)
    assert (result["verdict"], result["passed"]) == ("undecided", False)
    for margin, verdict in ((0.037, "undecided"), (0.039, "pass")):
        options = {"against": repeated(OLD, 40), "margin": margin}
        assert epic_rl.certify_returns(repeated(NEW, 40), (0, 1), **options)["verdict"] == verdict
    assert (
        epic_rl.certify_returns(repeated(OLD, 200), (0, 1), against=repeated(NEW, 200))["verdict"] == "fail"
    )


@given(SCORES, st.floats(0.05, 0.95), st.floats(0.05, 0.95), st.integers(1, 60))
def test_it_stops_at_the_first_verdict_whatever_the_batch(scores, mean, rate, batch):
    asked = {"require": mean, "fail_below": 0.5, "require_failure": rate}
    end, verdict = stop(scores, batch=batch, **asked)
    assert (end, verdict) == stop(scores, batch=1, **asked)
    assert (end is None) == (verdict == "undecided")
    if end and end > 1:
        assert stop(scores[: end - 1], **asked) == (None, "undecided")


def test_failing_splits_delta_among_the_parts_and_passing_does_not():
    safety, failing = {"fail_below": 0.5, "require_failure": 0.1}, repeated([1, 1, 1, 0], 999)
    assert (
        stop(failing, require=0.1, **safety)
        == stop(failing, delta=0.025, **safety)
        != stop(failing, **safety)
    )
    assert stop(np.ones(999), require=0.1, **safety) == stop(np.ones(999), **safety)


@pytest.mark.parametrize(
    ("returns", "old", "asked"),
    [
        ([-9] + [1] * 99, None, {"require": 0.5}),
        ([99] + [0] * 99, None, {"require": 0.5}),
        ([1] * 100, [99] + [0] * 99, {}),
        ([-99] + [1] * 99, [0] * 100, {}),
        ([99] + [0] * 99, [1] * 100, {}),
        ([0] * 100, [-99] + [1] * 99, {}),
    ],
)
def test_clipping_that_could_hide_the_truth_leaves_it_undecided(returns, old, asked):
    assert stop(np.array(returns, float), old and np.array(old, float), **asked) == (None, "undecided")


def test_beating_a_controller_that_always_broke_is_no_pass():
    result = epic_rl.certify_returns([1] * 99, (0, 1), against=["broken"] * 99)
    assert result["verdict"] == "undecided"
    assert "nothing to compare" in result["certificates"]["improvement"]["reason"]


def test_an_undecided_result_does_not_advise_a_retry():
    assert "chance of a false pass" in epic_rl.certify_returns(NEW, (0, 1), require=0.7)["unmet"][-1]
    assert "verdict" not in epic_rl.certify_returns(NEW, (0, 1))
