"""The statistics and the shortcuts behind the verdicts on the paper's claims."""

import numpy as np
import pytest
from helpers import trained_blocks, trainer_of
from pytest import approx  # noqa: PT013
from scipy import stats

from benchmarks.claims import differences, effect, verdict
from benchmarks.lives import is_sampled, live


def test_one_family_gives_students_interval():
    differences = [3.0, -1.0, 4.0, 1.5]
    assert effect([differences]) == approx((1.875, *stats.ttest_1samp(differences, 0).confidence_interval()))


def test_the_interval_covers_a_known_effect_with_few_and_unequal_seeds():
    rng, families = np.random.default_rng(0), [(0, 1, 3), (3, 5, 3), (6, 2, 5)]
    intervals = [effect([rng.normal(*family) for family in families])[1:] for _ in range(1000)]
    assert np.mean([low <= 3 <= high for low, high in intervals]) == approx(0.95, abs=0.025)


def test_a_verdict_needs_an_interval_clear_of_zero():
    assert [verdict(0.1, 9), verdict(-9, -0.1), verdict(-4.2, 1)] == [
        "wins",
        "loses",
        "no effect larger than 5%",
    ]


def test_the_contest_at_equal_cpu_time_pairs_long_model_free_lives_with_short_model_based_ones(monkeypatch):
    returns = {("robots", "epic"): 110, ("robots-short", "vblrl"): 30, ("robots-short", "epic"): 50}
    lives = [
        {"experiment": name, "family": "f", "case": case, "seed": seed, "sampled": value + seed}
        for seed in (-1, 1)
        for (name, case), value in returns.items()
    ]
    tables = {"paper": lives, "paper_untrained": [{"family": "f", "return": 10}]}
    monkeypatch.setattr("benchmarks.claims.read_table", tables.get)
    assert differences("robots-cpu", "sampled", "epic", "vblrl") == {"f": approx([80, 80])}
    assert differences("robots-short", "sampled", "epic", "vblrl") == {"f": approx([50, 50])}


@pytest.mark.slow
def test_adapting_to_a_sample_of_tasks_gives_their_returns_in_a_whole_life():
    plain = {"train.method": "epicg", "train.tasks": 20, "train.memory": 4, "train.draws": 2}
    settings = plain | {"train.method": "epicg-sac", "adapt.steps": 60}
    whole = trainer_of("cartpole-uniform", settings | {"measures.probes": 0})
    after = np.concatenate([block.after for block in trained_blocks(whole)])
    both = live("cartpole-uniform", settings, [0], 1)
    sampled, alone = both["epicg-sac"], live("cartpole-uniform", plain, [0], 1)["epicg"]
    assert both["epicg"] | {"cpu_seconds": 0} == alone | {"cpu_seconds": 0}
    (index,) = (index for index in range(20) if is_sampled(index, 0))
    assert (sampled["life"], sampled["env_steps"]) == (after[index], whole.env_steps)
