"""Whether a run survives kills, a full disk and a torn checkpoint, and how its costs grow with its length."""

import argparse
import random
import resource
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import epic_rl
from benchmarks.tables import fresh_run, record

REPEATABLE = ("policy.safetensors", "tasks.csv", "blocks.csv", "updates.csv", "heldout.csv", "result.json")
EVERY_BLOCK = {"train.checkpoint_seconds": 0, "certificate.tasks": 10, "certificate.rollouts": 1}
TASKS_PER_KILL = 150


def bits(run):
    return [Path(run, name).read_bytes() for name in REPEATABLE]


def resuming(run):
    command = [sys.executable, "-m", "epic_rl", "resume", str(run)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def unbegun_copy(unbroken, name):
    run = unbroken.with_name(name)
    run.mkdir()
    (run / "config.toml").write_bytes((unbroken / "config.toml").read_bytes())
    return run


def tasks_logged(run):
    return (run / "tasks.csv").read_bytes().count(b"\n") - 1 if (run / "tasks.csv").exists() else 0


def kill_often(run, kills):
    """Returns how many kills fell within a checkpoint's write. Every other one is aimed there."""
    rng, partial, within = random.Random(0), run / ".checkpoint.safetensors.partial", 0
    for kill in range(kills):
        wanted = tasks_logged(run) + rng.randrange(1, TASKS_PER_KILL)
        with resuming(run) as process:
            while tasks_logged(run) < wanted:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.03))
            while kill % 2 and not partial.exists():
                assert process.poll() is None, "the run ended before it was killed"
            process.kill()
        within += partial.exists()
    return within


def fill_the_disk(run, most_bytes):
    """A limit on a file's size fails a write part-way, as a full disk does. Returns what the user is told."""
    with resuming(run) as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        told = process.stderr.read()
    assert process.returncode == 2, told
    return told


def faults(folder, kills):
    unbroken = folder / "unbroken"
    tasks = 2 * TASKS_PER_KILL * (kills + 1)
    epic_rl.train("cartpole-uniform", tasks=tasks, settings=EVERY_BLOCK, out=unbroken)

    def outcome(run, said=""):
        with resuming(run) as process:
            said += process.stderr.read()
        return {"same_bits": process.returncode == 0 and bits(run) == bits(unbroken), "said": said}

    killed, full, torn = (unbegun_copy(unbroken, name) for name in ("killed", "full", "torn"))
    within = kill_often(killed, kills)
    yield f"{kills} kills, {within} of them during a checkpoint", outcome(killed)
    yield "A full disk", outcome(full, fill_the_disk(full, (unbroken / "tasks.csv").stat().st_size * 3 // 4))
    checkpoint = torn / "checkpoint.safetensors"
    while not checkpoint.exists():  # a kill can fall between the two renames that replace it
        kill_often(torn, 1)
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    yield "A torn checkpoint", outcome(torn)


def growth(tasks):
    """One life in this process. Its time is the median over blocks, which leaves out compiling."""
    marks = []

    def mark(progress):
        if progress.stage == "Training":
            marks.append((progress.done, time.process_time()))

    run = Path(epic_rl.train("cartpole-uniform", tasks=tasks, out=fresh_run("long"), on_progress=mark)["run"])
    paces = [(later[1] - earlier[1]) / (later[0] - earlier[0]) for earlier, later in pairwise(marks)]
    return {
        "milliseconds_per_task": 1000 * float(np.median(paces)),
        "in_the_last_tenth": 1000 * float(np.median(paces[-len(paces) // 10 :])),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "report_kilobytes": (run / "report.html").stat().st_size // 1024,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, help="run the faults, with this many kills")
    parser.add_argument("--tasks", type=int, nargs="+", default=[], help="lengths of life, shortest first")
    arguments = parser.parse_args()
    for tasks in arguments.tasks:
        record("growth", {"tasks": tasks}, growth(tasks))
    for number, (fault, found) in enumerate(
        faults(fresh_run("faults"), arguments.kills) if arguments.kills else []
    ):
        record(
            "faults", {"number": number}, {"fault": fault, "same_bits": "yes" if found["same_bits"] else "no"}
        )
