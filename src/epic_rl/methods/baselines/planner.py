"""A Bayesian model of one step, and planning through its draws by the cross-entropy method."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, model_validator

from epic_rl.compiling import compiled
from epic_rl.methods.baselines.world_model import ActionChooser, ModelSettings, Units
from epic_rl.nn.distributions import ActionDistribution, Array, Categorical
from epic_rl.nn.network import MLP
from epic_rl.policies.model import ActionStd
from epic_rl.rl.optimisers import Arrays
from epic_rl.schema import Whole

_MOST_IMAGINED_STEPS = 10_000_000  # in one step of planning
_KEPT_SHARE = 0.1  # of the search's distribution, at each refit
_FIRST_STD = 0.7


class PlannerSettings(ModelSettings):
    kind: Literal["planner"] = "planner"  # type: ignore[assignment]
    action_std: ActionStd = 0.1
    lookahead: Annotated[Whole, Field(ge=1, le=1000)] = 12
    candidates: Annotated[Whole, Field(ge=2, le=10_000)] = 64
    elites: Annotated[Whole, Field(ge=1)] = 6
    rounds: Annotated[Whole, Field(ge=1, le=100)] = 3
    particles: Annotated[Whole, Field(ge=2, le=100)] = 2
    replan_every: Annotated[Whole, Field(ge=1)] = 1

    @model_validator(mode="after")
    def _search_is_possible(self) -> "PlannerSettings":
        if self.elites > self.candidates:
            raise ValueError(f"policy.elites cannot be more than policy.candidates ({self.candidates}).")
        if self.replan_every > self.lookahead:
            raise ValueError(f"policy.replan_every cannot be more than policy.lookahead ({self.lookahead}).")
        most = _MOST_IMAGINED_STEPS // (self.lookahead * self.rounds * self.particles)
        if self.candidates > most:
            raise ValueError(
                f"The plan's search is too large: with this lookahead, rounds and particles, "
                f"{most:,} candidates fit the limit of {_MOST_IMAGINED_STEPS:,} imagined steps."
            )
        return self

    def world_model(self, inputs: int, distribution: ActionDistribution) -> "Dynamics":
        return Dynamics(inputs, distribution, self)


class Prediction(NamedTuple):
    """Of a step's outcome, in its units."""

    mean: Array
    log_variance: Array
    ending: Array  # the logit of termination


@dataclass(frozen=True)
class Dynamics:
    inputs: int
    distribution: ActionDistribution
    settings: PlannerSettings

    @property
    def embedding(self) -> int:
        return getattr(self.settings, "embedding", 0)

    @property
    def body(self) -> MLP:
        first = self.inputs + self.distribution.outputs + self.embedding
        return MLP((first, *self.settings.hidden, 2 * (self.inputs + 1) + 1), relu=True)

    @property
    def sizes(self) -> dict[str, int]:
        """A planner with no embedding has a second model, which it may consult where the first is unsure."""
        size = self.body.size
        sizes = Units.sizes(self.inputs) | {
            "ready": 1,
            "embedding": self.embedding,
            "mean": size,
            "std": size,
        }
        if not self.embedding:
            sizes |= {"consults": 1, "second_mean": size, "second_std": size}
        return sizes

    def initial(self, rng: np.random.Generator) -> Arrays:
        return {"mean": self.body.initial(rng, output_gain=0.1)}

    def features(self, xp: Any, units: Units, inputs: Array, actions: Array, embedding: Array) -> Array:
        parts = (units.scaled(xp, inputs), actions, embedding)
        rows = inputs.shape[:-1]
        return xp.concatenate([xp.broadcast_to(part, (*rows, part.shape[-1])) for part in parts], axis=-1)

    def read(self, xp: Any, outputs: Array) -> Prediction:
        width = self.inputs + 1
        log_variance = xp.clip(outputs[..., width:-1], -9.0, 2.0)
        return Prediction(outputs[..., :width], log_variance, outputs[..., -1])

    def controller(self, parts: Arrays, rng: np.random.Generator) -> ActionChooser:
        return Planner(self, parts, rng)


class Planner:
    """One episode's controller. Each particle keeps its draw of the model for the whole episode."""

    def __init__(self, dynamics: Dynamics, parts: Arrays, rng: np.random.Generator) -> None:
        self._dynamics = dynamics
        self._rng = rng
        self._models = self._drawn_models(parts)
        self._plan = np.tile(_indifferent(dynamics.distribution), (dynamics.settings.lookahead, 1))
        self._coming: list[np.ndarray] = []

    def _drawn_models(self, parts: Arrays) -> dict[str, Any]:
        body = self._dynamics.body
        prefixes = [""]
        if "consults" in parts and parts["consults"][0] > 0.5:
            prefixes.append("second_")
        layers = []
        for prefix in prefixes:
            noise = self._rng.standard_normal((self._dynamics.settings.particles, body.size), np.float32)
            layers.append(body.unpack(parts[f"{prefix}mean"] + parts[f"{prefix}std"] * noise))
        return jax.device_put({"layers": layers, "units": Units.of(parts), "embedding": parts["embedding"]})

    def __call__(self, inputs: Array, noise: Array, mask: Array) -> np.ndarray:
        distribution = self._dynamics.distribution
        if not self._coming:
            self._coming = self._searched(inputs, mask)
        action = self._coming.pop(0)
        if isinstance(distribution, Categorical):
            return distribution.sample(np, action, None, 0.0, mask)
        return np.asarray(action + self._dynamics.settings.action_std * np.ravel(noise))

    def _searched(self, inputs: Array, mask: Array) -> list[np.ndarray]:
        dynamics = self._dynamics
        settings = dynamics.settings
        shape = (settings.rounds, settings.lookahead, settings.candidates)
        proposals = dynamics.distribution.noise(self._rng, math.prod(shape)).reshape(*shape, -1)
        # All candidates meet the same chance events, so that they differ only by their actions.
        chance = self._rng.standard_normal(
            (settings.lookahead, settings.particles, 1, dynamics.inputs + 1), np.float32
        )
        actions, self._plan = _plan(dynamics, self._models, inputs, self._plan, proposals, chance, mask)
        return list(np.asarray(actions))


