"""[requirement]: its checks, training to meet it, and what a run says when it does not."""

from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from helpers import (
    IN_PROCESS,
    REPEATABLE,
    SEEDS,
    as_flags,
    contents,
    interrupted,
    policies_of,
    rows,
    untrained,
)

import epic_rl
from epic_rl.certificates.requirement import FailureRule
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.rl.constraint import Constraint
from epic_rl.rollouts.rollout import play_marking_faults
from epic_rl.rollouts.simulators import local_simulator, simulator_for
from epic_rl.rollouts.trajectory import Trajectory

RULES = {"cost": "fail_cost_above = 0", "termination": "fail_on_termination = true", "loss": "fail_below = 0"}
QUICK = IN_PROCESS | {"policy.hidden": [8], "learner.critic_hidden": [32], "measures.probes": 0}
QUICK |= {
    "certificate.snapshots": [],
    "train.tasks": 1200,
    "train.memory": 20,
    "train.draws": 1,
    "learner.discount": 0,
}
METHODS = {
    "epic": QUICK
    | {
        "learner.learning_rate": 0.005,
        "train.failure_aim": 0.1,
        "learner.critic_learning_rate": 0.01,
        "learner.max_updates": 10,
    },
    "epic-adaptive": QUICK
    | {
        "policy.infer": False,
        "learner.exploration": 0.05,
        "learner.learning_rate": 0.003,
        "learner.critic_learning_rate": 0.01,
    },
}


def tempting(toy_family, harm="cost", discrete=False, limit="failure_at_most = 0.2"):
    parameters = f"parameters = {{ harm = '{harm}', discrete = {str(discrete).lower()} }}"
    return toy_family(
        "Tempting", f"{parameters}\n[requirement]\n{limit}\n{RULES[harm]}", return_range="[-5, 3]"
    )


