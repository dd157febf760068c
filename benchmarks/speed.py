"""Speed, on an otherwise idle machine: training, worker processes, the first run, and a large file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import epic_rl
from benchmarks.tables import ROOT, fresh_run, record


def bare_loop(env_id, steps):
    """Steps for each CPU-second of a loop that learns nothing. Its actions are drawn beforehand."""
    env = gymnasium.make(env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    started = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.process_time() - started)


def training(family, tasks, clock, settings=None):
    """Steps for each second of `clock`, from the end of the first block, which compiles, to the last."""
    marks = {}

    def mark(progress):
        if progress.stage == "Training":
            marks[progress.done] = clock()

    # These are evaluation, whose steps would not be counted.
    quiet = {"certificate.tasks": 1, "certificate.rollouts": 1, "measures.probes": 0}
    out = fresh_run("speed")
    epic_rl.train(family, tasks=tasks, settings=quiet | (settings or {}), out=out, on_progress=mark)
    steps = np.loadtxt(out / "blocks.csv", delimiter=",", skiprows=1, usecols=1)
    return (steps[-1] - steps[0]) / (marks[max(marks)] - marks[min(marks)])


def command(*arguments, **environment):
    """A whole command's seconds and peak megabytes."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": os.environ | environment}
    with subprocess.Popen([sys.executable, "-m", "epic_rl", *map(str, arguments)], **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def commands(scratch):
    returns = scratch / "returns.csv"
    np.savetxt(
        returns, 200 * np.random.default_rng(0).beta(8, 2, 10**6), "%.6f", header="return", comments=""
    )
    first_run = ("train", "cartpole-uniform", "--out", scratch / "run")
    yield "first run, with nothing compiled", command(*first_run, EPIC_RL_CACHE=str(scratch / "cache"))
    yield "certifying a million returns", command("certify", "--returns", returns, "--range", 0, 200)
    yield "epic --help", command("--help")


def main():
    # Commands go first: a child's peak memory counts what its parent held when it started.
    with tempfile.TemporaryDirectory() as scratch:
        for name, (seconds, megabytes) in commands(Path(scratch)):
            record("commands", {"command": name}, {"seconds": seconds, "peak_megabytes": megabytes})
    cases = (
        ("cartpole-uniform", 2000, "CartPole-v1", 300_000),
        ("halfcheetah-gravity", 200, "HalfCheetah-v5", 100_000),
    )
    for family, tasks, env_id, steps in cases:
        ours, bare = training(family, tasks, time.process_time), bare_loop(env_id, steps)
        key = {"family": family, "unit": "steps a CPU-second", "against": "a bare Gymnasium loop"}
        record("speed", key, {"training": ours, "other": bare, "ratio": ours / bare})
    pendulum = ROOT / "examples" / "pendulum.toml"
    workers, alone = (
        training(pendulum, 100, time.perf_counter, {"train.workers": n}) for n in (os.cpu_count(), 0)
    )
    key = {"family": "pendulum", "unit": "steps a second", "against": "train.workers = 0"}
    record("speed", key, {"training": workers, "other": alone, "ratio": workers / alone})


if __name__ == "__main__":
    main()
