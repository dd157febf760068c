"""How well a kept belief does in the first episode after its task has changed, and in a very long one."""

import argparse
import math
from itertools import product

import numpy as np

import epic_rl
from benchmarks.retention.lives import PUCK
from benchmarks.tables import RUNS, fresh_run, record
from epic_rl.config.resolution import resolve
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.loading import load_family
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.files.policy_file import read_posterior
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
_LONG_RUN, _TANKS = 20_000, 100


def _player(run, overrides):
    family = load_family(resolve(run / "config.toml", overrides)[0].family)
    posterior = read_posterior(run)
    simulator = simulator_for(family, 0)
    seeds = Seeds(0, Purpose.EVALUATE)

    def play(tasks, belief_steps, kept=None, episode=0):
        model = posterior.model
        settings = model.settings.model_copy(update={"belief_steps": belief_steps})
        model = settings.build(model.observation_space, model.action_space)
        weights = np.tile(posterior.weights.mean, (len(tasks), 1))
        policies = PolicyBatch(model, posterior.normaliser, weights, deterministic=True, initial_hidden=kept)
        specs = [EpisodeSpec(family.stream.task(seeds, index), seeds, episode) for index in tasks]
        return play_unbroken(simulator, policies, specs)

    return play, posterior.model.settings.belief_steps


def change(case, seed):
    """Three episodes on one task, and then one on that task or on a new draw. All use the same weights."""
    family, steps, count = CASES[case]
    run = fresh_run(f"following-{case}-{seed}")
    settings = _SETTINGS | {"train.steps": steps}
    epic_rl.train(family, method="epic-adaptive", seed=seed, settings=settings, out=run)
    play, window = _player(run, {})
    first, second = range(count), range(count, 2 * count)
    figures = {"steps": steps, "told": play(second, window).returns.mean()}
    for name, belief_steps in (("follows", window), ("narrows", 0)):
        kept = None
        for episode in (1, 2, 3):
            kept = play(first, belief_steps, kept, episode).memory
        figures[f"{name}_changed"] = play(second, belief_steps, kept).returns.mean()
        figures[f"{name}_steady"] = play(first, belief_steps, kept).returns.mean()
    record("following", {"case": case, "seed": seed}, figures)


def long_run(seed):
    """With the tank's run of `benchmarks.plants fresh`, whose own horizon is 50."""
    play, _ = _player(RUNS / f"plant-tank-{seed}", {"family.horizon": _LONG_RUN})
    figures = {
        name: (play(range(_TANKS), belief_steps).costs > 0).any(axis=1).mean()
        for name, belief_steps in (("follows", 50), ("narrows", 0))
    }
    record("following_long", {"seed": seed}, {"tanks": _TANKS} | figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=[*CASES, "tank"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for case, seed in product(arguments.cases, arguments.seeds):
        long_run(seed) if case == "tank" else change(case, seed)
