"""Speed, on an otherwise idle machine: training against stepping alone."""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import gymnasium
import numpy as np

import epic_rl
from benchmarks.slow_env import SlowPendulum
from benchmarks.tables import ROOT, fresh_run, machine, record
from epic_rl.rollouts.simulators import usable_cores

REPEATS = 3


def bare_loop(make, steps):
    """Steps a second of a loop that learns nothing. Its actions are drawn beforehand."""
    env = make()
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    started = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - started)


def on_all_cores(make, steps):
    cores = usable_cores()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        return sum(pool.map(bare_loop, [make] * cores, [steps] * cores))


def training(family, tasks, settings=None):
    """Steps a second, from the end of the first block, which compiles, to the last."""
    marks = {}

    def mark(progress):
        if progress.stage == "Training":
            marks[progress.done] = time.perf_counter()

    # These are evaluation, whose steps would not be counted.
    quiet = {"certificate.tasks": 1, "certificate.rollouts": 1, "measures.probes": 0}
    out = fresh_run("speed")
    epic_rl.train(family, tasks=tasks, settings=quiet | (settings or {}), out=out, on_progress=mark)
    steps = np.loadtxt(out / "blocks.csv", delimiter=",", skiprows=1, usecols=1)
    return (steps[-1] - steps[0]) / (marks[max(marks)] - marks[min(marks)])


def whole_command():
    """All the steps that it simulates, those of its certificates included."""
    out = fresh_run("speed")
    command = [
        sys.executable,
        "-m",
        "epic_rl",
        "train",
        "halfcheetah-gravity",
        "--tasks",
        "500",
        "--out",
        out,
    ]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - started
    result = json.loads((out / "result.json").read_text())
    return (result["env_steps"] + result["evaluation_steps"]) / seconds


_CHEETAH, _PENDULUM = (partial(gymnasium.make, name) for name in ("HalfCheetah-v5", "Pendulum-v1"))
# Each gives our steps a second, and those that they are compared with.
COMPARISONS = {
    "The whole HalfCheetah command": lambda: (whole_command(), bare_loop(_CHEETAH, 100_000)),
    "A slow environment": lambda: (
        training(ROOT / "benchmarks" / "slow_env.toml", 25),
        on_all_cores(SlowPendulum, 4000),
    ),
    "Pendulum": lambda: (training(ROOT / "examples" / "pendulum.toml", 75), on_all_cores(_PENDULUM, 50_000)),
    "Pendulum, with lag": lambda: (
        training(ROOT / "examples" / "pendulum.toml", 75, {"train.lag": 1}),
        on_all_cores(_PENDULUM, 50_000),
    ),
    "Vector CartPole": lambda: (
        training(ROOT / "examples" / "cartpole-vector.toml", 250),
        training(ROOT / "benchmarks" / "cartpole_singly.toml", 250),
    ),
}


def compare(name):
    pairs = [COMPARISONS[name]() for _ in range(REPEATS)]
    medians = np.median([(ours, bare, ours / bare) for ours, bare in pairs], axis=0).tolist()
    figures = dict(zip(("ours", "bare", "ratio"), medians, strict=True))
    record("speed", {"case": name}, figures | {"machine": machine()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=COMPARISONS)
    for name in parser.parse_args().only:
        compare(name)
