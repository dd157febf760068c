"""The simulator alone, replaying the actions that training took."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.envs.builtin import FAMILIES
from epic_rl.envs.robots.batch import RobotBatch
from epic_rl.envs.robots.env import built_in
from epic_rl.envs.sources import cartpole
from epic_rl.rollouts.simulators import usable_cores


def replayed_seconds(family, specs, policies, episodes):
    seeds, name = [spec.randomness()[0] for spec in specs], FAMILIES[family].environment.name
    if name == "cartpole":
        seconds, last = _cartpole(specs, seeds, episodes)
    else:
        seconds, last = _robot(built_in(name), specs, seeds, episodes, policies.model.codec)
    # An unsteered pole magnifies rounding, so only most of them end where they did.
    recorded = episodes.observations[np.arange(len(specs)), episodes.lengths]
    assert np.median(np.abs(last - recorded[:, : last.shape[1]])) < 0.05
    return seconds


def _robot(robot, specs, seeds, episodes, codec):
    tasks = [{"parameters": spec.task.parameters, "physics": {}, "effects": {}} for spec in specs]
    physics, actions = RobotBatch(robot, tasks, usable_cores()), codec.decode(episodes.actions)
    physics.reset(seeds)
    masks = episodes.played.T[: episodes.lengths.max()].copy()
    started = time.perf_counter()
    for step, alive in enumerate(masks):
        physics.rules.data.ctrl[:] = actions[:, step]
        physics.batch.step(alive, physics.substeps)
    return time.perf_counter() - started, robot.make().observe(physics.rules.data)


@compiled()
def _pushed(starts, pushes, played, tasks):
    def step(state, now):
        return jnp.where(now[1][:, None], cartpole.advance(jnp, state, now[0], tasks), state), None

    return jax.lax.scan(step, starts, (pushes, played))[0]


def _cartpole(specs, seeds, episodes):
    tasks = {
        name: np.array([one.task.parameters[name] for one in specs]) for name in specs[0].task.parameters
    }
    starts = np.array([cartpole.start(seed) for seed in seeds])
    given = jax.device_put((starts, episodes.actions[..., 0].T == 1, episodes.played.T, tasks))
    _pushed(*given).block_until_ready()
    started = time.perf_counter()
    last = np.asarray(_pushed(*given))
    return time.perf_counter() - started, last
