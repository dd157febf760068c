"""The lives of examples/continual-world, with the study's settings, against their controls."""

import argparse
import sys
import tomllib
from itertools import groupby

import numpy as np

import epic_rl
from benchmarks.tables import ROOT, fresh_run, read_table, record

EXAMPLE = ROOT / "examples" / "continual-world"
METHODS = {
    "default": {},
    "fine-tuning": {"learner.pull": 0},
    "replay-alone": {"learner.kept_steps": 0},
    "fresh": {"policy.hidden": [128, 128]},  # a life of its own for each task, with as wide an actor
}


def live(life, method, seed):
    study = tomllib.loads((EXAMPLE / "study.toml").read_text())
    del study["study"]
    family = tomllib.loads((EXAMPLE / f"{life}.toml").read_text())["family"]
    phases = family["phases"]
    # The fresh learners are run once, as a method, and not within each life.
    settings = METHODS[method] | {"measures.probes": 0, "train.workers": 0}
    for own in [[phase] for phase in phases] if method == "fresh" else [phases]:
        out = fresh_run(f"{life}-{method}-{seed}")
        file = study | {"family": family | {"phases": own}}
        measures = epic_rl.train(file, method="epic-adaptive", seed=seed, settings=settings, out=out)[
            "measures"
        ]
        for number, task in enumerate(measures["phases"]):
            figures = {
                "while_learning": float(np.mean(measures["success_curves"][number])),
                "at_its_end": measures["successes"][number][number],
                "final": measures["successes"][-1][number],
            }
            record(
                "continual_world_tasks", {"life": life, "method": method, "seed": seed, "task": task}, figures
            )


def summarise():
    rows = read_table("continual_world_tasks")
    fresh = {
        (row["life"], row["task"]): float(row["while_learning"]) for row in rows if row["method"] == "fresh"
    }
    for (life, method, seed), own in groupby(rows, lambda row: (row["life"], row["method"], row["seed"])):
        tasks = list(own)
        area, at_its_end, final = (
            np.array([float(row[name]) for row in tasks])
            for name in ("while_learning", "at_its_end", "final")
        )
        figures = {"final_success": final.mean(), "forgetting": np.mean(at_its_end - final)}
        figures |= {"while_learning": area.mean(), "forward_transfer": None}
        if method != "fresh" and all((life, row["task"]) in fresh for row in tasks):
            reference = np.array([fresh[life, row["task"]] for row in tasks])
            figures["forward_transfer"] = np.mean((area - reference) / (1 - reference))
        record("continual_world", {"life": life, "method": method, "seed": seed}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("life", choices=["quick10", "cw10"])
    parser.add_argument("methods", nargs="*", choices=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    sys.path.insert(0, str(EXAMPLE))
    for method in arguments.methods:
        for seed in arguments.seeds:
            live(arguments.life, method, seed)
    summarise()
