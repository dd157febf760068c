"""A recurrent latent model (an RSSM), and the actor that reads its state."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from epic_rl.methods.baselines.world_model import ActionChooser, ModelSettings, Units, action_code
from epic_rl.nn.distributions import ActionDistribution, Array
from epic_rl.nn.layers import Layers
from epic_rl.nn.network import MLP
from epic_rl.rl.optimisers import Arrays
from epic_rl.schema import Whole, Widths

_LEAST_STD = 0.1
_UNIFORM_SHARE = 0.01  # keeps every KL between latents finite


class LatentSettings(ModelSettings):
    kind: Literal["latent"] = "latent"  # type: ignore[assignment]
    hidden: Widths = (64,)
    recurrent: Annotated[Whole, Field(ge=1, le=4096)] = 48
    latents: Annotated[Whole, Field(ge=1, le=64)] = 16
    classes: Annotated[Whole, Field(ge=2, le=64)] = 8

    def world_model(self, inputs: int, distribution: ActionDistribution) -> "LatentModel":
        return LatentModel(inputs, distribution, self)


class Belief(NamedTuple):
    recurrent: Array
    latent: Array

    def features(self, xp: Any) -> Array:
        return xp.concatenate(self, axis=-1)


@dataclass(frozen=True)
class LatentModel:
    inputs: int
    distribution: ActionDistribution
    settings: LatentSettings

    @property
    def latent_width(self) -> int:
        return self.settings.latents * self.settings.classes

    @property
    def features(self) -> int:
        return self.settings.recurrent + self.latent_width

    def mlp(self, inputs: int, outputs: int) -> MLP:
        return MLP((inputs, *self.settings.hidden, outputs), relu=True)

    @property
    def networks(self) -> dict[str, MLP]:
        """Those that acting needs."""
        return {
            "gru": MLP((self.features + self.distribution.outputs, 3 * self.settings.recurrent)),
            "posterior": self.mlp(self.settings.recurrent + self.inputs, self.latent_width),
            "actor": self.mlp(self.features, self.distribution.outputs + self.distribution.log_stds),
        }

    @property
    def sizes(self) -> dict[str, int]:
        networks = {name: network.size for name, network in self.networks.items()}
        return Units.sizes(self.inputs) | {"ready": 1} | networks

    def initial(self, rng: np.random.Generator) -> Arrays:
        return {
            name: network.initial(rng, output_gain=0.01 if name == "actor" else 1.0)
            for name, network in self.networks.items()
        }

    def blank(self, xp: Any, count: int) -> Belief:
        return Belief(
            recurrent=xp.zeros((count, self.settings.recurrent), np.float32),
            latent=xp.zeros((count, self.latent_width), np.float32),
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

    def dist_params(self, xp: Any, actor: Layers, features: Array) -> tuple[Array, Array]:
        """The outputs and log standard deviations that the action is drawn with."""
        outputs = self.networks["actor"].apply(xp, actor, features)
        if not self.distribution.log_stds:
            return outputs, None
        means, log_stds = xp.split(outputs, 2, axis=-1)
        widest = 2 * self.settings.action_std
        return xp.tanh(means), xp.log(_LEAST_STD + widest * _sigmoid(xp, log_stds))

    def controller(self, parts: Arrays, rng: np.random.Generator) -> ActionChooser:
        return _LatentController(self, parts, rng)


def _sigmoid(xp: Any, values: Array) -> Array:
    return 0.5 + 0.5 * xp.tanh(values / 2)


class _LatentController:
    def __init__(self, model: LatentModel, parts: Arrays, rng: np.random.Generator) -> None:
        self._model = model
        self._units = Units.of(parts)
        self._rng = rng
        self._layers = {name: network.unpack(parts[name]) for name, network in model.networks.items()}
        self._belief = model.blank(np, 1)
        self._action = np.zeros((1, model.distribution.outputs), np.float32)

    def __call__(self, inputs: Array, noise: Array, mask: Array) -> np.ndarray:
        model = self._model
        layers = self._layers
        recurrent = model.advance(np, layers["gru"], self._belief, self._action)
        probabilities = model.posterior(np, layers["posterior"], recurrent, self._units.scaled(np, inputs))
        latent = model.sample(np, probabilities, self._rng.random((1, model.settings.latents)))
        self._belief = Belief(recurrent, latent.reshape(1, -1))
        dist_params = model.dist_params(np, layers["actor"], self._belief.features(np))
        action = model.distribution.sample(np, *dist_params, noise, mask)
        self._action = action_code(np, model.distribution, action)
        return action[0]
