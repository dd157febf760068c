"""How often each certificate is false, through the product's own loop, on tasks with a known truth.

Each experiment gives (bound, truth) pairs. A run misses if any bound is above its truth.
The misuses are there to show that the experiment can fail.
"""

import argparse
import heapq
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks import coverage_field, coverage_margins, coverage_release
from benchmarks.coverage_field import DELTA
from benchmarks.coverage_tasks import expected_aim
from benchmarks.tables import record
from epic_rl import certify_returns
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.heldout import mean_lower
from epic_rl.certificates.lifetime import LifetimeCertificate
from epic_rl.config.layers import dotted_layer
from epic_rl.config.resolution import resolve_layers
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.evaluation.held_out import certify_heldout
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.training.certification import certify_window, conclude, final_eval_set
from epic_rl.training.stream import StreamLife


def trainer_for(task, parameters, seed, settings):
    family = {
        "factory": f"benchmarks.coverage_tasks:{task}",
        "horizon": 1,
        "return_range": [0, 1],
        "parameters": parameters,
    }
    shared = {"train.seed": seed, "train.draws": 1, "policy.kind": "linear", "policy.normalise": False}
    shared |= {"certificate.snapshots": [], "measures.probes": 0}
    trainer = StreamLife(resolve_layers({"family": family}, dotted_layer(shared | settings))[0])
    return trainer, simulator_for(trainer.family, workers=0)


def trained_blocks(trainer, simulator):
    """Each block's record, with the expected return of each of its tasks at the time."""
    world = trainer.learner.posterior
    for block in trainer.blocks(simulator):
        yield block, [expected_aim(world, task.parameters["target"]) for task in block.tasks]
        world = trainer.learner.posterior


def drifting(seed):
    """The target runs away faster than the policy can follow, so the mean falls."""
    settings = {"train.tasks": 200, "train.memory": 10, "policy.sigma": 0.1, "policy.action_std": 0.2}
    settings |= {"learner.critic_hidden": [], "learner.max_updates": 4, "learner.learning_rate": 0.02}
    trainer, simulator = trainer_for("Aim", {"target": {"drift": [0, 3], "over": 200}}, seed, settings)
    truths, returns, pairs = [], [], []
    for block, expected in trained_blocks(trainer, simulator):
        truths += expected
        returns += block.first.tolist()
        pairs.append((trainer.totals.lifetime_lower, np.mean(truths)))
    yield "Lifetime: drifting tasks", pairs
    yield (
        "Misuse: the lifetime bound's running maximum",
        [(max(bound for bound, _ in pairs), np.mean(truths))],
    )
    yield (
        "Misuse: the held-out formula on drifting tasks",
        [(mean_lower(np.array(returns), DELTA), np.mean(truths))],
    )


def shared_draws(seed):
    settings = {"train.method": "epicg", "train.tasks": 250, "train.memory": 25}
    settings |= {"policy.sigma": 0.8, "policy.action_std": 0.02}
    trainer, simulator = trainer_for("Aim", {"target": {"normal": [0, 0.1]}}, seed, settings)
    truths, pairs, misused, by_task = [], [], [], LifetimeCertificate(trainer.family.return_range, "task")
    for block, expected in trained_blocks(trainer, simulator):
        truths += expected
        by_task = by_task.including(block.returns[0])
        pairs.append((trainer.totals.lifetime_lower, np.mean(truths)))
        misused.append((by_task.lower(DELTA), np.mean(truths)))
    yield "Lifetime: draws shared by a block", pairs
    yield "Misuse: shared draws counted by task", misused


def memorising(seed):
    cards = {"card": {"uniform": [0, 2**50]}, "answer": {"choice": [0, 1]}}
    settings = {"train.tasks": 80, "train.memory": 80, "policy.sigma": 0.1}
    settings |= {"certificate.snapshots": [0], "certificate.rollouts": 2, "learner.critic_hidden": []}
    settings |= {"learner.learning_rate": 0.03, "learner.epochs": 100, "learner.clip": 0.9}
    for name, weight in (
        ("PAC-Bayes: a policy that memorises", 0),
        ("PAC-Bayes: the same, trained against the bound", 1),
    ):
        trainer, simulator = trainer_for(
            "Flashcard", cards, seed, settings | {"learner.bound_weight": weight}
        )
        list(trainer.blocks(simulator))
        world = trainer.learner.posterior
        yield name, [(certify_window(trainer, world, simulator)[0]["lower"], 0.5)]
        if not weight:
            trainer.snapshots = [replace(trainer.snapshots[0], prior=world.weights)]
            yield (
                "Misuse: the PAC-Bayes prior set to the posterior",
                [(certify_window(trainer, world, simulator)[0]["lower"], 0.5)],
            )


