"""Proximal policy optimisation. On a stream of tasks it is `multitask`: PPO with domain randomisation."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from epic_rl.compiling import compiled
from epic_rl.methods.base import MethodSpec, Setup, Tuned, UpdateContext
from epic_rl.methods.on_policy import PAPER_SETTINGS, GradientLearner, GradientSettings
from epic_rl.nn.distributions import Array
from epic_rl.nn.network import MLP, Network, require_weights_fit
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.rl.advantages import (
    explained_variance,
    generalised_advantages,
    mean_and_std,
    played_steps,
    popart_rescale,
    popart_scale,
)
from epic_rl.rl.losses import clipped_surrogate_loss, poisson_loss, positive, squared_error
from epic_rl.rl.optimisers import Arrays, adam_step, clip_norm, global_norm, update_loop, with_adam
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import NonNegative, OpenShare, Positive, Share, Whole, Widths
from epic_rl.seeding import Use

# A minibatch is made of sequences of this many steps from one episode each. A sequence's steps
# share their weights, so the network is a few matrix products and not one for each step.
SEQUENCE_LENGTH = 32
_MAX_GRAD_NORM = 0.5
_MAX_IMPORTANCE_WEIGHT = 2.0
_POPART_RATE = 0.1
_COST_SCALE = 5.0  # a cost critic's output times this is a value
_MINIBATCH_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "grad_norm")


class PpoSettings(GradientSettings):
    epochs: Annotated[Positive, Field(le=1000)] = 10.0
    max_updates: Annotated[Whole, Field(ge=1, le=10_000)] = 400
    minibatch: Annotated[Whole, Field(ge=32, le=16_384, multiple_of=32)] = 256
    clip: OpenShare = 0.2
    gae_lambda: Share = 0.95
    entropy_weight: NonNegative = 0.0
    critic_hidden: Widths = (64, 64)
    critic_learning_rate: Positive = 1e-3


@dataclass(frozen=True)
class PpoObjective:
    """What the compiled update is specialised to."""

    network: Network
    critic: MLP
    settings: Any
    constrained: bool  # it has a cost critic too
    actor_params: ClassVar[tuple[str, ...]] = ("mean",)

    @property
    def critics(self) -> tuple[str, ...]:
        return ("critic", "cost_critic") if self.constrained else ("critic",)

    def actor(self, params: Arrays, noise: Array, priors: Any, per_return: Array) -> tuple[Array, Array]:
        """The weights that go with each row of `noise`, and the penalty on them."""
        return jnp.broadcast_to(params["mean"], noise.shape), 0.0

    def values(self, weights: Array, observations: Array, carries: Array, tasks: Array) -> jax.Array:
        # The critic only trains, so it may see the parameters that the policy does not.
        # With those it has no need of a GRU's state, and the policy learns far sooner without.
        context = (
            jnp.broadcast_to(tasks[:, None], (*carries.shape[:2], tasks.shape[-1])) if tasks.size else carries
        )
        rows = jnp.concatenate([observations, context], axis=-1).reshape(-1, self.critic.widths[0])
        return self.critic.apply(jnp, self.critic.unpack(weights), rows).reshape(observations.shape[:2])

    def loss(
        self, params: Arrays, minibatch: Arrays, priors: Any, per_return: Array
    ) -> tuple[jax.Array, Arrays]:
        network, observations = self.network, minibatch["observations"]
        weights, penalty = self.actor(params, minibatch["weight_noise"], priors, per_return)
        inputs = network.unroll(jnp, weights, observations, minibatch["first_carry"], minibatch["steps"])
        log_probs, entropy = network.evaluate_actions(
            jnp, weights, inputs, minibatch["actions"], minibatch["masks"]
        )
        policy_loss, moved = clipped_surrogate_loss(
            log_probs - minibatch["log_probs"], minibatch["advantages"], self.settings.clip
        )
        values = self.values(params["critic"], observations, minibatch["carries"], minibatch["task"])
        value_loss, entropy = squared_error(values, minibatch["targets"]) / 2, jnp.mean(entropy)
        loss = penalty + policy_loss - self.settings.entropy_weight * entropy + value_loss
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy} | moved
        if not self.constrained:
            return loss, metrics
        costs = self.values(params["cost_critic"], observations, minibatch["carries"], minibatch["task"])
        cost_loss = poisson_loss(positive(costs), minibatch["cost_targets"])
        return loss + cost_loss, metrics | {"cost_loss": cost_loss}


class _UpdateInputs(NamedTuple):
    played_with: Normaliser
    normaliser: Normaliser
    task_normaliser: Normaliser
    priors: Any
    lr_scale: float
    popart_rate: float
    cost_weight: float  # in units of reward


class Ppo(GradientLearner):
    metrics: tuple[str, ...] = (*_MINIBATCH_METRICS, "explained_variance")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        inputs = self.model.encoder.size + (setup.task_parameters or self.model.hidden_size)
        critic = MLP((inputs, *self.settings.critic_hidden, 1))
        require_weights_fit(critic.size, "critic_hidden")
        self.objective = PpoObjective(self.network, critic, self.settings, bool(setup.constraint))
        for number, name in enumerate(self.objective.critics, 1):
            initial = critic.initial(setup.seeds.rng(Use.INITIAL, episode=number), output_gain=0.1)
            self.state |= with_adam({name: initial})
        self.state["value_scale"] = np.array([0.0, 1.0], np.float32)
        self.state["task_moments"] = Moments.empty(setup.task_parameters).to_array()

    def _priors(self, batch: Trajectory, context: UpdateContext) -> Any:
        """What the objective's penalty needs."""

    def _lr_scale(self, progress: float) -> float:
        return float(self.settings.lr_scale(progress))

    def _learn(
        self, batch: Trajectory, normaliser: Normaliser, context: UpdateContext
    ) -> tuple[Arrays, Arrays]:
        updates, observed = int(self.state["updates"]), self.model.encoder.size
        task_moments = Moments.from_array(self.state["task_moments"]).including(batch.extras["task"])
        inputs = _UpdateInputs(
            played_with=self.posterior.normaliser.leading(observed),
            normaliser=normaliser.leading(observed),
            task_normaliser=task_moments.normaliser(),
            priors=self._priors(batch, context),
            lr_scale=self._lr_scale(context.progress),
            popart_rate=max(_POPART_RATE, 1 / (updates + 1)),
            cost_weight=penalty.multiplier * penalty.reward_scale
            if (penalty := context.cost_penalty)
            else 0.0,
        )
        if penalty:
            batch = replace(batch, extras={**batch.extras, "costs": penalty.costs})
        if self.setup.lag:
            batch = replace(batch, extras={**batch.extras, "behaviour_log_probs": batch.log_probs})
        picks = self._minibatches(batch.lengths, self.setup.seeds.rng(Use.UPDATE, updates))
        state = self._trained(*self.objective.actor_params, *self.objective.critics, "value_scale")
        state, metrics = _ppo_update(self.objective, state, self._padded(batch), inputs, *picks)
        return state | {"task_moments": task_moments.to_array()}, metrics

    def _minibatches(
        self, lengths: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The episode of each sequence, its steps, and how many minibatches to use.

        Every played step is equally likely, and a minibatch is spread evenly over the block.
        """
        settings, total, offsets = self.settings, int(lengths.sum()), np.arange(SEQUENCE_LENGTH)
        count = min(settings.max_updates, math.ceil(settings.epochs * max(1.0, total / settings.minibatch)))
        sequences = settings.minibatch // SEQUENCE_LENGTH
        places = (np.arange(sequences) + rng.random((count, sequences))) * (total / sequences)
        episodes = np.zeros((settings.max_updates, sequences), np.int32)
        episodes[:count] = np.searchsorted(np.cumsum(lengths)[:-1], places, side="right")
        steps = np.zeros((*episodes.shape, SEQUENCE_LENGTH), np.int32)
        strata = (offsets + rng.random((count, sequences, SEQUENCE_LENGTH))) / SEQUENCE_LENGTH
        spans = lengths[episodes[:count], None]
        steps[:count] = strata * spans
        if self.network.gru:  # it learns from consecutive steps, which wrap round at the end
            steps[:count] = ((strata[..., :1] * SEQUENCE_LENGTH * spans).astype(int) + offsets) % spans
        return episodes, steps, count


@compiled("objective")
def _ppo_update(
    objective: PpoObjective,
    state: Arrays,
    batch: Arrays,
    now: _UpdateInputs,
    episodes: Array,
    steps: Array,
    count: Array,
) -> tuple[Arrays, Arrays]:
    settings, carries, lengths = objective.settings, batch["carries"], batch["lengths"]
    played = played_steps(lengths, batch["rewards"].shape[1])
    observations = now.normaliser.apply(jnp, batch["observations"])
    tasks = now.task_normaliser.apply(jnp, batch["task"])

    def advantages_of(signal: Array, values: Array) -> jax.Array:
        return generalised_advantages(
            signal, values, lengths, batch["terminated"], settings.discount, settings.gae_lambda
        )

    old_scale = state["value_scale"]
    values = old_scale[0] + old_scale[1] * objective.values(state["critic"], observations, carries, tasks)
    advantages = advantages_of(batch["rewards"], values)
    targets = advantages + values[:, :-1]
    scale = popart_scale(old_scale, targets, played, now.popart_rate)
    goals = {"targets": (targets - scale[0]) / scale[1]}
    if objective.constrained:
        costs = _COST_SCALE * positive(objective.values(state["cost_critic"], observations, carries, tasks))
        cost_advantages = advantages_of(batch["costs"], costs)
        goals["cost_targets"] = (cost_advantages + costs[:, :-1]) / _COST_SCALE
        advantages -= now.cost_weight * cost_advantages
    centre, std = mean_and_std(advantages, played)
    # The surrogate is a mean over steps of standardised advantages; this many of its units
    # make one unit of an episode's return.
    per_return = 1 / (std * jnp.mean(lengths, where=lengths > 0))

    # Computed again and not read from the batch, so that the first ratio is 1 however NumPy rounded.
    current = objective.actor(state, batch["weight_noise"], now.priors, per_return)[0]
    seen = jnp.concatenate(
        [now.played_with.apply(jnp, batch["observations"][:, :-1]), carries[:, :-1]], axis=-1
    )
    columns = {name: batch[name] for name in ("carries", "actions", "masks")} | {
        "observations": observations,
        "log_probs": objective.network.evaluate_actions(jnp, current, seen, batch["actions"], batch["masks"])[
            0
        ],
        "advantages": (advantages - centre) / std,
        **goals,
    }
    if "behaviour_log_probs" in batch:
        # Decoupled PPO (Hilton et al., 2022): the clip stays centred on the current policy.
        log_weights = columns["log_probs"] - batch["behaviour_log_probs"]
        columns["advantages"] *= jnp.minimum(jnp.exp(log_weights), _MAX_IMPORTANCE_WEIGHT)
    rates = dict.fromkeys(objective.actor_params, settings.learning_rate * now.lr_scale)
    rates |= dict.fromkeys(objective.critics, settings.critic_learning_rate)

    def update(state: Arrays, picked: tuple[Array, Array]) -> tuple[Arrays, Arrays]:
        rows, steps = picked
        minibatch = jax.tree.map(lambda column: column[rows[:, None], steps], columns) | {
            "steps": steps,
            "first_carry": carries[rows, steps[:, 0] - 1],
            "weight_noise": batch["weight_noise"][rows],
            "task": tasks[rows],
        }
        params = {name: state[name] for name in rates}
        gradients, metrics = jax.grad(objective.loss, has_aux=True)(params, minibatch, now.priors, per_return)
        clipped = clip_norm(gradients, objective.actor_params, _MAX_GRAD_NORM)
        for name in objective.critics:
            clipped |= clip_norm(gradients, [name], _MAX_GRAD_NORM)
        return adam_step(state, clipped, rates), metrics | {
            "grad_norm": global_norm(gradients, objective.actor_params)
        }

    state = state | {
        "critic": popart_rescale(objective.critic, state["critic"], old_scale, scale),
        "value_scale": scale,
    }
    names = _MINIBATCH_METRICS + ("cost_loss",) * objective.constrained
    state, metrics = update_loop(update, state, (episodes, steps), count, names)
    return state, metrics | {"explained_variance": explained_variance(values[:, :-1], targets, played)}


PPO_DEFAULTS: Tuned = {
    "own": {"learner": {"learning_rate": 1e-3}},
    "cartpole": {
        "learner": {
            "learning_rate": 5e-3,
            "critic_learning_rate": 5e-3,
            "critic_hidden": [32],
            "max_updates": 40,
            "minibatch": 512,
        }
    },
    "lander": {"learner": {"discount": 0.997}},
    "hopper": {"learner": {"discount": 0.995}},  # with less, some seeds learn to sprint and fall
    "ant": {"learner": {"discount": 0.96, "gae_lambda": 0.85, "epochs": 8}},
    "ant-forward-backward": {"train": {"tasks": 6000}, "policy": {"history": "gru"}},
}

MULTITASK = MethodSpec(
    Ppo,
    PpoSettings,
    defaults=[PPO_DEFAULTS],
    paper=[{"all": PAPER_SETTINGS}],
    constrains=True,
    allows_lag=True,
)
