"""Distributions, and streams that change."""

import numpy as np
import pytest
from helpers import IN_PROCESS, SEEDS, column, rows, trainer_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import epic_rl
from epic_rl.envs.tasks.distributions import parse_distribution
from epic_rl.seeding import Purpose, Seeds


def draws(written, count=2000):
    distribution, rng = parse_distribution("x", written), np.random.default_rng(0)
    return [distribution.draw(rng, position) for position in range(count)]


@pytest.mark.parametrize(
    ("written", "cdf"),
    [
        ({"uniform": [2, 5]}, stats.uniform(2, 3).cdf),
        ({"normal": [1, 2]}, stats.norm(1, 2).cdf),
        ({"normal": [0, 1], "min": 0.5, "max": 2}, stats.truncnorm(0.5, 2).cdf),
        ({"log_uniform": [0.01, 10]}, stats.loguniform(0.01, 10).cdf),
        (
            {"mixture": [{"normal": [0, 1]}, {"uniform": [3, 4]}], "weights": [3, 1]},
            lambda x: 0.75 * stats.norm.cdf(x) + 0.25 * stats.uniform(3, 1).cdf(x),
        ),
    ],
)
def test_draws_follow_their_law(written, cdf):
    assert stats.kstest(draws(written), cdf).pvalue > 0.01


def test_choices_and_constants():
    chosen = draws({"choice": ["a", "b", "c"], "weights": [1, 0, 3]})
    assert (chosen.count("b"), chosen.count("c") / 2000) == (0, pytest.approx(0.75, abs=0.03))
    assert draws([1, 2], 1) + draws({"constant": {"a": 1}}, 1) == [[1, 2], {"a": 1}]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"drift": [0, 6], "over": 4}, [0, 2, 4, 6, 6, 6]),
        ({"switch": [1, 2, 3], "at": [2, 5]}, [1, 1, 2, 2, 2, 3]),
        ({"cycle": [1, {"uniform": [2, 2]}], "every": 2}, [1, 1, 2, 2, 1, 1]),
        ({"mixture": [{"cycle": [1, 2]}]}, [1, 2, 1, 2, 1, 2]),
    ],
)
def test_streams_that_change_say_so(written, expected):
    assert draws(written, 6) == pytest.approx(expected)
    assert not parse_distribution("x", written).iid


@pytest.mark.parametrize(
    "written",
    [
        {"uniform": [2, 1]},
        {"uniform": [1]},
        {"uniform": [0, float("inf")]},
        {"unifrom": [1, 2]},
        {"normal": [0, -1]},
        {"normal": [0, 1], "min": 50},
        {"normal": [0, 1], "weights": [1]},
        {"log_uniform": [0, 1]},
        {"choice": []},
        {"choice": [1, 2], "weights": [1, -1]},
        {"mixture": [{"uniform": ["a", 2]}]},
        {"uniform": [0, 1], "normal": [0, 1]},
        {"drift": [0, 1]},
        {"switch": [1, 2, 3], "at": [5, 2]},
        {"cycle": [1, 2], "every": 0},
        {},
        float("nan"),
    ],
    ids=str,
)
def test_nonsense_is_refused_by_its_key(written):
    with pytest.raises(epic_rl.InputError, match=r"family\.parameters\.g"):
        parse_distribution("family.parameters.g", written)


NUMBERS = st.floats(-1e6, 1e6)


def spanning(low, high):
    """Valid distributions, nested to some depth, whose values all lie between these ends."""
    values = st.floats(low, high)
    simple = values | st.tuples(values, values).map(lambda ends: {"uniform": sorted(ends)})
    simple |= st.lists(values, min_size=1, max_size=3).map(lambda listed: {"choice": listed})

    def combined(inner):
        pairs = st.lists(inner, min_size=2, max_size=2)
        options = [{"mixture": None}, {"cycle": None, "every": 2}, {"switch": None, "at": [3]}]
        return st.builds(
            lambda parts, form: {key: value or parts for key, value in form.items()},
            pairs,
            st.sampled_from(options),
        )

    return st.recursive(simple, combined, max_leaves=6)


@given(st.data(), NUMBERS, st.floats(1, 100))
def test_a_nested_distribution_stays_within_its_parts_and_repeats_with_its_seed(data, low, width):
    written = data.draw(spanning(low, low + width))
    values = draws(written, 6)
    examples = parse_distribution("x", written).examples
    assert low <= min(examples) <= min(values) <= max(values) <= max(examples) <= low + width
    assert values == draws(written, 6)


WORDS = "uniform normal log_uniform choice mixture drift switch cycle weights at over every min"
KEYS = st.sampled_from(WORDS.split())
VALUES = st.recursive(
    st.floats() | st.integers(-3, 9) | st.booleans() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_a_mixture_with_a_broken_part_is_refused_by_its_key_whatever_else_it_holds(other):
    with pytest.raises(epic_rl.InputError, match=r"^g\.mixture\[[01]\]"):
        parse_distribution("g", {"mixture": [other, {"uniform": [2, 1]}]})


@pytest.mark.slow
def test_every_method_meets_the_same_tasks_and_evaluation_meets_others(toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = { uniform = [0, 1] }")
    epic = epic_rl.train(family, tasks=12, settings=IN_PROCESS)["run"]
    epicg = epic_rl.train(family, tasks=12, method="epicg", memory=7, draws=1, settings=IN_PROCESS)["run"]
    assert column(epic, "pays").tolist() == column(epicg, "pays").tolist()
    assert column(epic, "return") == pytest.approx(column(epic, "pays"))
    assert not {row["pays"] for row in rows(epic, "heldout.csv")} & {row["pays"] for row in rows(epic)}
    stream = trainer_of(family).family.stream
    assert len({stream.task(Seeds(0, purpose), 0).parameters["pays"] for purpose in Purpose}) == len(Purpose)


@pytest.mark.learns
def test_the_gmm_family_has_the_papers_weights():
    stream = trainer_of("cartpole-gmm").family.stream
    masses = np.array([stream.task(SEEDS, index).parameters["cart_mass"] for index in range(3000)])
    assert np.bincount(np.rint(masses).astype(int))[1:] / 3000 == pytest.approx(
        [0.15, 0.18, 0.34, 0.18, 0.15], abs=0.025
    )


@pytest.mark.learns
def test_a_stream_that_is_not_iid_gets_only_the_lifetime_certificate(toy_family):
    family = toy_family("Constant", "[family.parameters]\npays = { drift = [1, 0], over = 60 }")
    result = epic_rl.train(family, tasks=60, settings=IN_PROCESS)
    certificates = result["certificates"]
    assert 0.3 < certificates["lifetime"]["lower"] < 0.5
    again = epic_rl.certify(result["run"], fail_below=0.5, require=0)
    assert (again["passed"], again["certificates"]["failure"]["upper"]) == (False, None)
    for certificate in (certificates["heldout"], certificates["pac_bayes"], again["certificates"]["heldout"]):
        assert certificate["lower"] is None
        assert "not i.i.d.: pays is drifting" in certificate["reason"]
    steady = toy_family("Constant", "[family.parameters]\npays = 0.5")
    assert (
        0.4
        < epic_rl.certify(result["run"], family=steady, tasks=100)["certificates"]["heldout"]["lower"]
        < 0.5
    )
