"""SAC's critics: what they read, and the values that they give."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.nn.distributions import ActionDistribution, Array, Categorical, DistParams
from epic_rl.nn.network import MLP, require_weights_fit
from epic_rl.policies.actions import BoxActions
from epic_rl.policies.model import PolicyModel
from epic_rl.rl.losses import squashed_log_prob

Link = Callable[[Array], jax.Array]  # from a critic's output to its value

# These are also keys of stored checkpoints and policy files.
REWARD_CRITICS = ("critic1", "critic2")
COST_CRITIC = "cost_critic"


def target_of(critic: str) -> str:
    return f"{critic}_target"


class Critic(NamedTuple):
    """The critics' network. Continuous actions are inputs, and each discrete option has an output."""

    network: MLP
    distribution: ActionDistribution
    squashed: tuple[bool, ...]  # for each continuous action; empty for discrete ones

    @classmethod
    def build(cls, model: PolicyModel, inputs: int, hidden: Sequence[int], rms_norm: bool) -> "Critic":
        if isinstance(model.codec, BoxActions):
            squashed = tuple(model.codec.squashed.tolist())
            widths = (inputs + len(squashed), *hidden, 1)
        else:
            squashed = ()
            widths = (inputs, *hidden, model.distribution.outputs)
        network = MLP(widths, relu=True, rms_norm=rms_norm)
        require_weights_fit(network.size, "critic_hidden")
        return cls(network, model.distribution, squashed)

    def encode(self, actions: Array) -> Array:
        """Played actions, in the form that `q_value` takes."""
        return actions if self.squashed else self.distribution.code(jnp, actions)

    def q_value(self, weights: Array, inputs: Array, actions: Array, link: Link = jnp.asarray) -> jax.Array:
        """Discrete `actions` are a probability for each option."""
        if not self.squashed:
            option_values = link(self.network.apply(jnp, self.network.unpack(weights), inputs))
            return jnp.sum(actions * option_values, axis=-1)
        bounded = jnp.where(np.array(self.squashed), jnp.tanh(actions), actions)
        inputs = jnp.concatenate([inputs, bounded], axis=-1)
        return link(self.network.apply(jnp, self.network.unpack(weights), inputs)[:, 0])

    def value_and_entropy(
        self,
        critics: Sequence[Array],
        inputs: Array,
        dist_params: DistParams,
        masks: Array,
        noise: Array,
        link: Link = jnp.asarray,
    ) -> tuple[jax.Array, jax.Array]:
        """The least of the critics' values of the actor's action, and the actor's entropy."""
        outputs, log_std = dist_params
        if isinstance(self.distribution, Categorical):
            actions = self.distribution.probabilities(jnp, outputs, masks)
            entropy = self.distribution.entropy(jnp, outputs, log_std, masks)
        else:
            actions = outputs + jnp.exp(log_std) * noise
            entropy = -squashed_log_prob(jnp, actions, log_std, noise, np.array(self.squashed))
        values = [self.q_value(weights, inputs, actions, link) for weights in critics]
        return reduce(jnp.minimum, values), entropy

    def scaled(self, weights: np.ndarray, factor: float) -> np.ndarray:
        """Weights that give every output times the factor."""
        last_hidden, outputs = self.network.widths[-2:]
        weights = weights.copy()
        weights[-(last_hidden + 1) * outputs :] *= factor
        return weights

    def shifted(self, weights: np.ndarray, offset: float) -> np.ndarray:
        """Weights that give every value plus the offset."""
        choices = 1 if self.squashed else self.distribution.width  # a value is the sum over those
        weights = weights.copy()
        weights[-self.network.widths[-1] :] += offset / choices
        return weights
