"""The runs behind the paper's figures. Each adds a row to a table, and is skipped if its row is there."""

import argparse
import json
from typing import NamedTuple

from benchmarks.lives import live, without_transfer
from benchmarks.tables import read_table, record

TUNING_SEED = 50
WORLD_POLICIES = ("epicg", "epic", "epic-adaptive", "multitask")
NATURAL_GRADIENT = ("single-task", "ewc", "lpg-ftw")
MODEL_BASED = ("vblrl", "t-hip-mdp", "continual-dreamer")
ROBOTS = tuple(
    f"{robot}-{what}" for robot in ("halfcheetah", "hopper", "walker") for what in ("gravity", "bodyparts")
)
CARTPOLES = ("cartpole-goal-0.1", "cartpole-goal-0.5", "cartpole-mass-0.5", "cartpole-mass-1.0")
FIGURE_2 = (
    "cartpole-uniform",
    "lunarlander-gmm",
    "swimmer-uniform",
    "ant-direction",
    "ant-forward-backward",
    "humanoid-direction",
)
FIGURE_4 = ("cartpole-uniform", "lunarlander-uniform", "swimmer-uniform")
VARIANTS = {f"N={size}": {"train.memory": size} for size in (5, 10, 25, 50, "auto")}
VARIANTS |= {
    "weight=0": {"learner.prior_weight": 0},
    "weight=0.0001": {},
    "weight=1": {"learner.prior_weight": 1},
}
PAPER_TASKS = 1000
_UNSEEN = range(10**6, 10**6 + 20)


class Experiment(NamedTuple):
    families: tuple[str, ...]
    cases: tuple[str, ...]  # methods, or variants of epicg
    tuned_as: str
    steps: int | None = None  # for every method. With none, each meets the paper's number of tasks
    long_tasks: int = 10  # among which a sequential method shares its steps


_MODEL_FREE = (*WORLD_POLICIES, *NATURAL_GRADIENT)
_QUICK = tuple(method for method in _MODEL_FREE if method != "epic-adaptive")
EXPERIMENTS = {
    "source": Experiment(ROBOTS[:1], _QUICK, "source", 10_000_000, 20),
    "robots": Experiment(ROBOTS, _MODEL_FREE, "robots", 1_000_000),
    "robots-short": Experiment(ROBOTS, (*WORLD_POLICIES, *MODEL_BASED), "robots-short", 100_000),
    "cartpole": Experiment((*CARTPOLES, "cartpole-gmm"), _QUICK, "cartpole", 2_000_000),
    "cartpole-short": Experiment(CARTPOLES, (*_MODEL_FREE, *MODEL_BASED), "cartpole-short", 50_000),
    "sac": Experiment(FIGURE_2, ("epicg-sac", *WORLD_POLICIES), "tasks"),
    "regulariser": Experiment(FIGURE_4, tuple(name for name in VARIANTS if "weight" in name), "tasks"),
    "memory": Experiment(FIGURE_4, tuple(name for name in VARIANTS if "N" in name), "tasks"),
}


def environment_of(family):
    return family.partition("-")[0]


def tuning_group(family):
    """Families of one environment share their tuning, unless their rewards differ."""
    return environment_of(family), "goal" in family


def seeds_for(family):
    return range(5 if environment_of(family) in ("cartpole", "lunarlander", "swimmer") else 3)


def method_of(case):
    return "epicg" if case in VARIANTS else case


