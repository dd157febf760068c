"""One run on a local Ray cluster, on a simulator that waits 10 ms a step. It times waiting and overhead."""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import epic_rl
from benchmarks.loopback_cluster import ENVIRONMENT, one_node
from benchmarks.tables import ROOT, fresh_run, machine, record

FAMILY = {
    "family": {
        "factory": "slow_env:WaitingPendulum",
        "search_path": str(ROOT / "benchmarks"),
        "horizon": 100,
        "return_range": [-1700, 0],
        "parameters": {"g": {"uniform": [8.0, 12.0]}},
    }
}
_EPISODES = {"certify": 3000, "train": 2048}  # the first is what a failure rate of 0.1% takes
_EPISODES_OF_ONE_WORKER = {"certify": 150, "train": 96}  # three batches, since its pace never changes
_TRAINING = {"certificate.tasks": 32, "certificate.snapshots": [], "measures.probes": 0}


def timed(command, workers, seed):
    episodes = (_EPISODES_OF_ONE_WORKER if workers == 1 else _EPISODES)[command]
    stamps = []

    def note(progress):
        if progress.done and progress.total == episodes:
            stamps.append((time.perf_counter(), progress.done))

    with TemporaryDirectory() as home, one_node(Path(home), workers) as (address, _):
        options = {"tasks": episodes, "seed": seed, "ray": address, "on_progress": note}
        started = time.perf_counter()
        if command == "certify":
            epic_rl.certify("slow_env:still", family=FAMILY, **options)
        else:
            out = fresh_run(f"on-ray-{workers}-{seed}")
            epic_rl.train(FAMILY, memory=32, draws=1, settings=_TRAINING, out=out, **options)
        seconds = time.perf_counter() - started
    (first_time, first_done), *_, (last_time, last_done) = stamps
    figures = {
        "episodes": episodes,
        "seconds": round(seconds),
        "episodes_a_second": (last_done - first_done) / (last_time - first_time),
    }
    record("on_ray", {"command": command, "workers": workers, "seed": seed}, figures | {"machine": machine()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=_EPISODES)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    for seed in arguments.seeds:
        for workers in arguments.workers:
            timed(arguments.command, workers, seed)