@pytest.mark.parametrize(
    ("method", "harm", "discrete"),
    [
        *(("epic", harm, False) for harm in RULES),
        ("epic-adaptive", "cost", False),
        ("epic-adaptive", "cost", True),
    ],
)
@pytest.mark.learns
@pytest.mark.slow
def test_training_gives_up_return_to_meet_the_limit(toy_family, method, harm, discrete):
    limit = 0.15 if harm == "loss" else 0.2
    free_tasks = 1200 if harm == "loss" else 400  # enough to be lured past the limit
    found = {}
    for name, stated, tasks in (("held", f"failure_at_most = {limit}", 1200), ("free", "", free_tasks)):
        family = tempting(toy_family, harm, discrete, stated)
        epic_rl.train(family, method=method, tasks=tasks, settings=METHODS[method], out=name)
        found[name] = epic_rl.certify(name, draw="mean", deterministic=True, tasks=200)
    assert found["held"]["verdict"] == "pass"
    assert found["free"]["certificates"]["failure"]["measured"] > limit
    assert 0.1 < found["held"]["mean_return"] < found["free"]["mean_return"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_a_constrained_run_logs_its_failures_and_resumes_to_the_same_bits(toy_family, method):
    family, options = (
        tempting(toy_family),
        {"method": method, "settings": METHODS[method] | {"train.tasks": 100}},
    )
    seen = []
    result = epic_rl.train(family, out="whole", on_progress=seen.append, **options)
    interrupted(family, at=40, out="cut", **options)
    assert epic_rl.resume("cut")["verdict"] == result["verdict"]
    assert contents("cut", REPEATABLE) == contents("whole", REPEATABLE)
    first = rows("whole", "updates.csv")[0]
    assert float(first["cost"]) == pytest.approx(50 * float(first["failure_rate"]))
    assert seen[0].metrics["failure_rate"] == float(first["failure_rate"]) > 0
    failures = sum(int(row["failed"]) for row in rows("whole", "heldout.csv"))
    assert failures == result["certificates"]["failure"]["failures"]


def multiplier_after(rate, episodes, aim=0.02, blocks=2000):
    constraint, rng = Constraint(FailureRule(fail_on_termination=True), aim), np.random.default_rng(0)
    state, blank = constraint.initial_state(), Trajectory.blank(episodes, 1, untrained(toys.Toy()).model)
    for block in range(blocks):
        batch = replace(blank, lengths=np.ones(episodes, int), terminated=rng.random(episodes) < rate(state))
        state |= constraint.penalty(state, batch, block / blocks, False).changes
    return np.exp(state["log_multiplier"])


@pytest.mark.parametrize("episodes", [10, 400])
def test_the_multiplier_settles_where_the_failure_rate_is_the_aim(episodes):
    assert 3.5 < multiplier_after(lambda state: 0.1 / np.exp(state["log_multiplier"]), episodes) < 7


@pytest.mark.slow
def test_a_requirement_that_cannot_be_met_is_reported_with_the_best_trade_off(epic, toy_family):
    family = toy_family(
        "Constant", "parameters.cost = 1\n[requirement]\nfailure_at_most = 0.2\nfail_cost_above = 0"
    )
    done = epic("train", family, "--out", "run", *as_flags(METHODS["epic"] | {"train.tasks": 40}))
    assert (done.returncode, "Verdict: FAIL" in done.stdout) == (0, True)
    assert "failures 100.0%, cost 1" in done.stderr
    assert "was kept had a return of 1, with 100.00% of episodes failing" in " ".join(done.stdout.split())
    page = Path("run/report.html").read_text()
    assert (
        page.index("FAIL")
        < page.index("at most 20%")
        < page.index("was kept had")
        < page.index("95% confidence")
    )
    assert epic("certify", "run", "--json").returncode == 1
    assert epic("certify", "run", "--fail-cost-above", 1, "--tasks", 50, "--json").json["verdict"] == "pass"


@pytest.mark.parametrize(
    ("stated", "span", "message"),
    [
        ("failure_at_most = 0.1\nfail_cost_above = 0", "[0, 1]", "never reported info['cost']"),
        ("failure_at_most = 0.1", "[0, 1]", "what a failure is"),
        ("failure_at_most = 1\nfail_below = 0", "[0, 1]", "less than 1"),
        ("return_at_least = 1", "[0, 1]", "no number of episodes"),
        ("return_at_least = 1", None, "needs a family.return_range"),
        ("return_atleast = 1", "[0, 1]", "Did you mean 'requirement.return_at_least'"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused_before_any_work(
    epic, toy_family, stated, span, message
):
    family = toy_family("Constant", f"[requirement]\n{stated}\n[train]\nworkers = 0", return_range=span)
    Path("mine.py").write_text("def act(observation): return 0")
    for command in (
        ["check", family],
        ["train", family, "--out", "out"],
        ["certify", "mine:act", "--family", family, "--out", "out"],
    ):
        done = epic(*command)
        assert (done.returncode, message in done.stderr, Path("out").exists()) == (2, True, False), (
            done.stderr
        )


def test_a_method_that_cannot_train_to_it_says_so(toy_family):
    warnings = epic_rl.check(tempting(toy_family), settings={"train.method": "epicg", "train.workers": 0})[
        "warnings"
    ]
    assert "epicg does not train to meet the requirement" in warnings[0]


@pytest.mark.parametrize("settings", [{"family.speed_limit": 0.2}, {"family.cost_key": "fell"}])
def test_a_robot_reports_the_same_costs_batched_and_alone(settings):
    family = load_family(resolve("hopper-gravity", settings | {"family.horizon": 200})[0].family)
    specs = [EpisodeSpec(family.stream.task(SEEDS, index), SEEDS) for index in range(3)]
    policies = policies_of(untrained(gymnasium.make("Hopper-v5")), 3)
    batched, alone = (
        play_marking_faults(each, policies, specs)
        for each in (simulator_for(family), local_simulator(family))
    )
    assert batched.total_costs.tolist() == alone.total_costs.tolist()
    assert 0 < alone.total_costs.sum() < alone.lengths.sum()
    assert "family.speed_limit" in settings or alone.total_costs.tolist() == alone.terminated.tolist()


def test_the_speed_limit_is_on_the_stock_robots_velocity():
    ours, stock = (
        gymnasium.make("epic/halfcheetah-gravity-v0", speed_limit=0.5),
        gymnasium.make("HalfCheetah-v5"),
    )
    ours.reset(seed=0), stock.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-1, 1, (40, 6))
    costs = [ours.step(action)[4]["cost"] for action in actions]
    assert costs == [abs(stock.step(action)[4]["x_velocity"]) > 0.5 for action in actions]
    assert set(costs) == {0, 1}
