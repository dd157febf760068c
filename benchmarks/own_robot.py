"""A user's own robot: the worked quadruped with its control, and a copy of Hopper's file for speed."""

import argparse
import shutil
from statistics import median

from benchmarks.sign_off import epic
from benchmarks.tables import ROOT, RUNS, record, trained
from epic_rl.envs.robots.builtin import Hopper

QUADRUPED = ROOT / "examples" / "quadruped" / "quadruped.toml"
CASES = {"gru": [], "no-history": ["--set", "policy.history=false"]}
COPY = """[family]
base = "hopper-gravity"
model = "hopper.xml"
physics."geom.*.friction" = { scale = { uniform = [0.8, 1.2] } }
"""


def quadruped(case, seed):
    result, cost = trained(f"quadruped-{case}-{seed}", [str(QUADRUPED), "--seed", str(seed), *CASES[case]])
    run = result["run"]
    model = epic("export", run, "--onnx", f"{run}/controller.onnx")["onnx"]
    signed = epic(
        "certify", model, "--family", run, "--until-decided", "--tasks", 1000, "--out", f"{run}/record"
    )
    measured = epic("evaluate", model, "--family", run, "--tasks", 50)
    failure = signed["certificates"]["failure"]
    figures = {
        "env_steps": result["env_steps"],
        "return": signed["mean_return"],
        "verdict": signed["verdict"],
    }
    figures |= {"tasks": signed["tasks"], "falls": failure["failures"], "fall_upper": failure["upper"]}
    # The task's cost is its velocity error.
    figures["velocity_error"] = measured["mean_cost"] * measured["tasks"] / measured["evaluation_steps"]
    record("quadruped", {"case": case, "seed": seed}, figures | cost)


def speed():
    RUNS.mkdir(parents=True, exist_ok=True)
    shutil.copy(Hopper.path(), RUNS / "hopper.xml")
    (RUNS / "hopper-copy.toml").write_text(COPY)
    flags = ["--set", "train.steps=200000", "--set", "certificate.tasks=4", "--set", "measures.probes=0"]
    seconds = {"hopper-gravity": [], str(RUNS / "hopper-copy.toml"): []}
    for seed in range(3):
        for family, own in seconds.items():
            result, cost = trained("own-robot-speed", [family, "--seed", str(seed), *flags])
            own.append(result["seconds"])
    ours, copy = map(median, seconds.values())
    figures = {
        "built_in_seconds": ours,
        "copy_seconds": copy,
        "share": ours / copy,
        "machine": cost["machine"],
    }
    record("own_robot_speed", {"family": "hopper-gravity"}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=[*CASES, "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    if arguments.case == "speed":
        speed()
    else:
        for seed in arguments.seeds:
            quadruped(arguments.case, seed)
