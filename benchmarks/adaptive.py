"""`epic-adaptive` against its controls, at equal steps and at about equal CPU time."""

import argparse
import json
from functools import partial

import numpy as np

import epic_rl
from benchmarks.tables import RUNS, fresh_run, record, task_column, trained

STEPS = dict.fromkeys(("halfcheetah-gravity", "hopper-gravity", "walker-gravity"), 1_000_000)
STEPS |= dict.fromkeys(("hopper-bodyparts", "walker-bodyparts", "lunarlander-uniform"), 1_000_000)
STEPS |= dict.fromkeys(("ant-forward-backward", "ant-direction", "humanoid-direction"), 2_000_000)
MULTITASK = ("multitask", "multitask-long", "multitask-gru", "multitask-gru-long")
# The steps that `epic-adaptive` takes in the CPU time of `multitask`'s longest run.
SHORT_STEPS = {"halfcheetah-gravity": 650_000, "hopper-gravity": 800_000, "lunarlander-uniform": 200_000}
SHORT_STEPS |= {"ant-forward-backward": 650_000, "ant-direction": 600_000}
# "reward" is the control of "no-reward". It has the settings of "adaptive", and rows of its own.
CASES = ("adaptive", "adaptive-short", "no-inference", "no-reward", "reward", "told", *MULTITASK)
CURVE_POINTS = 20
GRAVITIES = {"hopper-gravity": (1.4, 0.3, 2.0), "halfcheetah-gravity": (2.5, 0.25)}


def steps_for(family, case):
    """A long case gets steps meant to match `epic-adaptive`'s CPU time. Its row has the real time."""
    if case.endswith("short"):
        return SHORT_STEPS[family]
    multiples = {"halfcheetah-gravity": 9, "hopper-bodyparts": 6, "lunarlander-uniform": 8}
    multiples |= {"walker-gravity": 5, "walker-bodyparts": 5}
    return STEPS[family] * (multiples.get(family, 4) if case.endswith("long") else 1)


def settings_for(family, case):
    # The steps end the life, and the tasks never do.
    settings = {"train.steps": steps_for(family, case), "train.tasks": 100_000, "measures.probes": 0}
    settings |= {"train.method": "multitask" if case.startswith("multitask") else "epic-adaptive"}
    if case in ("no-inference", "told"):
        settings |= {"policy.infer": "false"}
    if case == "no-reward":
        settings |= {"policy.reward_input": "false"}
    if case == "told":
        listed = next(each for each in epic_rl.families()["families"] if each["name"] == family)
        settings |= {"policy.task_inputs": json.dumps(list(listed["parameters"]))}
    if "gru" in case:
        settings |= {"policy.history": "gru"}
        if family.endswith(("gravity", "bodyparts")):  # as many episodes as by default, each on its own task
            settings |= {"train.memory": 10, "train.draws": 1}
    return settings


def run(family, name, seed, settings):
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    result, cost = trained(name, [family, "--seed", str(seed), *flags])
    figures = {name: result[name] for name in ("tasks", "env_steps", "heldout_return")}
    return figures | {"certificate": result["certificates"]["heldout"]["lower"]} | cost


def report(family, case, seed):
    figures = run(family, f"{family}-{case}-{seed}", seed, settings_for(family, case))
    key, folder = {"family": family, "case": case, "seed": seed}, RUNS / f"{family}-{case}-{seed}"
    record("adaptive", key, figures)
    returns, steps = (np.array(task_column(folder, name)) for name in ("return", "env_steps"))
    parts = np.minimum(np.ceil(CURVE_POINTS * steps / steps_for(family, case)), CURVE_POINTS)
    curve = {str(part): float(returns[parts == part].mean()) for part in range(1, CURVE_POINTS + 1)}
    record("adaptive_curves", key, curve)


def tune(family, case, changes):
    name = "-".join([family, case, "50", *changes.values()])
    figures = run(family, name, 50, settings_for(family, case) | {"certificate.tasks": 50} | changes)
    key = {"family": family, "case": case, "seed": 50, "changes": json.dumps(changes).replace('"', "")}
    record("adaptive_tuning", key, figures)


def adaptation(family, seed):
    for gravity in GRAVITIES[family]:
        source, task = RUNS / f"{family}-adaptive-{seed}", {"task": {"gravity_scale": gravity}, "seed": seed}
        options = task | {"steps": 20_000, "settings": {"certificate.tasks": 20}}
        adapted = epic_rl.adapt(source, out=fresh_run(f"{source.name}-{gravity}"), **options)
        scratch = epic_rl.adapt(source, out=fresh_run(f"{source.name}-scratch"), from_scratch=True, **options)
        figures = {"before": adapted["return_before"], "after": adapted["return_after"]}
        figures |= {"worst_episode": min(task_column(adapted["run"], "return", "visits.csv"))}
        key = {"family": family, "gravity_scale": gravity, "seed": seed}
        record("adaptive_adaptation", key, figures | {"scratch": scratch["return_after"]})


def tightness(family, seed):
    for warm in (0, 1):
        result = epic_rl.certify(RUNS / f"{family}-adaptive-{seed}", tasks=500, warm_episodes=warm)
        mean, lower = result["mean_return"], result["certificates"]["heldout"]["lower"]
        key = {"family": family, "warm_episodes": warm, "seed": seed}
        record("adaptive_tightness", key, {"return": mean, "certificate": lower, "share": lower / mean})


AFTER_TRAINING = {"adaptation": adaptation, "tightness": tightness}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=STEPS)
    parser.add_argument("cases", nargs="+", choices=[*CASES, *AFTER_TRAINING])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", nargs="*", metavar="KEY=VALUE", help="try these settings, on seed 50")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if arguments.tune is not None:
            tune(arguments.family, case, dict(pair.split("=") for pair in arguments.tune))
        else:
            for seed in arguments.seeds:
                AFTER_TRAINING.get(case, partial(report, case=case))(arguments.family, seed=seed)
