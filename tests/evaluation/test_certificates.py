"""Certificates from runs: what they cover, and when they are withheld."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import IN_PROCESS, column, trainer_of
from scipy import optimize, special

import epic_rl
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.training.certification import certify_window

UNIFORM = "[family.parameters]\npays = { uniform = [0, 1] }"


def kl_inverse(p, budget):
    return optimize.brentq(lambda q: special.rel_entr([p, 1 - p], [q, 1 - q]).sum() - budget, 1e-12, p)


def train(family, settings=None, **options):
    return epic_rl.train(family, **{"tasks": 50} | options, settings=IN_PROCESS | (settings or {}))


@pytest.mark.learns
@pytest.mark.slow
def test_the_default_cartpole_run_is_certified_three_ways(cartpole_run):
    certificates, life_mean = cartpole_run["certificates"], column(cartpole_run["run"], "return").mean()
    measured = cartpole_run["heldout_return"]
    assert 0.95 * measured <= certificates["heldout"]["lower"] <= measured
    assert 0.85 * measured <= certificates["pac_bayes"]["lower"] <= 200 * certificates["pac_bayes"]["mean"]
    assert life_mean - 8 <= certificates["lifetime"]["lower"] <= life_mean
    for certificate in certificates.values():
        assert (certificate["delta"], certificate["range"]) == (0.05, [0, 200])
        for words in ("fresh draw", "sampled actions", "200 steps", "clipped to [0, 200]: 0 were"):
            assert words in certificate["statement"]


def test_anyone_can_recompute_b(toy_family):
    result = train(
        toy_family("Constant", UNIFORM),
        {"certificate.snapshots": [0.2, 0.6], "certificate.rollouts": 3},
        tasks=100,
    )
    b = result["certificates"]["pac_bayes"]
    assert (b["n"], b["m"], b["weight"]) == (100 - b["snapshot"], 3 * b["n"], 0.5)
    assert b["mean"] == pytest.approx(column(result["run"], "pays")[b["snapshot"] :].mean())
    on_window = kl_inverse(b["mean"], np.log(1 / (b["weight"] * 0.01)) / b["m"])
    budget = (b["kl"] + np.log(2 * np.sqrt(b["n"]) / (b["weight"] * 0.04))) / b["n"]
    assert b["lower"] == pytest.approx(kl_inverse(on_window, budget))


@pytest.mark.parametrize(("method", "units"), [("epic", 23), ("epicg", 5), ("epicg-sac", 5)])
@pytest.mark.slow
def test_the_unit_of_a_follows_the_draws(toy_family, method, units):
    settings = {"adapt.steps": 2} if method == "epicg-sac" else {}
    assert (
        train(toy_family("Toy"), settings, tasks=23, method=method)["certificates"]["lifetime"]["units"]
        == units
    )


@pytest.mark.learns
@pytest.mark.slow
def test_a_scores_only_the_first_visit_to_a_task(toy_family):
    result = train(toy_family("Toy"), {"train.task_steps": 200, "learner.learning_rate": 0.01}, tasks=1)
    assert column(result["run"], "return_after")[0] > column(result["run"], "return")[0]
    assert result["certificates"]["lifetime"]["units"] == 1


@pytest.mark.learns
def test_with_no_range_only_the_tails_are_certified(toy_family):
    result = train(toy_family("Constant", UNIFORM, return_range=None))
    assert all("return_range" in certificate["reason"] for certificate in result["certificates"].values())
    tails = epic_rl.certify(result["run"], tasks=300, fail_below=0.2, quantile=0.5)["certificates"]
    assert 0.2 < tails["failure"]["upper"] < 0.3
    assert 0.4 < tails["quantile"]["lower"] < 0.5


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"train.steps": 190}, "step budget"),
        ({"certificate.snapshots": []}, "No snapshot"),
        ({"certificate.snapshots": [0.95]}, "too short"),
    ],
)
def test_b_is_withheld_with_its_reason(toy_family, settings, reason):
    certificates = train(toy_family("Toy"), settings)["certificates"]
    assert certificates["pac_bayes"]["lower"] is None
    assert reason in certificates["pac_bayes"]["reason"]
    assert certificates["heldout"]["lower"] is not None


def test_b_is_withheld_once_a_life_is_extended(toy_family):
    result = train(toy_family("Toy"))
    assert result["certificates"]["pac_bayes"]["lower"] is not None
    assert "extended" in epic_rl.resume(result["run"], tasks=60)["certificates"]["pac_bayes"]["reason"]


@pytest.mark.slow
def test_b_is_withheld_if_any_ancestor_met_the_same_tasks(toy_family):
    family = toy_family("Constant", UNIFORM)
    child = train(family, seed=1, init=train(family, seed=0)["run"])
    assert child["certificates"]["pac_bayes"]["lower"] is not None
    assert "same tasks" in train(family, seed=0, init=child["run"])["certificates"]["pac_bayes"]["reason"]


@pytest.mark.slow
def test_the_normaliser_freezes_at_the_snapshot_and_b_checks_that_it_did(toy_family):
    trainer = trainer_of(toy_family("Echo", "[family.parameters]\nobservations = 'box'"), {"train.tasks": 50})
    simulator = simulator_for(trainer.family, 0)
    counts = [trainer.learner.posterior.moments.count for _ in trainer.blocks(simulator)]
    assert counts == [20 * min(block, 8) for block in range(1, 11)]
    world = trainer.learner.posterior
    moved = replace(world, moments=world.moments.including(np.ones((1, 2))))
    assert "normaliser" in certify_window(trainer, moved, simulator)[0]["reason"]


@pytest.mark.learns
@pytest.mark.slow
def test_the_statement_names_the_controller_and_the_family(epic, cartpole_run):
    def certified(*flags):
        return epic("certify", cartpole_run["run"], "--tasks", 50, "--json", *flags).json["certificates"][
            "heldout"
        ]

    assert (
        "mean weights, with deterministic actions"
        in certified("--draw", "mean", "--deterministic")["statement"]
    )
    assert "draw 3 of the weights, with sampled" in certified("--draw", 3)["statement"]
    assert (
        "cartpole-goal-0.5 with the distance reward"
        in certified("--family", "cartpole-goal-0.5")["statement"]
    )
    assert certified("--delta", 0.001)["lower"] < certified()["lower"]
    assert "trained on cartpole" in epic("certify", cartpole_run["run"], "--family", "hopper-gravity").stderr


@pytest.mark.learns
@pytest.mark.slow
def test_draw_s_is_the_policy_that_sample_gives():
    run = epic_rl.train("cartpole-goal-0.5", tasks=1, settings=IN_PROCESS | {"policy.sigma": 1.0})["run"]
    policy = epic_rl.load(run).sample(seed=4)
    by_hand = epic_rl.evaluate(
        lambda seen: policy.act(seen, deterministic=True), family="cartpole-goal-0.5", tasks=10
    )
    stored = [epic_rl.evaluate(run, draw=draw, deterministic=True)["mean_return"] for draw in (4, 5)]
    assert stored[0] == pytest.approx(by_hand["mean_return"], rel=1e-4) != stored[1]


def test_require_gates_by_exit_status_and_says_what_would_do(epic, toy_family):
    run = train(toy_family("Constant"), tasks=1)["run"]
    assert epic("certify", run, "--tasks", 100, "--require", 0.75).returncode == 0
    done = epic("certify", run, "--tasks", 20, "--require", 0.975, "--json")
    assert (done.returncode, done.json["passed"]) == (1, False)
    assert "Divide --delta" in done.stderr
    assert epic("certify", run, "--until-decided", "--require", 0.975).returncode == 0
    assert "spends δ each time" in done.json["caution"]


def test_a_wanted_failure_rate_says_how_many_tasks_it_needs():
    few, enough = (
        epic_rl.certify_returns([1] * n, (0, 1), fail_below=0.5, require_failure=0.01) for n in (298, 299)
    )
    assert (few["passed"], enough["passed"]) == (False, True)
    assert few["certificates"]["failure"]["tasks_needed"] == 299


@pytest.mark.parametrize(
    ("parameter", "claim"),
    [
        ("pays = { choice = [0, 1, 1, 1] }", {"fail_below": 3}),
        ("lasts = { choice = [2, 9, 9, 9] }", {"fail_on_termination": True}),
        ("cost = { choice = [1, 0.1, 0.1, 0.1] }", {"fail_cost_above": 2}),
    ],
)
@pytest.mark.learns
def test_each_kind_of_failure_is_counted(toy_family, parameter, claim):
    family = toy_family("Constant", f"[family.parameters]\n{parameter}", 3, "[0, 3]")
    failure = epic_rl.certify(lambda observation: 0, family=family, tasks=600, **claim)["certificates"][
        "failure"
    ]
    assert failure["failures"] / 600 == pytest.approx(0.25, abs=0.05)
    assert failure["failures"] / 600 < failure["upper"] < 0.35


def test_a_cost_that_is_never_reported_certifies_nothing(toy_family):
    failure = epic_rl.certify(lambda observation: 0, family=toy_family("Constant"), fail_cost_above=0)[
        "certificates"
    ]["failure"]
    assert failure["upper"] is None


@pytest.mark.learns
def test_the_tails_of_a_known_law(toy_family):
    family = toy_family("Constant", UNIFORM)
    tails = epic_rl.certify(
        lambda observation: 0, family=family, tasks=1500, cvar=0.4, quantile=0.4, delta=0.001
    )["certificates"]
    assert 0.13 < tails["cvar"]["lower"] < 0.2
    assert 0.32 < tails["quantile"]["lower"] < 0.4
    few = epic_rl.certify(lambda observation: 0, family=family, tasks=28, quantile=0.1)["certificates"][
        "quantile"
    ]
    assert (few["lower"], few["tasks_needed"]) == (None, 29)


@pytest.mark.learns
def test_any_callable_is_certified_on_a_built_in_family():
    result = epic_rl.certify(
        lambda seen: int(seen[2] + 0.5 * seen[3] > 0), family="cartpole-mass-1.0", tasks=40
    )
    assert 170 < result["certificates"]["heldout"]["lower"] < result["mean_return"] == 200


def test_theory_is_labelled_as_no_guarantee(epic):
    done = epic("theory", "--tasks", 1000, "--memory", 25, "--horizon", 200, "--kl", 10)
    assert "not guarantees" in done.stdout
    assert "173.205892" in done.stdout
    assert "needs --radius, --s-min" in done.stdout
    assert epic("theory", "--kl", -1, "--tasks", 5).returncode == 2
