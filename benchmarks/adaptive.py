"""`epic-adaptive` against its controls, at equal steps."""

import argparse
import json

import epic_rl
from benchmarks.tables import record, trained

STEPS = dict.fromkeys(("halfcheetah-gravity", "hopper-gravity", "walker-gravity"), 1_000_000)
STEPS |= dict.fromkeys(("hopper-bodyparts", "walker-bodyparts", "lunarlander-uniform"), 1_000_000)
STEPS |= dict.fromkeys(("ant-forward-backward", "ant-direction", "humanoid-direction"), 2_000_000)
CASES = ("adaptive", "no-inference", "told", "multitask", "multitask-gru")


def settings_for(family, case):
    # The steps end the life, and the tasks never do.
    settings = {"train.steps": STEPS[family], "train.tasks": 100_000, "measures.probes": 0}
    settings |= {"train.method": "multitask" if case.startswith("multitask") else "epic-adaptive"}
    if case in ("no-inference", "told"):
        settings |= {"policy.infer": "false"}
    if case == "told":
        listed = next(each for each in epic_rl.families()["families"] if each["name"] == family)
        settings |= {"policy.task_inputs": json.dumps(list(listed["parameters"]))}
    return settings | ({"policy.history": "gru"} if case == "multitask-gru" else {})


def run(family, name, seed, settings):
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    result, cost = trained(name, [family, "--seed", str(seed), *flags])
    figures = {name: result[name] for name in ("tasks", "env_steps", "heldout_return")}
    return figures | {"certificate": result["certificates"]["heldout"]["lower"]} | cost


def report(family, case, seed):
    figures = run(family, f"{family}-{case}-{seed}", seed, settings_for(family, case))
    record("adaptive", {"family": family, "case": case, "seed": seed}, figures)


def tune(family, case, changes):
    name = "-".join([family, case, "50", *changes.values()])
    figures = run(family, name, 50, settings_for(family, case) | {"certificate.tasks": 50} | changes)
    key = {"family": family, "case": case, "seed": 50, "changes": json.dumps(changes).replace('"', "")}
    record("adaptive_tuning", key, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=STEPS)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", nargs="*", metavar="KEY=VALUE", help="try these settings, on seed 50")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if arguments.tune is not None:
            tune(arguments.family, case, dict(pair.split("=") for pair in arguments.tune))
        else:
            for seed in arguments.seeds:
                report(arguments.family, case, seed)
