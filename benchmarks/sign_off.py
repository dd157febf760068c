"""From a requirement to a verdict on the exported ONNX file, by the commands in the manual."""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.tables import ROOT, fresh_run, machine, record

OLD = {"tank": ["--against", "tank:proportional"], "speed-limit": [], "tank-fmu": []}


def epic_in(checkout, *arguments):
    command = [sys.executable, "-m", "epic_rl", *map(str, arguments), "--json"]
    variables = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return json.loads(subprocess.run(command, capture_output=True, env=variables).stdout)


def family_file(case, checkout):
    if case != "tank-fmu":
        return checkout / "examples" / f"{case}.toml"
    subprocess.run([sys.executable, ROOT / "examples" / case / "build.py"], check=True)
    return ROOT / "examples" / case / "tank.toml"


def sign_off(case, seed, release=None):
    """`release` is a checkout of the last release, to time in place of this one."""
    checkout = release or ROOT
    name = f"{case}-released" if release else case
    epic = partial(epic_in, checkout)
    started, run = time.perf_counter(), fresh_run(f"{name}-{seed}")
    trained = epic("train", family_file(case, checkout), "--seed", seed, "--out", run)
    model = epic("export", run, "--onnx", run / "controller.onnx")["onnx"]
    result = epic("certify", model, "--family", run, *OLD[case], "--until-decided", "--out", run / "record")
    found, seconds = result["certificates"], round(time.perf_counter() - started)
    figures = {"env_steps": trained["env_steps"], "verdict": result["verdict"], "tasks": result["tasks"]}
    figures |= {"return": result["mean_return"], "return_lower": found["heldout"]["lower"]}
    figures |= {"failures": found["failure"]["failures"], "failure_upper": found["failure"]["upper"]}
    figures |= {"gain_lower": found.get("improvement", {}).get("lower"), "seconds": seconds}
    record("sign_off", {"case": name, "seed": seed}, figures | {"machine": machine()})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=OLD)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--release", type=Path, help="a checkout of the last release, to take turns with")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        if arguments.release:
            sign_off(arguments.case, seed, arguments.release.resolve())
        sign_off(arguments.case, seed)
