"""A small GRU against the correlation history, on ant-forward-backward. Run benchmarks.returns first.

The GRU gets the same tasks, PPO settings, step-size schedule and task-aware critic as the default run.
"""

import argparse
from dataclasses import replace
from statistics import mean
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.tables import RUNS, record, task_column
from epic_rl.learners.advantages import generalised_advantages, mean_and_spread, played_steps
from epic_rl.lifetime.life import new_life
from epic_rl.policies.network import Perceptron
from epic_rl.policies.normaliser import Moments
from epic_rl.policies.senses import Senses
from epic_rl.runs.config import resolve
from epic_rl.simulators.choice import simulator_for
from epic_rl.simulators.episodes import Actors
from epic_rl.tasks.task import Trial

FAMILY, UNITS, CHUNK, VALUE_SCALE = "ant-forward-backward", 32, 25, 20.0
SEED = 1
CONFIG = resolve(FAMILY, {"train.seed": SEED})[0]
PPO, OBSERVED, ACTIONS = CONFIG.learner, CONFIG.policy.observed, 8
INPUTS = OBSERVED + 1 + ACTIONS
PARTS = {
    "gates": Perceptron((INPUTS + UNITS, 2 * UNITS)),
    "candidate": Perceptron((INPUTS + UNITS, UNITS)),
    "actor": Perceptron((INPUTS + UNITS, *CONFIG.policy.hidden, ACTIONS)),
    "critic": Perceptron((INPUTS + 1, *PPO.critic_hidden, 1)),
}
OPTIMISER = optax.scale_by_adam(eps=1e-5)


def run(xp, weights, part, *inputs):
    return PARTS[part].apply(xp, PARTS[part].unpack(weights[part]), xp.concatenate(inputs, axis=-1))


def remember(xp, weights, state, inputs):
    keep, reset = xp.split(0.5 + 0.5 * xp.tanh(run(xp, weights, "gates", inputs, state) / 2), 2, axis=-1)
    return keep * state + (1 - keep) * xp.tanh(run(xp, weights, "candidate", inputs, reset * state))


class LastStep(Senses):
    """The observation, the last reward and the last action, in place of the correlations."""

    size = INPUTS

    def sense(self, xp, memory, observation, reward, task):
        return np.concatenate([observation[:, :OBSERVED], reward[:, None], memory.action], axis=-1), memory


class Gru:
    """Stands in for the network while the simulator plays."""

    def __init__(self, head, weights):
        self.head, self.weights = head, jax.tree.map(np.asarray, weights)

    def unpack(self, rows):
        self.state = np.zeros((len(rows), 1, UNITS), np.float32)

    def choose(self, xp, unpacked, inputs, noise, mask):
        self.state = remember(np, self.weights, self.state, inputs)
        return run(np, self.weights, "actor", inputs, self.state) + np.exp(self.weights["log_std"]) * noise


def unroll(weights, start, inputs, choices):
    """The state before each step, and the log-probability of its choice."""

    def step(state, now):
        after = remember(jnp, weights, state, now)
        return after, (state, after)

    before, after = (each.swapaxes(0, 1) for each in jax.lax.scan(step, start, inputs.swapaxes(0, 1))[1])
    means = run(jnp, weights, "actor", inputs, after)
    return before, jax.scipy.stats.norm.logpdf(choices, means, jnp.exp(weights["log_std"])).sum(axis=-1)


def loss(weights, chunk):
    log_probs = unroll(weights, chunk["states"][:, 0], chunk["inputs"], chunk["choices"])[1]
    ratio = jnp.exp(jnp.minimum(log_probs - chunk["log_probs"], 10.0))
    clipped = jnp.clip(ratio, 1 - PPO.clip, 1 + PPO.clip)
    gain = jnp.minimum(ratio * chunk["advantages"], clipped * chunk["advantages"])
    errors = run(jnp, weights, "critic", chunk["inputs"], chunk["goals"])[..., 0] - chunk["targets"]
    return jnp.sum(chunk["played"] * (errors**2 / 2 - gain)) / jnp.maximum(chunk["played"].sum(), 1)


