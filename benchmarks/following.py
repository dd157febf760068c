"""How well a kept belief does in the first episode after its task has changed, and in a very long one."""

import argparse
import math
import tomllib
from itertools import product

import numpy as np

import epic_rl
from benchmarks.retention.lives import PUCK
from benchmarks.tables import ROOT, RUNS, fresh_run, record
from epic_rl.config.resolution import resolve
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.files.policy_file import read_posterior
from epic_rl.policies.encoder import Timestep
from epic_rl.rollouts.rollout import play_unbroken
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.seeding import Purpose, Seeds

_TURNS = {"turn": {"choice": [quarter * math.pi / 2 for quarter in range(4)]}}
# Each family, its budget of steps, and the tasks that it is scored on.
CASES = {
    "puck": ({"family": PUCK | {"parameters": _TURNS}}, 20_000, 200),
    "halfcheetah-gravity": ("halfcheetah-gravity", 160_000, 30),
    "hopper-gravity": ("hopper-gravity", 300_000, 60),
}
_SETTINGS = {"measures.probes": 0, "certificate.tasks": 1, "certificate.snapshots": [], "train.workers": 0}
_LONG_RUN = 20_000
_TANK_COUNT = 100
_SEEDS = Seeds(0, Purpose.EVALUATE)


def _with_belief_steps(model, belief_steps):
    settings = model.settings.model_copy(update={"belief_steps": belief_steps})
    return settings.build(model.observation_space, model.action_space)


def _player(run):
    family = load_family(resolve(run / "config.toml", {})[0].family)
    posterior = read_posterior(run)
    simulator = simulator_for(family, 0)

    def play(tasks, belief_steps, kept=None, episode=0):
        model = _with_belief_steps(posterior.model, belief_steps)
        weights = np.tile(posterior.weights.mean, (len(tasks), 1))
        policies = PolicyBatch(model, posterior.normaliser, weights, deterministic=True, initial_hidden=kept)
        specs = [EpisodeSpec(family.stream.task(_SEEDS, index), _SEEDS, episode) for index in tasks]
        return play_unbroken(simulator, policies, specs)

    return play, posterior.model.settings.belief_steps


def change(case, seed):
    """Three episodes on one task, and then one on that task or on a new draw. All use the same weights."""
    family, steps, count = CASES[case]
    run = fresh_run(f"following-{case}-{seed}")
    settings = _SETTINGS | {"train.steps": steps}
    epic_rl.train(family, method="epic-adaptive", seed=seed, settings=settings, out=run)
    play, window = _player(run)
    first, second = range(count), range(count, 2 * count)
    figures = {"steps": steps, "told": play(second, window).returns.mean()}
    for name, belief_steps in (("follows", window), ("narrows", 0)):
        kept = None
        for episode in (1, 2, 3):
            kept = play(first, belief_steps, kept, episode).memory
        figures[f"{name}_changed"] = play(second, belief_steps, kept).returns.mean()
        figures[f"{name}_steady"] = play(first, belief_steps, kept).returns.mean()
    record("following", {"case": case, "seed": seed}, figures)


def stated_changes(seed):
    """A tank whose pump changes within its episodes. One controller is trained for that, and one is not."""
    steady = tomllib.loads((ROOT / "examples" / "tank.toml").read_text())
    steady["family"]["search_path"] = str(ROOT / "examples")
    changing = steady | {
        "family": steady["family"] | {"changes": {"every": 10, "parameters": ["pump_power"]}}
    }
    run = fresh_run(f"changing-tank-{seed}")
    epic_rl.train(changing, seed=seed, out=run)
    for name, trained in (("steady", RUNS / f"tank-{seed}"), ("changing", run)):
        result = epic_rl.certify(trained, family=changing, tasks=2000, seed=1000 + seed)
        figures = {"return": result["mean_return"], "passed": int(result["passed"])}
        figures["failure_rate"] = result["certificates"]["failure"]["failures"] / result["tasks"]
        record("changing_tank", {"trained_on": name, "seed": seed}, figures)


def long_run(seed):
    """With the tank's run of `benchmarks.sign_off`, whose own horizon is 50. All tanks step together."""
    run = RUNS / f"tank-{seed}"
    family = load_family(resolve(run / "config.toml", {})[0].family)
    posterior = read_posterior(run)
    tasks = [family.stream.task(_SEEDS, index) for index in range(_TANK_COUNT)]
    figures = {"tanks": _TANK_COUNT}
    for name, belief_steps in (("follows", family.horizon), ("narrows", 0)):
        model = _with_belief_steps(posterior.model, belief_steps)
        params = model.unpack(posterior.weights.mean, posterior.normaliser)
        carry = model.initial_carry(np, _TANK_COUNT)
        tanks = [family.env_factory.build(task.parameters).unwrapped for task in tasks]
        observations = [tank.reset(seed=index)[0] for index, tank in enumerate(tanks)]
        overshot = np.zeros(_TANK_COUNT, bool)
        for _ in range(_LONG_RUN):
            step, carry = model.step(np, params, carry, Timestep(np.array(observations), None, None), None)
            observations, *_, infos = zip(*map(_step, tanks, model.codec.decode(step.action)), strict=True)
            overshot |= [info["cost"] > 0 for info in infos]
        figures[name] = overshot.mean()
    record("following_long", {"seed": seed}, figures)


def _step(tank, action):
    return tank.step(action)


TANKS = {"tank": long_run, "changing-tank": stated_changes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*CASES, *TANKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for case, seed in product(arguments.cases, arguments.seeds):
        TANKS[case](seed) if case in TANKS else change(case, seed)
