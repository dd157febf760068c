"""The methods on the same twenty tasks, with the same steps for each task."""

import argparse
import json
from statistics import mean

from benchmarks.tables import record, task_column, trained
from epic_rl.methods import METHODS
from epic_rl.methods.base import method_named

TASKS = 20
TASK_STEPS = {"cartpole-uniform": 5000, "halfcheetah-gravity": 100_000}
SAC_STEPS = {"cartpole-uniform": 2000, "halfcheetah-gravity": 10_000}
CASES = {name: (name, {}) for name in METHODS} | {"ewc-no-penalty": ("ewc", {"learner.penalty": 0})}

# The sequential methods run at their defaults. The others' defaults suit many short tasks.
TUNED = {
    ("cartpole-uniform", "epic"): {"train.draws": 4, "learner.learning_rate": 0.001},
    ("cartpole-uniform", "multitask"): {"train.draws": 4, "learner.learning_rate": 0.001},
    ("cartpole-uniform", "epicg"): {"train.draws": 10, "learner.learning_rate": 0.03},
    ("cartpole-uniform", "epicg-sac"): {"train.draws": 4, "learner.learning_rate": 0.01},
    ("halfcheetah-gravity", "multitask"): {"train.draws": 4},
    ("halfcheetah-gravity", "epicg"): {"train.draws": 4, "learner.learning_rate": 0.003},
    ("halfcheetah-gravity", "epicg-sac"): {"train.draws": 4, "learner.learning_rate": 0.003},
}


def settings_for(family, case):
    method, own = CASES[case]
    settings = {"train.method": method, "train.tasks": TASKS}
    if method_named(method).adapts:
        budget = {
            "adapt.steps": SAC_STEPS[family],
            "train.task_steps": TASK_STEPS[family] - SAC_STEPS[family],
        }
        settings |= budget | {"certificate.tasks": 20 if family == "cartpole-uniform" else 10}
    elif not method_named(method).sequential:
        settings |= {"train.task_steps": TASK_STEPS[family], "certificate.snapshots": []}
    return settings | TUNED.get((family, method), {}) | own


def run(family, name, seed, settings):
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    result, cost = trained(name, [family, "--seed", str(seed), *flags])
    before, after = (task_column(result["run"], column) for column in ("return", "return_after"))
    later = slice(len(after) // 2, None)
    figures = {"env_steps": result["env_steps"], "heldout_return": result["heldout_return"]}
    return result, figures | {"later_before": mean(before[later]), "later_after": mean(after[later])} | cost


def report(family, case, seed):
    result, figures = run(family, f"{family}-{case}-{seed}", seed, settings_for(family, case))
    figures |= {name: result["measures"][name] for name in ("jump_start", "forward_transfer", "forgetting")}
    figures |= {"certificate_c": result["certificates"]["heldout"]["lower"]}
    record("comparison", {"family": family, "method": case, "seed": seed}, figures)


def tune(family, case, seed, changes):
    quick = {"measures.probes": 0, "certificate.tasks": 1 if method_named(CASES[case][0]).specialises else 20}
    name = f"{family}-{case}-{'-'.join(changes.values())}"
    result, figures = run(family, name, seed, settings_for(family, case) | quick | changes)
    figures["forgetting"] = result["measures"] and result["measures"]["forgetting"]
    key = {"family": family, "method": case, "seed": seed, "changes": json.dumps(changes).replace('"', "")}
    record("tuning", key, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=TASK_STEPS)
    parser.add_argument("methods", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", nargs="+", metavar="KEY=VALUE", help="try these settings, on seed 50")
    arguments = parser.parse_args()
    for case in arguments.methods:
        if arguments.tune:
            tune(arguments.family, case, 50, dict(pair.split("=") for pair in arguments.tune))
        for seed in [] if arguments.tune else arguments.seeds:
            report(arguments.family, case, seed)
