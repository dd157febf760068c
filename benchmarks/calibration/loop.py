"""The whole loop, by the commands that a user runs. Only logs of the real machines reach `calibrate`."""

import json
import math
import tomllib
from pathlib import Path

from benchmarks.plants.__main__ import PLANTS
from benchmarks.tables import ROOT, RUNS, epic, fresh_run, record, trained
from epic_rl.calibration.wording import inline_toml

FOLDER = Path(__file__).parent
FLEETS = {
    "tank": ROOT / "examples/tank-fleet.toml",
    "heater": FOLDER / "heater-fleet.toml",
    "cart": FOLDER / "cart-fleet.toml",
}
_NEW_MACHINES = 2000
_LATER_SEED = 100  # added to the first run's


def _on_the_fleet(run, fleet, seed):
    """A certificate on new machines, by the run's own requirement."""
    result, _ = epic("certify", run, "--family", FLEETS[fleet], "--tasks", _NEW_MACHINES, "--seed", seed)
    rate = result["certificates"]["failure"]["measured"]
    return {"verdict": result["verdict"], "return": result["mean_return"], "failure_rate": rate}


def _logged(name, run, family, machines, episodes, seed):
    folder = fresh_run(name)
    arguments = ["--tasks", machines, "--episodes", episodes, "--seed", seed, "--log", folder / "log.csv"]
    epic("evaluate", run, "--family", family, *arguments)
    return folder / "log.csv"


def _sets(settings):
    return [word for name, table in settings.items() for word in ("--set", f"{name}={inline_toml(table)}")]


def fleet(name, seed):
    """The first controller is that of `benchmarks.plants fresh`. An effect that is found missing is added."""
    first = RUNS / f"plant-{name}-{seed}"
    log = _logged(f"fleet-{name}-{seed}", first, FLEETS[name], machines=30, episodes=2, seed=seed)
    found, cost = epic("calibrate", PLANTS[name], "--logs", log, "--out", log.with_name("guessed"))
    seconds = cost["cpu_seconds"]
    missing = found["missing"][0] if found["missing"] else {}
    if missing:
        added = _sets(missing["settings"])
        found, cost = epic(
            "calibrate", PLANTS[name], "--logs", log, *added, "--out", log.with_name("amended")
        )
        seconds += cost["cpu_seconds"]
    arguments = [found["family"], "--init", str(first), "--seed", str(seed + _LATER_SEED)]
    result, cost = trained(f"fleet-{name}-{seed}-retrained", arguments)
    before, after = (_on_the_fleet(run, name, seed + _LATER_SEED) for run in (first, result["run"]))
    figures = {
        "first_verdict": json.loads((first / "result.json").read_text())["verdict"],
        "failure_before": before["failure_rate"],
        "added": missing.get("effect"),
        "adequate": int(found["adequate"]),
        "simulated_verdict": result["verdict"],
        **after,
        "passed": int(after["verdict"] == "pass"),
        "cpu_seconds": seconds + cost["cpu_seconds"],
        "machine": cost["machine"],
    }
    record("fleets", {"fleet": name, "method": "calibrated", "seed": seed}, figures)


def doubled(name, seed):
    """The control: each range is twice as wide, in its logarithm if it is positive, and no log is read."""
    family = tomllib.loads(PLANTS[name].read_text())["family"]
    wider = {}
    for section in ("parameters", "attributes"):
        for parameter, written in family.get(section, {}).items():
            low, high = written["uniform"]
            factor = math.sqrt(high / low) if low else 2
            wider[f"family.{section}.{parameter}"] = {"uniform": [low / factor, high * factor]}
    arguments = [str(PLANTS[name]), *_sets(wider), "--seed", str(seed + _LATER_SEED)]
    result, cost = trained(
        f"fleet-{name}-{seed}-doubled", [*arguments, "--init", str(RUNS / f"plant-{name}-{seed}")]
    )
    after = _on_the_fleet(result["run"], name, seed + _LATER_SEED)
    figures = dict.fromkeys(("first_verdict", "failure_before", "added", "adequate")) | {
        "simulated_verdict": result["verdict"],
        **after,
        "passed": int(after["verdict"] == "pass"),
        "cpu_seconds": cost["cpu_seconds"],
        "machine": cost["machine"],
    }
    record("fleets", {"fleet": name, "method": "doubled", "seed": seed}, figures)


def cheetah(seed):
    real = FOLDER / "cheetah-real.toml"
    first = RUNS / f"cheetah-first-{seed}"
    if not (first / "result.json").exists():
        trained(first.name, ["halfcheetah-gravity", "--seed", str(seed)])
    log = _logged(f"cheetah-{seed}", first, real, machines=1, episodes=1, seed=seed)
    found, fitting = epic(
        "calibrate", FOLDER / "cheetah-guess.toml", "--logs", log, "--out", log.with_name("fit")
    )
    arguments = [found["family"], "--init", str(first), "--seed", str(seed + _LATER_SEED)]
    result, training = trained(f"cheetah-{seed}-retrained", arguments)

    def mean_return(run, family):
        return epic("evaluate", run, "--family", family, "--tasks", 40, "--seed", seed + _LATER_SEED)[0][
            "mean_return"
        ]

    before, after = (mean_return(run, real) for run in (first, result["run"]))
    predicted = mean_return(result["run"], found["family"])
    estimates = {name: each["estimate"] for name, each in found["machines"]["0"].items()}
    figures = {
        "before": before,
        "after": after,
        "gain": after / before - 1,
        "predicted": predicted,
        "prediction_error": predicted / after - 1,
        "weak_motors": max(estimates[f"physics.actuator.{name}.gear.scale"] for name in ("bthigh", "fshin")),
        "lag": estimates["effects.action_lag"],
        "adequate": int(found["adequate"]),
        "fit_cpu_seconds": fitting["cpu_seconds"],
        "train_cpu_seconds": training["cpu_seconds"],
    }
    record("cheetah_calibration", {"seed": seed}, figures)
