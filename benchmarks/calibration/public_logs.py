"""Calibration on public logs, which are not in the project. Give the folder that holds them.

cascaded-tanks-fit.csv and cascaded-tanks-test.csv have the columns seconds, pump and level. They are the
Cascaded Tanks benchmark of Schoukens, Mattsson, Wigren and Noël (2016), under CC BY-SA 4.0.
hopper.csv and hopper-noisy.csv have a column episode, and the usual names for the rest. They are the first
2,000 steps of the logs of DROPO, by Tiboni, Arndt and Kyrki, under the MIT licence.
"""

from pathlib import Path

from benchmarks.tables import epic, fresh_run, record

FOLDER = Path(__file__).parent
HOPPER_MASSES = {"torso": 3.5343, "thigh": 3.9270, "leg": 2.7143, "foot": 5.0894}


def _record(case, measure, value, result, cost):
    figures = {"measure": measure, "value": value, "adequate": int(result["adequate"])}
    record("public_logs", {"case": case}, figures | cost)


def cascaded_tanks(logs):
    files = ["--logs", logs / "cascaded-tanks-fit.csv", "--test", logs / "cascaded-tanks-test.csv"]
    result, cost = epic(
        "calibrate", FOLDER / "cascaded_tanks.toml", *files, "--out", fresh_run("cascaded-tanks")
    )
    _record("Cascaded Tanks", "Free-run error on the test log, V", result["error"]["after"], result, cost)


def hopper(logs, name="hopper"):
    result, cost = epic(
        "calibrate", FOLDER / "hopper.toml", "--logs", logs / f"{name}.csv", "--out", fresh_run(name)
    )
    (estimates,) = result["machines"].values()
    errors = [
        estimates[f"physics.body.{body}.mass.set"]["estimate"] / mass - 1
        for body, mass in HOPPER_MASSES.items()
    ]
    case = "Hopper" if name == "hopper" else "Hopper, with noise"
    _record(case, "Largest error of four masses, %", 100 * max(map(abs, errors)), result, cost)


def noisy_hopper(logs):
    hopper(logs, "hopper-noisy")
