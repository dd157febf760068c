"""Coverage of a staged release, whose log is read again and again as it grows, and how soon it rolls back."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import epic_rl
from benchmarks.tables import record

_LOOKS = (0.15, 0.5, 1.0, 2.0, 4.0, 8.0)  # in the lengths of a usual episode
_MACHINES = 150  # in each arm
_EPISODES = 8  # on each machine


def verdict(rows, limit, **options):
    with TemporaryDirectory() as folder:
        with Path(folder, "log.csv").open("w", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
        return epic_rl.certify_returns(file.name, (0, 1), require_failure=limit, **options)["verdict"]


def _log_at(time, failed, lengths):
    """Machines start together, and play one episode after another. Half have the new controller."""
    ends = lengths.cumsum(axis=1)
    return [
        {
            "controller": "new" if machine < _MACHINES else "old",
            "machine": machine,
            "return": 1 - int(failed[machine, turn]) if ends[machine, turn] <= time else "running",
        }
        for machine, turn in np.argwhere(ends - lengths <= time).tolist()
    ]


def staged_release(seed):
    """Each machine has its own failure rate, with a mean of 10%. The limit is just above or below that."""
    rng = np.random.default_rng(seed)
    failed = rng.random((2 * _MACHINES, _EPISODES)) < rng.beta(0.2, 1.8, (2 * _MACHINES, 1))
    usual = rng.uniform(0.8, 1.2, failed.shape)
    options = {"fail_below": 0.5, "group": "machine", "arm": "controller", "against": "old", "margin": 0.5}

    def ever(wrong, logs, limit, **options):
        return [(float(any(verdict(rows, limit, **options) == wrong for rows in logs if rows)), 0)]

    failures_first = [_log_at(time, failed, np.where(failed, 0.1, 1) * usual) for time in _LOOKS]
    failures_last = [_log_at(time, failed, np.where(failed, 3, 1) * usual) for time in _LOOKS]
    yield (
        "Staged release: rolled back wrongly, as failures finish first",
        ever("fail", failures_first, 0.101, **options),
    )
    yield (
        "Staged release: widened wrongly, as failures finish last",
        ever("pass", failures_last, 0.099, **options),
    )
    finished = [
        [
            {"return": row["return"]}
            for row in rows
            if row["return"] != "running" and row["controller"] == "new"
        ]
        for rows in failures_first
    ]
    yield (
        "Misuse: a release judged by its finished episodes alone",
        ever("fail", finished, 0.101, fail_below=0.5),
    )


def episodes_to_roll_back(seed, machines=None):
    """Of a controller that fails one episode in ten, against a limit of 1%. `machines` take turns."""
    failed = np.random.default_rng(seed).random(1000) < 0.1
    options = {"arm": "controller", "against": "old", "require": 0.5} | (
        {"group": "machine"} if machines else {}
    )
    rows = []
    for turn, has_failed in enumerate(failed.tolist()):
        for controller in ("old", "new"):
            place = {"machine": f"{controller}-{turn % machines}"} if machines else {}
            rows.append(
                {"controller": controller, "return": 0.9, "failed": has_failed and controller == "new"}
                | place
            )
        if has_failed and verdict(rows, 0.01, **options) == "fail":
            return turn + 1
    return np.inf


if __name__ == "__main__":
    for case, machines in (("Each episode on a new machine", None), ("20 machines in each arm", 20)):
        episodes = [episodes_to_roll_back(seed, machines) for seed in range(200)]
        figures = {
            "runs": len(episodes),
            "median": np.median(episodes),
            "ninetieth": np.quantile(episodes, 0.9),
        }
        record("roll_back", {"case": case}, figures)
