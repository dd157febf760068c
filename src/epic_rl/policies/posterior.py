"""The world policy's numbers: a Gaussian over a policy model's weights, and a normaliser."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.nn.normaliser import Moments, Normaliser
from epic_rl.policies.model import PolicyModel
from epic_rl.seeding import Purpose, Seeds, Use

# Multiplicative noise would give a weight of zero no variance at all, and so an infinite KL.
LEAST_STD = 1e-6


class Gaussian(NamedTuple):
    """A diagonal Gaussian over weights."""

    mean: np.ndarray
    std: np.ndarray

    def at(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + self.std * noise

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(len(self.mean), dtype=np.float32)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.at(self.noise(rng))


@dataclass(frozen=True)
class WeightPosterior:
    """All that decides how the agent behaves. It never changes: learning makes a new one."""

    model: PolicyModel
    weights: Gaussian
    moments: Moments
    # The training seeds of every run that shaped it, oldest first.
    lineage: tuple[int, ...]
    # For a method that stores one. Adaptation goes on from it, and so does a run that starts from this.
    critic: Mapping[str, np.ndarray] = field(default_factory=dict)
    splits: tuple[str, ...] = ()  # of every table of tasks that shaped it
    # What else its learner had learned, for a run that starts from it. It has no part in acting.
    carried: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def normaliser(self) -> Normaliser:
        return self.moments.normaliser(self.model.scaled)

    @property
    def training_seeds(self) -> Seeds:
        return Seeds(self.lineage[-1], Purpose.TRAIN, generation=len(self.lineage) - 1)

    def collapsed(self, weights: np.ndarray) -> "WeightPosterior":
        """One that is, as nearly as a Gaussian can be, a single set of weights."""
        return replace(self, weights=Gaussian(weights, np.full_like(weights, LEAST_STD)))

    def draw(self, seed: int) -> np.ndarray:
        return self.weights.draw(Seeds(seed, Purpose.SAMPLE).rng(Use.WEIGHTS))

    def draw_for(self, spec: EpisodeSpec) -> np.ndarray:
        return self.weights.draw(spec.seeds.rng(Use.WEIGHTS, spec.task.index, spec.episode))


def initial_posterior(
    model: PolicyModel, seed: int, inherited: WeightPosterior | None = None
) -> WeightPosterior:
    if inherited:
        inherited.model.require_spaces(model.observation_space, model.action_space, "the new run")
        return replace(inherited, lineage=(*inherited.lineage, seed), carried={})
    mean = model.initial_weights(Seeds(seed, Purpose.TRAIN).rng(Use.INITIAL))
    scale = np.abs(mean) if model.settings.noise == "multiplicative" else np.ones_like(mean)
    weights = Gaussian(mean, np.maximum(model.settings.sigma * scale, LEAST_STD))
    return WeightPosterior(model, weights, Moments.empty(len(model.scaled)), lineage=(seed,))