def budget(experiment, family, method):
    """The settings that tuning leaves alone, the tasks that are scored, and the episodes on each."""
    settings, environment = {"train.method": method}, environment_of(family)
    if experiment.steps is None:
        draws = (
            1 if method == "epic-adaptive" else {"cartpole": 10, "swimmer": 1, "ant": 1}.get(environment, 2)
        )
        return settings | {"train.tasks": PAPER_TASKS, "train.draws": draws}, _UNSEEN, 2
    count = experiment.long_tasks
    if method in WORLD_POLICIES:
        settings |= {"train.tasks": 100_000, "train.steps": experiment.steps}
    else:
        settings |= {"train.tasks": count, "train.task_steps": experiment.steps // count}
    return settings, range(count // 2, count), 1 if method in MODEL_BASED and family in ROBOTS else 4


def tuned(experiment, family, method):
    """The best of the trials on this environment: by the final return, or at equal tasks by the life's."""
    wanted = (experiment.tuned_as, tuning_group(family), method)
    trials = [
        row
        for row in read_table("paper_tuning")
        if (row["budget"], tuning_group(row["family"]), row["method"]) == wanted
    ]
    best = max(trials, key=lambda row: (float(row["score"]), float(row["life"])), default={"changes": ""})
    return _inherited(experiment, family, method) | _parsed(best["changes"].split())


def _inherited(experiment, family, method):
    """epicg-sac has the world policy of epicg, so its own trials vary only SAC."""
    return tuned(experiment, family, "epicg") if method == "epicg-sac" else {}


def _parsed(pairs):
    return {key: json.loads(value) for key, value in (pair.split("=") for pair in pairs)}


def _written(settings):
    return " ".join(f"{key}={json.dumps(value)}" for key, value in sorted(settings.items()))


def _chosen(experiment, family, case):
    return tuned(experiment, family, method_of(case)) | VARIANTS.get(case, {})


def _recorded(experiment, family, method, seed, changes):
    """The figures of this very run, which another experiment or case may have made."""
    for row in read_table("paper"):
        own = (
            EXPERIMENTS[row.pop("experiment")].tuned_as,
            row.pop("family"),
            method_of(row.pop("case")),
            row.pop("seed"),
        )
        if own == (experiment.tuned_as, family, method, str(seed)) and row["changes"] == _written(changes):
            return row
    return None


def run(name, family, case, seed):
    experiment, method = EXPERIMENTS[name], method_of(case)
    changes, (settings, scored, episodes) = (
        _chosen(experiment, family, case),
        budget(experiment, family, method),
    )
    figures = _recorded(experiment, family, method, seed, changes)
    rows = (
        {method: figures}
        if figures
        else live(family, settings | changes | {"train.seed": seed}, scored, episodes)
    )
    for each, figures in rows.items():
        own = case if each == method else each
        key = {"experiment": name, "family": family, "case": own, "seed": seed}
        record("paper", key, figures | {"changes": _written(_chosen(experiment, family, own))})


def run_without_transfer(name, family, method, seed):
    experiment = EXPERIMENTS[name]
    changes = _chosen(experiment, family, method)
    key = {"experiment": name, "family": family, "case": method, "seed": str(seed)}
    same = key | {"changes": _written(changes)}
    if not any(row.items() >= same.items() for row in read_table("paper_no_transfer")):
        settings, scored, _ = budget(experiment, family, method)
        practice = without_transfer(family, settings | changes | {"train.seed": seed}, scored)
        record("paper_no_transfer", key, {"practice": practice, "changes": same["changes"]})


def tune(name, family, method, changes):
    experiment = EXPERIMENTS[name]
    settings, scored, episodes = budget(experiment, family, method)
    if method == "single-task":  # its tasks are independent, so a few tell as much as a life
        settings, scored = settings | {"train.tasks": 3}, range(3)
    elif name == "source":  # eight tasks' steps, of the twenty
        settings, scored = (
            settings | ({"train.steps": 4_000_000} if method in WORLD_POLICIES else {"train.tasks": 8}),
            range(5, 8),
        )
    settings |= _inherited(experiment, family, method) | changes | {"train.seed": TUNING_SEED}
    figures = live(family, settings, scored, episodes)[method]
    key = {"budget": experiment.tuned_as, "family": family, "method": method, "changes": _written(changes)}
    score = max(figures["sampled"], figures["mean_action"]) if experiment.steps else figures["life"]
    kept = {
        column: figures[column] for column in ("sampled", "mean_action", "life", "practice", "cpu_seconds")
    }
    record("paper_tuning", key, {"score": score} | kept)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--families", nargs="+")
    parser.add_argument("--cases", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--no-transfer", action="store_true", help="learn each scored task from scratch")
    parser.add_argument(
        "--tune", nargs="+", metavar="'KEY=VALUE …'", help="trials, on a seed that is not reported"
    )
    arguments = parser.parse_args()
    chosen, job = EXPERIMENTS[arguments.experiment], run_without_transfer if arguments.no_transfer else run
    for family in arguments.families or chosen.families:
        for case in arguments.cases or chosen.cases:
            for trial in arguments.tune or []:
                tune(arguments.experiment, family, case, _parsed(trial.split()))
            for seed in [] if arguments.tune else arguments.seeds or seeds_for(family):
                job(arguments.experiment, family, case, seed)
