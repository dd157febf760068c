"""Whole CartPole episodes, the policy's step included, as one compiled scan."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.builtin import CARTPOLE
from epic_rl.envs.sources import cartpole
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.encoder import Timestep
from epic_rl.policies.model import PolicyModel
from epic_rl.rollouts.gymnasium_env import slices
from epic_rl.rollouts.rollout import Parts
from epic_rl.rollouts.trajectory import Trajectory

# Episodes in one call. A fixed number compiles once, and makes an episode's bits
# independent of how many others are played with it.
_LANES = 50


@compiled("model", "reward")
def _scan(
    model: PolicyModel,
    reward: str,
    normaliser: Normaliser,
    weights: jax.Array,
    starts: jax.Array,
    noise: jax.Array,
    tasks: jax.Array,
    task_values: jax.Array,
    initial_hidden: jax.Array | None,
) -> dict[str, jax.Array]:
    params = model.unpack(weights, normaliser)
    task = dict(zip(CARTPOLE, tasks.T, strict=True))

    def advance(before: Any, step_noise: jax.Array) -> Any:
        state, paid, alive, carry = before
        step, carry = model.step(jnp, params, carry, Timestep(state, paid, task_values), step_noise)
        state = jnp.where(alive[:, None], cartpole.advance(jnp, state, step.action[:, 0] == 1, task), state)
        paid, ended = cartpole.outcome(jnp, state, task, reward)
        assert step.dist_params
        # With two options, one difference holds the distribution, and costs less than a softmax.
        margin = step.dist_params[0][:, 1] - step.dist_params[0][:, 0]
        return (state, paid, alive & ~ended, carry), (step._replace(dist_params=None), margin, paid, alive)

    start = (
        starts,
        jnp.zeros(_LANES),
        jnp.ones(_LANES, bool),
        model.initial_carry(jnp, _LANES, initial_hidden),
    )
    (state, paid, survived, carry), columns = jax.lax.scan(advance, start, noise.swapaxes(0, 1))
    steps, margins, rewards, alive = jax.tree.map(lambda column: column.swapaxes(0, 1), columns)
    last = model.observe(jnp, params, carry, Timestep(state, paid, task_values))[0]
    played = {
        "observations": jnp.concatenate([steps.observation, last.observation[:, None]], axis=1),
        "actions": steps.action,
        "log_probs": jax.nn.log_sigmoid(jnp.where(steps.action[..., 0] == 1, margins, -margins)),
        "rewards": rewards,
        "lengths": alive.sum(axis=1),
        "terminated": ~survived,
    }
    if model.hidden_size:
        played["carries"] = jnp.concatenate([steps.hidden, last.hidden[:, None]], axis=1)
    return played


def _started(
    reward: str, horizon: int, policies: PolicyBatch, specs: Sequence[EpisodeSpec]
) -> dict[str, jax.Array]:
    """Spare lanes repeat the last episode."""
    lanes = np.minimum(np.arange(_LANES), len(specs) - 1)

    def in_lanes(rows: Any) -> np.ndarray:
        return np.asarray(rows, np.float32)[lanes]

    seeds, rngs = zip(*(spec.randomness() for spec in specs), strict=True)
    tasks = [spec.task for spec in specs]
    parameters = [[task.parameters.get(name, p.nominal) for name, p in CARTPOLE.items()] for task in tasks]
    noise = policies.noise(rngs, horizon)
    columns = _scan(
        policies.model,
        reward,
        policies.normaliser,
        in_lanes(policies.weights),
        in_lanes([cartpole.start(seed) for seed in seeds]),
        noise if len(specs) == _LANES else noise[lanes],
        in_lanes(parameters),
        in_lanes(policies.task_values(tasks)),
        None if policies.initial_hidden is None else policies.initial_hidden[lanes],
    )
    return dict(columns)


def play_cartpole(reward: str, horizon: int, policies: PolicyBatch, specs: Sequence[EpisodeSpec]) -> Parts:
    # JAX plays one group on its own thread while the next group's randomness is drawn.
    groups = slices(len(specs), _LANES)
    calls = [_started(reward, horizon, policies.rows(rows), specs[rows]) for rows in groups]
    played = Trajectory.blank(len(specs), horizon, policies.model)
    for rows, call in zip(groups, calls, strict=True):
        for name, column in call.items():
            getattr(played, name)[rows] = np.asarray(column)[: len(specs[rows])]
    broken = ~np.isfinite(played.observations[:, -1]).all(axis=1)
    played.faults[broken] = "the environment reached a state that is not finite"
    yield played
