"""Adapting from a world policy against learning from scratch. Run benchmarks.returns first."""

import argparse

import epic_rl
from benchmarks.tables import RUNS, fresh_run, record

STEPS = 20_000
GRAVITIES = {"halfcheetah": (0.6, 1.0, 1.4), "hopper": (0.6, 1.0, 1.4, 2.0)}
WAYS = {
    "sac": {"method": "sac"},
    "fine_tune": {"method": "fine-tune"},
    "sac_from_scratch": {"method": "sac", "from_scratch": True},
}


def adapted(source, **options):
    return epic_rl.adapt(RUNS / source, out=fresh_run(f"{source}-adapted"), **options)


def robot(name):
    for seed, gravity in enumerate(GRAVITIES[name]):
        task = {"task": {"gravity_scale": gravity}, "steps": STEPS, "seed": seed}
        results = {way: adapted(f"{name}-gravity-0", **task, **options) for way, options in WAYS.items()}
        after = {way: result["return_after"] for way, result in results.items()}
        key = {"family": f"{name}-gravity", "gravity_scale": gravity}
        record("adaptation", key, {"draw": results["sac"]["return_before"]} | after)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="+", choices=GRAVITIES)
    for name in parser.parse_args().robots:
        robot(name)
