"""Speed and time to a target return, one run at a time. It needs stable-baselines3 and sbx-rl."""

import argparse
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from benchmarks.peers.course import COURSES
from benchmarks.peers.medians import record_medians
from benchmarks.tables import machine, record
from epic_rl.config.resolution import resolve
from epic_rl.envs.loading import load_family
from epic_rl.seeding import Purpose, Seeds

LIBRARIES = ("epic-rl", "stable_baselines3", "sbx")
SETUPS = tomllib.loads(Path(__file__).with_name("setups.toml").read_text())
TUNING_SEED, TRAINING_TASKS, HELDOUT_TASKS = 50, 10_000, 40


def raced(family, library, setup, seed):
    stream = load_family(resolve(family, {})[0].family).stream

    def tasks(purpose, count):
        return [stream.task(Seeds(seed, purpose), index).parameters for index in range(count)]

    request = {
        "family": family,
        "library": library,
        "seed": seed,
        "setup": (SETUPS["any"] | SETUPS[family])[setup],
    }
    request |= {
        "tasks": tasks(Purpose.TRAIN, TRAINING_TASKS),
        "heldout": tasks(Purpose.HELDOUT, HELDOUT_TASKS),
    }
    request["timed_only"] = (
        library in SETUPS[family].get("timed_only", {}).get(setup, ()) and seed != TUNING_SEED
    )
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.peers.race"],
        input=json.dumps(request).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | {"EPIC_RL_CACHE": ""},
        check=True,
    )
    return json.loads(finished.stdout) | {"machine": machine()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=COURSES, default=list(COURSES))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", nargs="+", metavar="SETUP", help=f"try these setups on seed {TUNING_SEED}")
    parser.add_argument("--setups", nargs="+", help="race only these of the chosen ones")
    asked = parser.parse_args()
    for family in asked.families:
        # The libraries take turns, so that a slow spell of the machine falls on them all.
        for seed in [TUNING_SEED] if asked.tune else asked.seeds:
            for library in asked.libraries:
                for setup in asked.tune or SETUPS[family]["chosen"][library]:
                    if asked.setups and setup not in asked.setups:
                        continue
                    key = {"family": family, "library": library, "setup": setup, "seed": seed}
                    record("peers_tuning" if asked.tune else "peers", key, raced(**key))
    record_medians()
