"""A recurrent latent model (an RSSM), and the actor that reads its state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epic_rl.policies.heads import Array, Head
from epic_rl.policies.network import Actor, Layers, Perceptron
from epic_rl.policies.parts import Units, action_code, joined, random_choice, rng_from, split
from epic_rl.policies.settings import LatentSettings

_LEAST_SPREAD = 0.1
_UNIFORM_SHARE = 0.01  # keeps every KL between latents finite


class Belief(NamedTuple):
    recurrent: Array
    latent: Array

    def features(self, xp: Any) -> Array:
        return xp.concatenate(self, axis=-1)


@dataclass(frozen=True)
class LatentModel:
    inputs: int
    head: Head
    settings: LatentSettings

    @property
    def latent_width(self) -> int:
        return self.settings.latents * self.settings.classes

    @property
    def features(self) -> int:
        return self.settings.recurrent + self.latent_width

    def mlp(self, inputs: int, outputs: int) -> Perceptron:
        return Perceptron((inputs, *self.settings.hidden, outputs), relu=True)

    @property
    def networks(self) -> dict[str, Perceptron]:
        """Those that acting needs."""
        return {
            "gru": Perceptron((self.features + self.head.outputs, 3 * self.settings.recurrent)),
            "posterior": self.mlp(self.settings.recurrent + self.inputs, self.latent_width),
            "actor": self.mlp(self.features, self.head.outputs + self.head.spreads),
        }

    @property
    def sizes(self) -> dict[str, int]:
        return Units.sizes(self.inputs) | {"ready": 1} | {name: n.size for name, n in self.networks.items()}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def initial(self, rng: np.random.Generator, action_std: float) -> np.ndarray:
        parts = {name: np.zeros(size) for name, size in self.sizes.items()}
        for name, network in self.networks.items():
            parts[name] = network.initial(rng, output_gain=0.01 if name == "actor" else 1.0)
        return joined(parts, self.sizes)

    def blank(self, xp: Any, count: int) -> Belief:
        return Belief(
            *(xp.zeros((count, n), np.float32) for n in (self.settings.recurrent, self.latent_width))
        )

    def advance(self, xp: Any, gru: Layers, belief: Belief, actions: Array) -> Array:
        """The next recurrent state."""
        sums = self.networks["gru"].apply(xp, gru, xp.concatenate([*belief, actions], axis=-1))
        reset, candidate, update = xp.split(sums, 3, axis=-1)
        share = _sigmoid(xp, update - 1)
        return share * xp.tanh(_sigmoid(xp, reset) * candidate) + (1 - share) * belief.recurrent

    def posterior(self, xp: Any, layers: Layers, recurrent: Array, scaled_inputs: Array) -> Array:
        both = xp.concatenate([recurrent, scaled_inputs], axis=-1)
        return self.probabilities(xp, self.networks["posterior"].apply(xp, layers, both))

    def probabilities(self, xp: Any, logits: Array) -> Array:
        """As (..., latent, class)."""
        grouped = logits.reshape(*logits.shape[:-1], self.settings.latents, self.settings.classes)
        weights = xp.exp(xp.clip(grouped, -20.0, 20.0))
        shares = weights / weights.sum(axis=-1, keepdims=True)
        return (1 - _UNIFORM_SHARE) * shares + _UNIFORM_SHARE / self.settings.classes

    def sample(self, xp: Any, probabilities: Array, uniform: Array) -> Array:
        """One-hot classes, from a uniform number for each latent."""
        chosen = xp.sum(xp.cumsum(probabilities, axis=-1)[..., :-1] < uniform[..., None], axis=-1)
        return (chosen[..., None] == xp.arange(self.settings.classes)).astype(np.float32)

    def intent(self, xp: Any, actor: Layers, features: Array) -> tuple[Array, Array]:
        """The outputs and log standard deviations that the head chooses from."""
        outputs = self.networks["actor"].apply(xp, actor, features)
        if not self.head.spreads:
            return outputs, None
        means, spreads = xp.split(outputs, 2, axis=-1)
        widest = 2 * self.settings.action_std
        return xp.tanh(means), xp.log(_LEAST_SPREAD + widest * _sigmoid(xp, spreads))

    def actor(self, weights: np.ndarray) -> Actor:
        parts = split(weights, self.sizes)
        if parts["ready"][0] > 0.5:
            return _Believer(self, parts)
        return lambda inputs, noise, mask: random_choice(self.head, noise, mask)


def _sigmoid(xp: Any, values: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(values / 2)


class _Believer:
    """One episode's actor."""

    def __init__(self, model: LatentModel, parts: Mapping[str, np.ndarray]) -> None:
        self._model, self._units = model, Units.of(parts)
        self._layers = {name: network.unpack(parts[name]) for name, network in model.networks.items()}
        self._belief, self._action = model.blank(np, 1), np.zeros((1, model.head.outputs), np.float32)
        self._rng: np.random.Generator | None = None

    def __call__(self, inputs: Array, noise: Array, mask: Array) -> np.ndarray:
        model, layers = self._model, self._layers
        self._rng = self._rng or rng_from(noise)
        recurrent = model.advance(np, layers["gru"], self._belief, self._action)
        probabilities = model.posterior(np, layers["posterior"], recurrent, self._units.scaled(np, inputs))
        latent = model.sample(np, probabilities, self._rng.random((1, model.settings.latents)))
        self._belief = Belief(recurrent, latent.reshape(1, -1))
        intent = model.intent(np, layers["actor"], self._belief.features(np))
        choice = model.head.choose(np, *intent, noise, mask)
        self._action = action_code(np, model.head, choice)
        return choice[0]
