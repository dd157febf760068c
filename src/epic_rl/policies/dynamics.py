"""A Bayesian model of one step, which acts by planning."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from epic_rl.policies.heads import Array, Head
from epic_rl.policies.network import Actor, Perceptron
from epic_rl.policies.parts import Units, joined, random_choice, split
from epic_rl.policies.settings import PlannerSettings


class Prediction(NamedTuple):
    """Of a step's outcome, in its units."""

    mean: Array
    log_variance: Array
    ending: Array  # the logit of termination


@dataclass(frozen=True)
class Dynamics:
    inputs: int
    head: Head
    settings: PlannerSettings

    @property
    def embedding(self) -> int:
        return getattr(self.settings, "embedding", 0)

    @property
    def body(self) -> Perceptron:
        first = self.inputs + self.head.outputs + self.embedding
        return Perceptron((first, *self.settings.hidden, 2 * (self.inputs + 1) + 1), relu=True)

    @property
    def sizes(self) -> dict[str, int]:
        """A planner with no embedding has a second model, which it may consult where the first is unsure."""
        own = {"ready": 1, "embedding": self.embedding, "mean": self.body.size, "std": self.body.size}
        second = {"consults": 1, "second_mean": self.body.size, "second_std": self.body.size}
        return Units.sizes(self.inputs) | own | ({} if self.embedding else second)

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def initial(self, rng: np.random.Generator, action_std: float) -> np.ndarray:
        zeros = {name: np.zeros(size) for name, size in self.sizes.items()}
        return joined(zeros | {"mean": self.body.initial(rng, output_gain=0.1)}, self.sizes)

    def features(self, xp: Any, units: Units, inputs: Array, actions: Array, embedding: Array) -> Array:
        parts = (units.scaled(xp, inputs), actions, embedding)
        return xp.concatenate([xp.broadcast_to(p, (*inputs.shape[:-1], p.shape[-1])) for p in parts], axis=-1)

    def read(self, xp: Any, outputs: Array) -> Prediction:
        width = self.inputs + 1
        log_variance = xp.clip(outputs[..., width:-1], -9.0, 2.0)
        return Prediction(outputs[..., :width], log_variance, outputs[..., -1])

    def actor(self, weights: np.ndarray) -> Actor:
        from epic_rl.policies.planner import Planner  # JAX is slow to import

        parts = split(weights, self.sizes)
        if parts["ready"][0] > 0.5:
            return Planner(self, parts)
        return lambda inputs, noise, mask: random_choice(self.head, noise, mask)
