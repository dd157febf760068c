"""A user's own robot: the two worked quadrupeds, and a copy of Hopper's file for speed."""

import argparse
import re
import shutil
import time
from statistics import median

import epic_rl
from benchmarks.tables import ROOT, RUNS, epic, fresh_run, machine, record, task_column, trained
from epic_rl.envs.robots.builtin import Hopper

EXAMPLE = ROOT / "examples" / "quadruped"
COPY = """[family]
base = "hopper-gravity"
model = "hopper.xml"
physics."geom.*.friction" = { scale = { uniform = [0.8, 1.2] } }
"""


def quadruped(case, seed):
    """From the robot's file to a verdict on its controller's C file."""
    result, cost = trained(f"quadruped-{case}-{seed}", [str(EXAMPLE / f"{case}.toml"), "--seed", str(seed)])
    run = result["run"]
    controller = f"{run}/controller.c"
    _, exporting = epic("export", run, "--c", controller)
    signed, signing = epic(
        "certify", controller, "--family", run, "--until-decided", "--tasks", 1000, "--out", f"{run}/record"
    )
    failure = signed["certificates"]["failure"]
    figures = {
        "env_steps": result["env_steps"],
        "return": signed["mean_return"],
        "verdict": signed["verdict"],
    }
    figures |= {"tasks": signed["tasks"], "falls": failure["failures"], "fall_upper": failure["upper"]}
    figures["velocity_error"] = velocity_error(controller, run)
    figures["velocity_error_at_1"] = velocity_error(controller, run, "--task", "forward=1")
    cost["cpu_seconds"] += exporting["cpu_seconds"] + signing["cpu_seconds"]
    record("quadruped", {"case": case, "seed": seed}, figures | cost)


def velocity_error(controller, run, *flags):
    """It is the task's cost."""
    measured, _ = epic("evaluate", controller, "--family", run, "--tasks", 20, *flags)
    return measured["mean_cost"] * measured["tasks"] / measured["evaluation_steps"]


def without_meshes():
    bare = fresh_run("go1-bare")
    shutil.copytree(EXAMPLE, bare)
    model = bare / "unitree_go1" / "go1.xml"
    model.write_text(re.sub(r'<mesh [^>]*>|<geom class="visual"[^>]*>', "", model.read_text()))
    return bare


def steps_a_cpu_second(folder, seed):
    """From the end of the first block to that of the last, which leaves out loading and compiling."""
    stamps = {}

    def note(progress):
        if progress.stage == "Training":
            stamps[progress.done] = time.process_time()

    settings = {"train.steps": 80_000, "certificate.tasks": 2, "train.validation": 0}
    result = epic_rl.train(
        folder / "go1.toml", seed=seed, settings=settings, out=fresh_run("go1-speed"), on_progress=note
    )
    steps = task_column(result["run"], "env_steps")
    first, *_, last = stamps
    return (steps[last - 1] - steps[first - 1]) / (stamps[last] - stamps[first])


def mesh_steps():
    bare = without_meshes()
    speeds = [[steps_a_cpu_second(folder, seed) for folder in (EXAMPLE, bare)] for seed in range(3)]
    with_meshes, without = map(median, zip(*speeds, strict=True))
    record("mesh_steps", {"robot": "go1"}, {"meshes": with_meshes, "bare": without, "machine": machine()})


def meshes():
    """The Go1 as it comes, against its file with the meshes cut out by hand."""
    bare = without_meshes()
    flags = ["--set", "train.steps=100000", "--set", "certificate.tasks=2"]
    costs = {EXAMPLE: [], bare: []}
    for seed in range(3):
        for folder, own in costs.items():
            own.append(trained("go1-speed", [str(folder / "go1.toml"), "--seed", str(seed), *flags])[1])
    figures = {
        f"{name}_{measure}": median(cost[measure] for cost in own)
        for name, own in zip(("meshes", "bare"), costs.values(), strict=True)
        for measure in ("cpu_seconds", "peak_megabytes")
    }
    record("meshes", {"robot": "go1"}, figures | {"machine": machine()})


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
    parser.add_argument("case", choices=["quadruped", "go1", "meshes", "mesh-steps", "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    if arguments.case == "speed":
        speed()
    elif arguments.case == "meshes":
        meshes()
    elif arguments.case == "mesh-steps":
        mesh_steps()
    else:
        for seed in arguments.seeds:
            quadruped(arguments.case, seed)
