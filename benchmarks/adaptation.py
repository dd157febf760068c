"""Adapting from a world policy against learning from scratch. Run benchmarks.returns first."""

import argparse
from statistics import mean

import epic_rl
from benchmarks.tables import RUNS, fresh_run, record, task_column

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


def scratch():
    """The source runs give only the environment and the network's shape."""
    for name, source in (("Pendulum", "pendulum-0"), ("CartPole", "cartpole-uniform-0")):
        for seed in range(3):
            result = adapted(
                source,
                steps=STEPS,
                seed=seed,
                settings={"certificate.tasks": 100},
                **WAYS["sac_from_scratch"],
            )
            record(
                "sac_from_scratch", {"environment": name, "seed": seed}, {"return": result["return_after"]}
            )


def epicg_sac():
    """Its last 100 tasks against SAC from scratch on 25 of them, and against epicg."""
    run, plain = RUNS / "cartpole-epicg-sac-0", RUNS / "cartpole-epicg-0"
    parameters = {name: task_column(run, name) for name in ("cart_mass", "pole_mass", "pole_length")}
    after, steps = task_column(run, "return_after"), task_column(run, "env_steps")[-1]
    control = [
        adapted(
            run.name,
            task={name: values[index] for name, values in parameters.items()},
            steps=2000,
            seed=index,
            settings={"certificate.tasks": 10},
            **WAYS["sac_from_scratch"],
        )["return_after"]
        for index in range(len(after) - 100, len(after), 4)
    ]
    returns, spent = task_column(plain, "return"), task_column(plain, "env_steps")
    same_steps = sum(total <= steps for total in spent)
    rows = {
        "epicg-sac, first 100 tasks": (100, task_column(run, "env_steps")[99], after[:100]),
        "epicg-sac, last 100 tasks": (len(after), steps, after[-100:]),
        "SAC from scratch, 25 of those": (len(control), 2000 * len(control), control),
        "epicg, first 100 tasks": (100, spent[99], returns[:100]),
        "epicg, at equal tasks": (len(after), spent[len(after) - 1], returns[: len(after)][-100:]),
        "epicg, at equal steps": (same_steps, spent[same_steps - 1], returns[:same_steps][-100:]),
    }
    for name, (tasks, total, values) in rows.items():
        record("epicg_sac", {"what": name}, {"tasks": tasks, "env_steps": int(total), "return": mean(values)})


if __name__ == "__main__":
    parts = {"scratch": scratch, "epicg-sac": epicg_sac} | {
        name: lambda name=name: robot(name) for name in GRAVITIES
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for part in parser.parse_args().parts:
        parts[part]()
