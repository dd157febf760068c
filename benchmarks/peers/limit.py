"""The simulator alone, replaying the actions that training took."""

import time

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.simulators.choice import usable_cores
from epic_rl.simulators.robots import Physics
from epic_rl.tasks import cartpole
from epic_rl.tasks.builtin import FAMILIES
from epic_rl.tasks.robots import ROBOTS


def replayed_seconds(family, trials, actors, episodes):
    seeds, name = [trial.randomness()[0] for trial in trials], FAMILIES[family].environment.name
    if name == "cartpole":
        seconds, last = _cartpole(trials, seeds, episodes)
    else:
        seconds, last = _robot(ROBOTS[name], trials, seeds, episodes, actors.blueprint.actions)
    # An unsteered pole magnifies rounding, so only most of them end where they did.
    recorded = episodes.inputs[np.arange(len(trials)), episodes.lengths]
    assert np.median(np.abs(last - recorded)) < 0.05
    return seconds


def _robot(robot, trials, seeds, episodes, coding):
    physics, actions = Physics(robot, trials, seeds, usable_cores()), coding.decode(episodes.choices)
    masks = episodes.played.T[: episodes.lengths.max()].copy()
    started = time.perf_counter()
    for step, alive in enumerate(masks):
        physics.data.ctrl[:] = actions[:, step]
        physics.batch.step(alive, robot.substeps)
    return time.perf_counter() - started, robot.observe(physics.data)


@compiled()
def _pushed(starts, pushes, played, tasks):
    def step(state, now):
        return jnp.where(now[1][:, None], cartpole.advance(jnp, state, now[0], tasks), state), None

    return jax.lax.scan(step, starts, (pushes, played))[0]


def _cartpole(trials, seeds, episodes):
    tasks = {
        name: np.array([one.task.parameters[name] for one in trials]) for name in trials[0].task.parameters
    }
    starts = np.array([cartpole.start(seed) for seed in seeds])
    given = jax.device_put((starts, episodes.choices[..., 0].T == 1, episodes.played.T, tasks))
    _pushed(*given).block_until_ready()
    started = time.perf_counter()
    last = np.asarray(_pushed(*given))
    return time.perf_counter() - started, last
