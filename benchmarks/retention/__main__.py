"""Each phase's return at the life's end, as a share of what the same method reaches on that phase alone."""

import argparse
from itertools import product

import numpy as np

import epic_rl
from benchmarks.retention.lives import LIVES
from benchmarks.tables import fresh_run, record

SETTINGS = {"learner.replay_steps": 2000, "measures.probes": 0, "certificate.tasks": 100, "train.workers": 0}
METHODS = {
    "default": {},
    "no-prior": {"learner.prior_weight": 0},
    "nothing-kept": {"learner.kept_steps": 0},
}


def retained(life, method, seed):
    """The phases are rotations of one another, so the first, at its own end, stands for each one alone."""
    settings = SETTINGS | METHODS[method]
    out = fresh_run(f"retention-{life}-{method}-{seed}")
    result = epic_rl.train(LIVES[life], method="epic-adaptive", seed=seed, settings=settings, out=out)
    phases = result["certificates"]["retention"]["phases"].values()
    scores = np.array([phase["measured"] / phase["range"][1] for phase in phases])
    alone = result["measures"]["returns"][0][0] / next(iter(phases))["range"][1]
    figures = {"worst_share": scores.min() / alone, "mean_share": scores.mean() / alone}
    figures["final_success"] = result["measures"]["final_success"]
    record("retention", {"life": life, "method": method, "seed": seed}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lives", nargs="+", choices=LIVES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for case in product(arguments.lives, arguments.methods, arguments.seeds):
        retained(*case)
