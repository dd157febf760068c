"""A fit's own promises, on logs of plants whose truth is known: its intervals, its verdict and its time.

The logs come from the classical controllers, with a sensor's noise and a lag that are written here.
"""

import csv
import time
import tomllib
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import epic_rl
from benchmarks.plants.__main__ import PLANTS
from benchmarks.tables import machine, record

# The noise of each plant's observations has a row for each independent source.
SENSORS = {
    "cart": np.diag([0.005, 0.01]),
    "heater": np.array([[0.2, -0.2, 0.0], [0.0, 0.0, 0.1]]),  # one thermometer gives two entries
}
_SHIFT = 1.3  # the truth is so many times what was guessed


def write_log(path, plant, machines, episodes, lag, rng):
    """Returns each machine's true parameters."""
    module = import_module(f"benchmarks.plants.{plant}")
    family = tomllib.loads(PLANTS[plant].read_text())["family"]
    sensors = SENSORS[plant]
    truths = []
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["machine", "episode", *(f"observation_{entry}" for entry in range(sensors.shape[1])), "action_0"]
        )
        for number in range(machines):
            truths.append(
                {name: _SHIFT * rng.uniform(*each["uniform"]) for name, each in family["parameters"].items()}
            )
            env = getattr(module, plant.capitalize())(**truths[-1])
            for episode in range(episodes):
                observation, _ = env.reset(seed=int(rng.integers(2**31)))
                controller = module.Classical()
                applied = (env.action_space.low + env.action_space.high) / 2
                for _ in range(family["horizon"]):
                    measured = observation + rng.standard_normal(len(sensors)) @ sensors
                    action = controller.act(measured)
                    writer.writerow([number, episode, *measured, *action])
                    applied = lag * applied + (1 - lag) * action
                    observation = env.step(applied)[0]
    return truths


def calibrated(plant, machines, episodes, lag, seed):
    with TemporaryDirectory() as folder:
        truths = write_log(f"{folder}/log.csv", plant, machines, episodes, lag, np.random.default_rng(seed))
        started = time.process_time()
        settings = {"train.workers": 0}
        result = epic_rl.calibrate(
            PLANTS[plant], logs=f"{folder}/log.csv", out=f"{folder}/out", settings=settings
        )
    return result, truths, time.process_time() - started


def promises(plant, runs=30):
    """Fleets of one, three and ten machines in turn, with two episodes each."""
    covered, false_alarms, found, named = [], [], [], []
    for seed in range(runs):
        machines = (1, 3, 10)[seed % 3]
        result, truths, _ = calibrated(plant, machines, 2, 0.0, seed)
        false_alarms.append(not result["adequate"])
        for estimates, truth in zip(result["machines"].values(), truths, strict=True):
            covered += [
                estimates[name]["lower"] <= value <= estimates[name]["upper"] for name, value in truth.items()
            ]
        result, _, _ = calibrated(plant, machines, 2, 0.3, seed)
        found.append(not result["adequate"])
        named.append([each["effect"] for each in result["missing"][:1]] == ["lag"])
    shares = {"covered": covered, "false_alarms": false_alarms, "found": found, "named": named}
    figures = {name: float(np.mean(flags)) for name, flags in shares.items()}
    record("calibration_promises", {"plant": plant}, {"runs": runs, "intervals": len(covered)} | figures)


def scaling():
    calibrated("cart", 1, 2, 0.0, seed=0)  # for the imports
    for machines, episodes in ((30, 2), (300, 2), (30, 20)):
        result, _, seconds = calibrated("cart", machines, episodes, 0.0, seed=0)
        figures = {
            "rows": result["rows"],
            "cpu_seconds": seconds,
            "milliseconds_a_row": 1000 * seconds / result["rows"],
        }
        record(
            "calibration_scaling",
            {"machines": machines, "episodes": episodes},
            figures | {"machine": machine()},
        )
