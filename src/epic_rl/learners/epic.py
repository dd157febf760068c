"""Algorithm 1: approach arg min U with many clipped steps on a block's episodes."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.guarantees.kl import gaussian_kl
from epic_rl.learners import posterior
from epic_rl.learners.advantages import generalised_advantages, mean_and_spread, played_steps
from epic_rl.learners.gaussian import GaussianLearner
from epic_rl.learners.protocol import BoundTarget, Experience, Setup
from epic_rl.learners.settings import EpicSettings
from epic_rl.policies.blueprint import require_weights_fit
from epic_rl.policies.network import Network, Perceptron
from epic_rl.policies.normaliser import Moments, Normaliser
from epic_rl.policies.world import Gaussian
from epic_rl.seeding import Use

# A minibatch is made of runs of this many steps from one episode each. The steps of a run
# share their weights, so the network is a few matrix products and not one for each step.
_RUN = 32
_GRADIENT_LIMIT = 0.5
_VALUE_SCALE_RATE = 0.1


class _Design(NamedTuple):
    """What the compiled update is specialised to."""

    network: Network
    critic: Perceptron
    noise: str
    settings: EpicSettings


class _Situation(NamedTuple):
    """What holds still during one update."""

    played_with: Normaliser
    normaliser: Normaliser
    task_normaliser: Normaliser
    prior: Gaussian
    tasks: float
    snapshot: Gaussian
    kl_price: float
    pace: float
    value_scale_rate: float


class Epic(GaussianLearner):
    unit: Literal["task", "block"] = "task"
    settings: EpicSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # The critic only trains, so it may see the parameters that the policy does not.
        # With those it has no need of a GRU's state, and the policy learns far sooner without.
        senses = self.blueprint.senses
        inputs = senses.size + (setup.task_parameters - senses.units if setup.task_parameters else 0)
        critic = Perceptron((inputs, *self.settings.critic_hidden, 1))
        require_weights_fit(critic.size, "critic_hidden")
        self._design = _Design(self.blueprint.network, critic, self.blueprint.settings.noise, self.settings)
        trained = {"critic": critic.initial(setup.seeds.rng(Use.INITIAL, episode=1), output_gain=0.1)}
        self._state |= trained | posterior.fresh_adam(trained)
        self._state["value_scale"] = np.array([0.0, 1.0], np.float32)
        self._state["task_moments"] = Moments.empty(setup.task_parameters).to_array()

    def _learn(
        self, experience: Experience, moments: Moments, pace: float, target: BoundTarget | None
    ) -> Mapping[str, Any]:
        world, episodes, updates = self.world, experience.episodes, int(self._state["updates"])
        task_moments = Moments.from_array(self._state["task_moments"]).including(experience.task_numbers)
        price = 0.0
        if target is not None:
            price = target.price(gaussian_kl(*world.weights, *target.prior), episodes.returns)
        situation = _Situation(
            played_with=world.normaliser,
            normaliser=moments.normaliser(self.blueprint.scaled),
            task_normaliser=task_moments.normaliser(),
            prior=self.prior,
            tasks=len(episodes.lengths) / self.setup.draws,
            snapshot=self.prior if target is None else target.prior,
            kl_price=self.settings.bound_weight * price,
            pace=pace,
            value_scale_rate=max(_VALUE_SCALE_RATE, 1 / (updates + 1)),
        )
        picks = self._minibatches(episodes.lengths, self.setup.seeds.rng(Use.UPDATE, updates))
        state = self._trained("mean", "rho", "critic", "value_scale")
        learned = _improve(self._design, state, self._batch(experience), situation, *picks)
        return dict(learned, task_moments=task_moments.to_array())

    def _minibatches(
        self, lengths: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        """The episode of each run, its steps, and how many minibatches to use.

        Every played step is equally likely, and a minibatch is spread evenly over the block.
        """
        settings, total = self.settings, int(lengths.sum())
        per_epoch = max(1.0, total / settings.minibatch)
        count = min(settings.max_updates, math.ceil(settings.epochs * per_epoch))
        runs = settings.minibatch // _RUN
        places = (np.arange(runs) + rng.random((count, runs))) * (total / runs)
        episodes = np.zeros((settings.max_updates, runs), np.int32)
        episodes[:count] = np.searchsorted(np.cumsum(lengths)[:-1], places, side="right")
        steps = np.zeros((settings.max_updates, runs, _RUN), np.int32)
        strata = (np.arange(_RUN) + rng.random((count, runs, _RUN))) / _RUN
        spans = lengths[episodes[:count], None]
        steps[:count] = strata * spans
        if self.blueprint.network.gru:  # it learns from consecutive steps, which wrap round at the end
            steps[:count] = ((strata[..., :1] * _RUN * spans).astype(int) + np.arange(_RUN)) % spans
        return episodes, steps, count


def _values(critic: Perceptron, weights: jax.Array, inputs: jax.Array, tasks: jax.Array) -> jax.Array:
    tasks = jnp.broadcast_to(tasks[:, None], (*inputs.shape[:2], tasks.shape[-1]))
    seen = inputs[..., : critic.widths[0] - tasks.shape[-1]]
    rows = jnp.concatenate([seen, tasks], axis=-1).reshape(-1, critic.widths[0])
    return critic.apply(jnp, critic.unpack(weights), rows).reshape(inputs.shape[:2])


def _rescaled(critic: Perceptron, weights: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    """Rewrite the last layer so that the critic predicts the same under a new (mean, spread)."""
    last_layer = critic.widths[-2] + 1
    weights = weights.at[-last_layer:].multiply(old[1] / new[1])
    return weights.at[-1].add((old[0] - new[0]) / new[1])


def _limited(gradients: dict[str, jax.Array], *names: str) -> dict[str, jax.Array]:
    norm = jnp.sqrt(sum(jnp.sum(gradients[name] ** 2) for name in names))
    return {name: gradients[name] * (_GRADIENT_LIMIT / jnp.maximum(norm, _GRADIENT_LIMIT)) for name in names}


@compiled("design")
def _improve(
    design: _Design,
    state: dict[str, jax.Array],
    batch: dict[str, Any],
    now: _Situation,
    picked_episodes: jax.Array,
    picked_steps: jax.Array,
    count: jax.Array,
) -> dict[str, jax.Array]:
    network, critic, noise, settings = design
    played = played_steps(batch["lengths"], batch["rewards"].shape[1])
    tasks = now.task_normaliser.apply(jnp, batch["task_numbers"])
    inputs = now.normaliser.apply(jnp, batch["inputs"])

    old_scale = state["value_scale"]
    values = old_scale[0] + old_scale[1] * _values(critic, state["critic"], inputs, tasks)
    advantages = generalised_advantages(
        batch["rewards"],
        values,
        batch["lengths"],
        batch["terminated"],
        settings.discount,
        settings.gae_lambda,
    )
    targets = advantages + values[:, :-1]
    scale = old_scale + now.value_scale_rate * (jnp.stack(mean_and_spread(targets, played)) - old_scale)
    scale = scale.at[1].max(1e-3 * jnp.abs(scale[0]) + 1e-6)
    centre, spread = mean_and_spread(advantages, played)
    # The surrogate is a mean over steps of standardised advantages; this many of its units
    # make one unit of an episode's return.
    per_return = 1 / (spread * jnp.mean(batch["lengths"], where=batch["lengths"] > 0))

    std = posterior.std_of(jnp, state["mean"], state["rho"], noise)
    behaviour = state["mean"] + std * batch["weight_noise"]
    seen = now.played_with.apply(jnp, batch["inputs"][:, :-1])
    samples = {
        "inputs": inputs,
        "choices": batch["choices"],
        "masks": batch["masks"],
        "log_probs": network.judge(jnp, behaviour, seen, batch["choices"], batch["masks"])[0],
        "advantages": (advantages - centre) / spread,
        "targets": (targets - scale[0]) / scale[1],
    }

    def loss(trained: dict[str, jax.Array], episodes: jax.Array, sample: dict[str, Any]) -> jax.Array:
        mean = trained["mean"]
        std = posterior.std_of(jnp, mean, trained["rho"], noise)
        weights = mean + std * batch["weight_noise"][episodes]
        steps = sample["steps"]
        sensed = network.replayed(weights, sample["inputs"], inputs[episodes, steps[:, 0] - 1], steps)
        log_probs, entropy = network.judge(jnp, weights, sensed, sample["choices"], sample["masks"])
        ratio = jnp.exp(jnp.minimum(log_probs - sample["log_probs"], 10.0))
        clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        gain = jnp.mean(jnp.minimum(ratio * sample["advantages"], clipped * sample["advantages"]))
        penalty = settings.prior_weight * posterior.prior_penalty(mean, std, now.prior, now.tasks)
        penalty += now.kl_price * per_return * posterior.kl(mean, std, now.snapshot)
        errors = _values(critic, trained["critic"], sample["inputs"], tasks[episodes]) - sample["targets"]
        return penalty - gain - settings.entropy_weight * jnp.mean(entropy) + jnp.mean(errors**2) / 2

    rate = settings.learning_rate * now.pace
    rates = {"mean": rate, "rho": rate, "critic": settings.critic_learning_rate}

    def step(index: jax.Array, state: dict[str, jax.Array]) -> dict[str, jax.Array]:
        episodes, steps = picked_episodes[index], picked_steps[index]
        sample = jax.tree.map(lambda column: column[episodes[:, None], steps], samples) | {"steps": steps}
        gradients = jax.grad(loss)({name: state[name] for name in rates}, episodes, sample)
        return posterior.adam_step(
            state, _limited(gradients, "mean", "rho") | _limited(gradients, "critic"), rates
        )

    state = state | {"critic": _rescaled(critic, state["critic"], old_scale, scale), "value_scale": scale}
    improved: dict[str, jax.Array] = jax.lax.fori_loop(0, count, step, state)
    return improved
