"""One run on a local Ray cluster, on a simulator that waits 10 ms a step. It times waiting and overhead."""

import argparse
import hashlib
import json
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
_TRAINING = {"certificate.tasks": 32, "certificate.snapshots": [], "measures.probes": 0}


def timed(command, workers, seed):
    stamps = []

    def note(progress):
        if progress.done and progress.total == _EPISODES[command]:
            stamps.append((time.perf_counter(), progress.done))

    with TemporaryDirectory() as home, one_node(Path(home), workers) as (address, _):
        options = {"tasks": _EPISODES[command], "seed": seed, "ray": address, "on_progress": note}
        started = time.perf_counter()
        if command == "certify":
            result = epic_rl.certify("slow_env:still", family=FAMILY, **options)
        else:
            out = fresh_run(f"on-ray-{workers}-{seed}")
            result = epic_rl.train(FAMILY, memory=32, draws=1, settings=_TRAINING, out=out, **options)
        seconds = time.perf_counter() - started
    (first_time, first_done), *_, (last_time, last_done) = stamps
    figures = {
        "seconds": round(seconds),
        "episodes_a_second": (last_done - first_done) / (last_time - first_time),
    }
    figures["certificates"] = hashlib.sha256(json.dumps(result["certificates"]).encode()).hexdigest()[:12]
    record("on_ray", {"command": command, "workers": workers, "seed": seed}, figures | {"machine": machine()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=_EPISODES)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    for seed in arguments.seeds:
        for workers in arguments.workers:
            timed(arguments.command, workers, seed)
