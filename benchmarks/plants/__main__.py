"""Trains each plant at the defaults, from a file that has only the plant, its ranges and its requirement."""

import argparse
from pathlib import Path

import epic_rl
from benchmarks.tables import ROOT, RUNS, record, task_column, trained

FOLDER = Path(__file__).parent
PLANTS = {file.stem: file for file in sorted(FOLDER.glob("*.toml"))} | {"tank": ROOT / "examples/tank.toml"}
_SEED_OF_A_CONTINUATION = 100  # added to the first run's
SHIFTS = {
    "cart": ("parameters.mass", [20.0, 40.0]),
    "cooler": ("parameters.capacity", [1.5, 3.0]),
    "crane": ("parameters.rope", [1.75, 3.25]),
    "doser": ("parameters.strength", [3.25, 4.75]),
    "flywheel": ("parameters.inertia", [0.5, 1.25]),
    "heater": ("parameters.power", [5.0, 9.0]),
    "levitator": ("parameters.strength", [1.0, 1.25]),
    "mixer": ("parameters.hot", [65.0, 85.0]),
    "tank": ("attributes.pump_power", [0.35, 0.7]),
    "vessel": ("parameters.volume", [0.002, 0.005]),
    "winch": ("parameters.drum_lag", [0.2, 0.4]),
}


def _figures(result, cost):
    failure = result["certificates"]["failure"]
    return {
        "verdict": result["verdict"],
        "passed": int(result["verdict"] == "pass"),
        "required": result["certificates"]["heldout"]["required"],
        "return": result["heldout_return"],
        "failures": failure["failures"],
        "env_steps": result["env_steps"],
        "evaluation_steps": result["evaluation_steps"],
    } | cost


def fresh(plant, seed):
    result, cost = trained(f"plant-{plant}-{seed}", [str(PLANTS[plant]), "--seed", str(seed)])
    record("plants", {"plant": plant, "seed": seed}, _figures(result, cost))


def continued(plant, seed):
    """On the same family, from the fresh run of that seed. Both are then scored on 300 new tasks."""
    start = RUNS / f"plant-{plant}-{seed}"
    arguments = [str(PLANTS[plant]), "--seed", str(seed + _SEED_OF_A_CONTINUATION), "--init", str(start)]
    result, cost = trained(f"plant-{plant}-{seed}-continued", arguments)
    returns = {
        name: epic_rl.evaluate(epic_rl.load(run), family=start, tasks=300, draw="mean", deterministic=True)
        for name, run in (("before", start), ("after", result["run"]))
    }
    means = {name: evaluation["mean_return"] for name, evaluation in returns.items()}
    record("plants_continued", {"plant": plant, "seed": seed}, means | _figures(result, cost))


def shifted(plant, seed):
    """On a family with one range moved, from the fresh run of that seed and from nothing."""
    name, ends = SHIFTS[plant]
    arguments = [str(PLANTS[plant]), "--set", f"family.{name}={{uniform = {ends}}}"]
    arguments += ["--seed", str(seed + _SEED_OF_A_CONTINUATION)]
    for method, start in (("init", ["--init", str(RUNS / f"plant-{plant}-{seed}")]), ("fresh", [])):
        result, cost = trained(f"plant-{plant}-{seed}-shifted-{method}", [*arguments, *start])
        figures = _figures(result, cost) | {"steps_to_meet": _steps_to_meet(result)}
        record("plants_shifted", {"plant": plant, "seed": seed, "method": method}, figures)


def _steps_to_meet(result):
    """Those before the first checkpoint that met the requirement on all the validation tasks."""
    checkpoints = result["validation"]["checkpoints"]
    required = {name: result["certificates"][name]["required"] for name in ("heldout", "failure")}
    whole = max(checkpoint["episodes"] for checkpoint in checkpoints)
    steps = [0, *task_column(result["run"], "env_steps")]
    return next(
        (
            int(steps[each["tasks"]])
            for each in checkpoints
            if each["episodes"] == whole
            and each["return"] >= required["heldout"]
            and each["failure_rate"] <= required["failure"]
        ),
        None,
    )


def classical(plant, seed):
    """The tank's requirement was not set by one."""
    if plant == "tank":
        return
    result = epic_rl.certify(f"{FOLDER / plant}.py:Classical", family=PLANTS[plant], seed=seed)
    figures = {"verdict": result["verdict"], "return": result["mean_return"]}
    figures["failures"] = result["certificates"]["failure"]["failures"]
    record("plants_classical", {"plant": plant}, figures)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (fresh, continued, shifted, classical)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--plants", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for plant in arguments.plants:
            jobs[arguments.job](plant, seed)