@jax.jit
def improve(weights, adam, inputs, goals, choices, rewards, lengths, terminated, picks, pace):
    played = played_steps(lengths, rewards.shape[1])
    goals = jnp.broadcast_to(goals[:, None, None], (*inputs.shape[:2], 1))
    values = VALUE_SCALE * run(jnp, weights, "critic", inputs, goals)[..., 0]
    advantages = generalised_advantages(rewards, values, lengths, terminated, PPO.discount, PPO.gae_lambda)
    centre, spread = mean_and_spread(advantages, played)
    states, log_probs = unroll(weights, jnp.zeros((len(inputs), UNITS)), inputs[:, :-1], choices)
    steps = {
        "inputs": inputs[:, :-1],
        "goals": goals[:, :-1],
        "choices": choices,
        "states": states,
        "log_probs": log_probs,
        "played": played,
        "advantages": (advantages - centre) / spread,
        "targets": (advantages + values[:, :-1]) / VALUE_SCALE,
    }
    chunks = jax.tree.map(lambda column: column.reshape(-1, CHUNK, *column.shape[2:]), steps)
    rates = dict.fromkeys(weights, pace * PPO.learning_rate) | {"critic": PPO.critic_learning_rate}

    def step(carry, picked):
        weights, adam = carry
        gradients = jax.grad(loss)(weights, jax.tree.map(lambda column: column[picked], chunks))
        directions, adam = OPTIMISER.update(optax.clip_by_global_norm(0.5).update(gradients, ())[0], adam)
        return ({name: weights[name] - rates[name] * directions[name] for name in weights}, adam), None

    return jax.lax.scan(step, (weights, adam), picks)[0]


def train(tasks):
    """The return on each task, before learning from it."""
    life, rng, memory = new_life(CONFIG), np.random.default_rng(0), CONFIG.train.memory
    usual, simulator = life.learner.world.blueprint, simulator_for(life.family)
    head, moments, returns = usual.network.head, Moments.empty(INPUTS), []
    weights = {name: part.initial(rng, 0.01 if name == "actor" else 1.0) for name, part in PARTS.items()}
    weights["gates"][-2 * UNITS : -UNITS] += 2  # begin by keeping the state for many steps
    weights["log_std"] = np.full(ACTIONS, np.log(CONFIG.policy.action_std), np.float32)
    adam, senses = OPTIMISER.init(weights), LastStep(OBSERVED, head, True, ())
    chunks, per_minibatch = memory * life.family.horizon // CHUNK, PPO.minibatch // CHUNK
    for first in range(0, tasks, memory):
        trials = [Trial(life.family.stream.task(life.seeds, first + n), life.seeds) for n in range(memory)]
        blueprint = SimpleNamespace(
            network=Gru(head, weights), senses=senses, actions=usual.actions, has_model=False
        )
        normaliser = moments.normaliser()
        played = simulator.play(trials, Actors(blueprint, normaliser, np.zeros((memory, 0))))
        moments = moments.including(played.inputs[:, :-1][played.played])
        played = replace(played, inputs=normaliser.apply(np, played.inputs))
        goals = np.cos([trial.task.parameters["direction"] for trial in trials])
        order = np.concatenate([rng.permutation(chunks) for _ in range(int(PPO.epochs))])
        batch = (played.inputs, goals, played.choices, played.rewards, played.lengths, played.terminated)
        pace = 1 - first / CONFIG.train.tasks
        weights, adam = improve(weights, adam, *batch, order.reshape(-1, per_minibatch), pace)
        returns += played.returns.tolist()
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4000)
    gru, correlation = train(parser.parse_args().tasks), task_column(RUNS / f"{FAMILY}-{SEED}", "return")
    for end in (len(gru) // 4, len(gru) // 2, len(gru)):
        last = slice(max(0, end - 400), end)
        record("history", {"tasks": end}, {"gru": mean(gru[last]), "correlation": mean(correlation[last])})