def choosing(seed):
    """Checkpoints differ only by luck, so the best on the validation tasks is no better than the rest."""
    cards = {"card": {"uniform": [0, 2**50]}, "answer": {"choice": [0, 1]}}
    settings = {"train.tasks": 80, "train.memory": 4, "train.validation": 100, "train.patience": 3}
    settings |= {"learner.critic_hidden": [], "learner.max_updates": 1}
    settings |= {"requirement.return_at_least": 0.501, "certificate.tasks": 20}
    life, simulator = trainer_for("Flashcard", cards, seed, settings)
    rng = np.random.default_rng(seed)
    for _ in life.blocks(simulator):
        # Learning alone would leave the checkpoints too alike for the choice to matter.
        life.learner.state |= {"mean": rng.standard_normal(life.learner.model.size, np.float32)}
    result, _ = conclude(life, PolicyEvaluator.of(life.policy, simulator, deterministic=True))
    yield "Chosen checkpoint: its mean", [(result["certificates"]["heldout"]["lower"], 0.5)]
    yield "Chosen checkpoint: a false pass", [(float(result["verdict"] == "pass"), 0)]
    best = max(checkpoint["return"] for checkpoint in result["validation"]["checkpoints"])
    yield "Misuse: the best validation return read as a bound", [(best, 0.5)]


def held_out(seed, tasks=200):
    settings = {"learner.critic_hidden": [], "certificate.tasks": tasks}

    def certified(law, **claims):
        trainer, simulator = trainer_for("Lottery", {"law": law}, seed, settings)
        evaluator = PolicyEvaluator(trainer.learner.posterior, simulator)
        return certify_heldout(evaluator, final_eval_set(trainer), Claims(**claims))[0]["certificates"]

    skewed, law = certified("skewed", fail_below=0.6, quantile=0.1, cvar=0.1), stats.beta(8, 2)
    worst_tenth = 0.8 * stats.beta(9, 2).cdf(law.ppf(0.1)) / 0.1
    yield "Held-out: mean of skewed returns", [(skewed["heldout"]["lower"], 0.8)]
    yield "Held-out: chance of failure", [(1 - skewed["failure"]["upper"], law.sf(0.6))]
    yield "Held-out: 10% quantile", [(skewed["quantile"]["lower"], law.ppf(0.1))]
    yield "Held-out: 10% CVaR", [(skewed["cvar"]["lower"], worst_tenth)]
    yield "Held-out: mean of two-valued returns", [(certified("two-valued")["heldout"]["lower"], 0.8)]
    lower = certified("rare-disaster")["heldout"]["lower"]
    yield "Held-out: clipped mean with rare disasters", [(lower, 0.999 * 0.8)]
    yield "Misuse: that read as the unclipped mean", [(lower, 0.999 * 0.8 - 0.5)]


def finishing_order(seed):
    """A hundred workers log 200 episodes as they end. Each step costs, so the best come first."""
    returns, free, ends = np.random.default_rng(seed).beta(8, 2, 200), [0.0] * 100, []
    for value in returns:
        ends.append(free[0] + 1 - value)
        heapq.heapreplace(free, ends[-1])
    log, law = returns[np.argsort(ends)], stats.beta(8, 2)
    certificates = certify_returns(log, (0, 1), delta=DELTA, cvar=0.5, cvar_threshold=0.82)["certificates"]
    worst_half = 0.8 * stats.beta(9, 2).cdf(law.median()) / 0.5
    yield "Order-free: mean of a log in finishing order", [(certificates["heldout"]["lower"], 0.8)]
    yield "Order-free: 50% CVaR of that log", [(certificates["cvar"]["lower"], worst_half)]
    yield "Misuse: the held-out formula on a log in finishing order", [(mean_lower(log, DELTA), 0.8)]


EXPERIMENTS = (
    drifting,
    shared_draws,
    memorising,
    choosing,
    held_out,
    finishing_order,
    *coverage_field.EXPERIMENTS,
    coverage_release.staged_release,
    coverage_margins.delay_margin,
)


def missed(pairs):
    return any(bound > truth for bound, truth in pairs)


def coverage(experiment, runs):
    """For each case: its miss rate, the chance of so many misses at a rate of δ, and its mean final gap."""
    misses, gaps = defaultdict(int), defaultdict(list)
    for seed in range(runs):
        for case, pairs in experiment(seed):
            misses[case] += missed(pairs)
            gaps[case].append(pairs[-1][1] - pairs[-1][0])
    return {
        case: {
            "runs": runs,
            "miss_rate": count / runs,
            "p_value": float(stats.binom.sf(count - 1, runs, DELTA)),
            "gap": float(np.mean(gaps[case])),
        }
        for case, count in misses.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    by_name = {experiment.__name__: experiment for experiment in EXPERIMENTS}
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    arguments = parser.parse_args()
    for name in arguments.only:
        for case, figures in coverage(by_name[name], arguments.runs).items():
            record("coverage", {"case": case}, figures)
