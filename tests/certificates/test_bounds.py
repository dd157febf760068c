"""The maths, against reference values that were derived apart from this code, and its properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import integrate, stats

import epic_rl
from epic_rl.certificates import heldout, pac_bayes
from epic_rl.certificates.kl import binary_kl, gaussian_kl, kl_lower
from epic_rl.certificates.lifetime import LifetimeBound
from epic_rl.certificates.wording import at_least, at_most, confidence

S = np.array([0.9, 0.7, 0.8, 1, 0.6] * 8)
PAPER = {"tasks": 1000, "memory": 25, "horizon": 200}
EQ5 = PAPER | {"radius": 0.01, "s_min": 0.01, "kappa": 0.25}

unit = st.floats(0, 1)
deltas = st.floats(1e-9, 0.5)
shares = st.floats(0.01, 0.99)
score_lists = st.lists(unit, min_size=1, max_size=60).map(np.array)


def exact(value):
    return approx(value, abs=1e-8)


def lifetime_lower(scores, delta=0.05):
    bound = LifetimeBound()
    for score in scores:
        bound = bound.including(score)
    return bound.lower(delta)


@pytest.mark.parametrize(
    ("inputs", "formula", "term", "expected"),
    [
        ({"kl": 5, "samples": 1000}, "eq2", "gap", 0.07791905),
        ({"kl": 0, "samples": 25}, "eq2", "gap", 0.32552473),
        (EQ5, "eq5", "drift_term", 361.234882),
        (EQ5, "eq5", "confidence_term", 149.978842),
        (EQ5, "eq5", "gap", 511.213724),
        (EQ5, "eq5", "delta", 0.00722458),
        (PAPER | {"kl": 10}, "eq40_repaired", "gap", 173.205892),
        (PAPER | {"kl": 0}, "eq40_repaired", "gap", 85.893882),
        (PAPER | {"kl": 10}, "eq40_printed", "gap", 177.122228),
        (PAPER | {"kl": 10}, "eq25", "gap", 186.546132),
        (EQ5 | {"epsilon": 20}, "theorem_3_4", "drift_term", 1329230.769),
        (EQ5 | {"epsilon": 20}, "theorem_3_4", "confidence_term", 1367980.757),
        (EQ5 | {"epsilon": 20}, "theorem_3_4", "tasks", 1367980.757),
    ],
)
def test_the_papers_formulas(inputs, formula, term, expected):
    assert epic_rl.theory(**inputs)["formulas"][formula][term] == approx(expected, rel=1e-8, abs=1e-8)


def test_eq40_as_printed_is_undefined_with_no_kl():
    assert epic_rl.theory(**PAPER, kl=0)["formulas"]["eq40_printed"]["gap"] is None


def test_eq5_takes_the_exponent_that_gives_delta():
    assert epic_rl.theory(**PAPER, radius=0, s_min=1, delta=0.1)["formulas"]["eq5"]["delta"] == exact(0.1)


def test_kl_inverses():
    assert [kl_lower(p, 0.05) for p in (0.8, 1, 0)] == exact([0.65646430, 0.95122942, 0])
    assert [1 - kl_lower(1 - p, 0.05) for p in (0.8, 0)] == exact([0.90481173, 0.04877058])


def test_gaussian_kl():
    assert gaussian_kl(*np.array([[0.5, -1], [0.5, 2], [0, 0], [1, 1.5]])) == exact(0.76657622)


def test_certificate_a():
    expected = [0, 0.03013900, 0.40959422, 0.59947643, 0.69444576]
    assert [lifetime_lower(S[:t]) for t in (1, 5, 10, 20, 40)] == exact(expected)
    assert lifetime_lower(np.ones(100)) == exact(0.96194008)


@pytest.mark.parametrize(
    ("mean", "m", "n", "kl", "weight", "p", "lower"),
    [(0.9, 2000, 500, 5, 0.25, 0.87519181, 0.78593128), (1, 1000, 1000, 0, 1, 0.99540542, 0.98181144)],
)
def test_certificate_b(mean, m, n, kl, weight, p, lower):
    assert pac_bayes.window_lower(mean, m, weight, 0.05) == exact(p)
    assert pac_bayes.lower(mean, m, n, kl, weight, 0.05) == exact(lower)


def test_inverse_temperature_is_the_slope_of_the_bound():
    beta = pac_bayes.inverse_temperature(0.9, 0.02)
    assert beta == exact(0.61431371)
    by_score, by_budget = kl_lower(0.9 + 1e-6, 0.02), kl_lower(0.9, 0.02 + 1e-6)
    assert (by_score - kl_lower(0.9, 0.02)) / (kl_lower(0.9, 0.02) - by_budget) == approx(beta, rel=1e-3)


def test_certificate_c():
    assert [heldout.mean_lower(s, 0.05) for s in (S, np.ones(100))] == exact([0.73045285, 0.96856251])
    assert [heldout.failure_upper(k, 100, 0.05) for k in (3, 0, 100)] == exact([0.07571079, 0.02951305, 1])
    assert [heldout.quantile_rank(n, 0.1, 0.05) for n in (28, 29, 100, 200)] == [None, 1, 5, 13]
    assert heldout.cvar_lower(S, 0.5, 0.05, threshold=0.8) == exact(0.56246239)
    assert heldout.dkw_cvar_lower(S, 0.5, 0.05) == exact(0.38908407)


def test_bound_m():
    bounds = [heldout.order_free_mean_lower(s, 0.05) for s in (S, np.sort(S), np.ones(100), np.zeros(9))]
    assert bounds == exact([0.71835726, 0.71835726, 0.96356104, 0])
    assert heldout.cvar_lower(S, 0.5, 0.05, threshold=0.8, order_free=True) == exact(0.54117501)


@given(st.lists(unit | st.just("broken"), min_size=1, max_size=60), st.data(), st.sampled_from([None, 0.7]))
@pytest.mark.slow
def test_the_order_of_recorded_returns_never_matters(returns, data, threshold):
    claims = {"cvar": 0.9, "cvar_threshold": threshold, "quantile": 0.5, "fail_below": 0.3}
    first, second = (
        epic_rl.certify_returns(values, (0, 1), **claims)["certificates"]
        for values in (returns, data.draw(st.permutations(returns)))
    )
    assert first == second


@given(st.floats(-3, 3), st.floats(0.2, 3), st.floats(-3, 3), st.floats(0.2, 3))
def test_gaussian_kl_is_the_integral(mean, std, prior_mean, prior_std):
    q, p = stats.norm(mean, std), stats.norm(prior_mean, prior_std)
    x = np.linspace(mean - 10 * std, mean + 10 * std, 2001)
    expected = integrate.trapezoid(q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), x)
    assert gaussian_kl(*np.array([[mean], [std], [prior_mean], [prior_std]])) == approx(expected, abs=1e-6)


@given(unit, unit, st.floats(0, 50), st.floats(0, 50))
def test_kl_lower_is_monotone_and_on_the_safe_side(p, other, budget, extra):
    lower = kl_lower(p, budget)
    assert 0 <= lower <= p
    assert lower == 0 or binary_kl(p, lower) >= budget
    assert kl_lower(p, budget + extra) <= lower
    assert kl_lower(min(p, other), budget) <= lower + 1e-7


@given(score_lists, deltas, shares)
def test_bounds_lie_in_range_and_below_the_best_score(scores, delta, share):
    for bound in (
        heldout.mean_lower(scores, delta),
        heldout.order_free_mean_lower(scores, delta),
        heldout.cvar_lower(scores, share, delta, 0.7),
        heldout.dkw_cvar_lower(scores, share, delta),
    ):
        assert 0 <= bound <= scores.max() + 1e-12
    assert 0 <= lifetime_lower(scores, delta) <= scores.mean() + 1e-12


@given(score_lists, deltas)
def test_more_confidence_never_raises_a_bound(scores, delta):
    for bound in (
        lifetime_lower,
        heldout.order_free_mean_lower,
        lambda s, d: heldout.dkw_cvar_lower(s, 0.5, d),
    ):
        assert bound(scores, delta / 2) <= bound(scores, delta) + 1e-12


@given(unit, st.integers(8, 5000), st.floats(0, 1e6), st.floats(0.01, 1), deltas)
def test_certificate_b_falls_with_kl_and_rises_with_evidence(mean, n, kl, weight, delta):
    lower = pac_bayes.lower(mean, n, n, kl, weight, delta)
    assert 0 <= pac_bayes.lower(mean, n, n, kl + 1, weight / 2, delta) <= lower <= mean
    assert lower <= pac_bayes.lower(mean, 4 * n, n, kl, weight, delta) + 1e-12


@given(st.integers(1, 2000), unit, deltas)
def test_failure_bound_inverts_the_binomial(n, share, delta):
    k = int(share * (n - 1))
    upper = heldout.failure_upper(k, n, delta)
    assert k / n <= upper <= heldout.failure_upper(k + 1, n, delta) <= 1
    assert stats.binom.cdf(k, n, upper) == approx(delta, rel=1e-3)


@given(st.floats(0.001, 0.5), deltas)
def test_tasks_needed_is_the_least_that_is_enough(wanted, delta):
    n = heldout.tasks_for_failure_rate(wanted, delta)
    assert (1 - wanted) ** n <= delta * (1 + 1e-9) < (1 - wanted) ** (n - 1) * (1 + 2e-9)


@given(st.floats(-1e9, 1e9), unit)
def test_printed_figures_never_claim_more(value, probability):
    assert float(at_least(value)) <= value
    assert float(at_most(probability).rstrip("%")) >= 100 * probability * (1 - 1e-15)


def test_confidence_is_never_rounded_up():
    assert confidence(0.05) == "With 95% confidence"
    assert confidence(1e-30) == "With 99.9999999999% confidence"


def test_a_lucky_start_does_not_lift_the_bound_above_the_measured_mean():
    assert heldout.mean_lower(np.repeat([0.9, 0.1], 100), 0.05) == approx(0.5)