def _indifferent(distribution: ActionDistribution) -> np.ndarray:
    """One step of a plan that prefers no action."""
    zeros = np.zeros(distribution.outputs, np.float32)
    return distribution.probabilities(np, zeros, None) if isinstance(distribution, Categorical) else zeros


def search(
    score: Callable[[jax.Array], jax.Array],
    distribution: ActionDistribution,
    plan: Array,
    noise: Array,
    elites: int,
    mask: Array,
) -> tuple[jax.Array, jax.Array]:
    """The refitted plan and the last round's best candidate, each as (step, action code).

    `score` maps (step, candidate, code) to a value for each candidate. `mask` binds the first step.
    """

    def refit(carry: Any, noise: jax.Array) -> Any:
        centre, variance = carry
        if isinstance(distribution, Categorical):
            is_later_step = jnp.arange(len(noise)) > 0
            allowed = None if mask is None else is_later_step[:, None, None] | mask
            choices = distribution.sample(jnp, jnp.log(centre)[:, None], None, noise, allowed)
            candidates = distribution.code(jnp, choices)
        else:
            offsets = jnp.sqrt(variance)[:, None] * jnp.clip(noise, -2, 2)
            candidates = jnp.clip(centre[:, None] + offsets, -1, 1)
        scores = jnp.nan_to_num(score(candidates), nan=-jnp.inf)
        _, ranked = jax.lax.top_k(scores, elites)
        best = candidates[:, ranked]
        fitted = (best.mean(axis=1), best.var(axis=1))
        smoothed = jax.tree.map(lambda old, new: new + _KEPT_SHARE * (old - new), carry, fitted)
        return smoothed, best[:, 0]

    (centre, _), winners = jax.lax.scan(refit, (plan, jnp.full_like(plan, _FIRST_STD**2)), noise)
    return centre, winners[-1]


def surer(own: Prediction, second: Prediction) -> Prediction:
    """For each output, the second model's prediction if the first's particles (axis 0) differ more."""
    doubts = jax.tree.map(lambda mine, other: mine.var(axis=0) > other.var(axis=0), own, second)
    either = doubts.mean | doubts.log_variance
    chosen: Prediction = jax.tree.map(jnp.where, Prediction(either, either, doubts.ending), second, own)
    return chosen


@compiled("dynamics")
def _plan(
    dynamics: Dynamics,
    models: dict[str, Any],
    inputs: jax.Array,
    plan: jax.Array,
    proposals: jax.Array,
    chance: jax.Array,
    mask: Array,
) -> tuple[jax.Array, jax.Array]:
    """The codes of the actions to take, and the plan that the next search starts from."""
    settings = dynamics.settings
    distribution = dynamics.distribution
    units = models["units"]
    lanes = (settings.particles, settings.candidates)

    def step(carry: Any, step_inputs: Any) -> Any:
        states, alive, returns = carry
        actions, noise = step_inputs
        features = dynamics.features(jnp, units, states, actions, models["embedding"])
        predictions = [
            dynamics.read(jnp, dynamics.body.apply(jnp, layers, features)) for layers in models["layers"]
        ]
        prediction = surer(*predictions) if len(predictions) > 1 else predictions[0]
        outcome = prediction.mean + jnp.exp(prediction.log_variance / 2) * noise
        outcome = units.outcome_shift + units.outcome_std * outcome
        survives = jax.nn.sigmoid(-prediction.ending)
        return (states + outcome[..., :-1], alive * survives, returns + alive * outcome[..., -1]), None

    def score(candidates: jax.Array) -> jax.Array:
        start = (jnp.broadcast_to(inputs, (*lanes, dynamics.inputs)), jnp.ones(lanes), jnp.zeros(lanes))
        (_, _, returns), _ = jax.lax.scan(step, start, (candidates, chance))
        return returns.mean(axis=0)

    centre, winner = search(score, distribution, plan, proposals, settings.elites, mask)
    taken = settings.replan_every
    later = jnp.concatenate([centre[taken:], np.tile(_indifferent(distribution), (taken, 1))])
    if isinstance(distribution, Categorical):
        # Unlike a Gaussian's spread, probabilities cannot be reset without losing the plan.
        return winner[:taken], (later + _indifferent(distribution)) / 2
    return centre[:taken], later
