"""Planning by the cross-entropy method, through models that are drawn from a posterior."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from epic_rl.compiling import compiled
from epic_rl.policies.dynamics import Dynamics, Prediction
from epic_rl.policies.heads import Array, CategoricalHead, Head
from epic_rl.policies.parts import Units, rng_from

_KEPT_SHARE = 0.1  # of the search's distribution, at each refit
_FIRST_SPREAD = 0.7


class Planner:
    """One episode's actor. Each particle keeps its draw of the model for the whole episode."""

    def __init__(self, dynamics: Dynamics, parts: Mapping[str, np.ndarray]) -> None:
        self._dynamics, self._parts = dynamics, parts
        self._rng: np.random.Generator | None = None
        self._plan = np.tile(_indifferent(dynamics.head), (dynamics.settings.lookahead, 1))

    def _drawn_models(self, rng: np.random.Generator) -> dict[str, Any]:
        parts, shape = self._parts, (self._dynamics.settings.particles, self._dynamics.body.size)
        names = ("", "second_") if parts.get("consults", [0])[0] > 0.5 else ("",)
        draws = [parts[f"{n}mean"] + parts[f"{n}std"] * rng.standard_normal(shape, np.float32) for n in names]
        layers = [self._dynamics.body.unpack(draw) for draw in draws]
        return jax.device_put({"layers": layers, "units": Units.of(parts), "embedding": parts["embedding"]})

    def __call__(self, inputs: Array, noise: Array, mask: Array) -> np.ndarray:
        dynamics, head, settings = self._dynamics, self._dynamics.head, self._dynamics.settings
        if self._rng is None:
            self._rng = rng_from(noise)
            self._models = self._drawn_models(self._rng)
        search = (settings.rounds, settings.lookahead, settings.candidates, head.outputs)
        proposals = head.noise(self._rng, int(np.prod(search[:-1]))).reshape(search)
        # All candidates meet the same chance events, so that they differ only by their actions.
        chance = self._rng.standard_normal(
            (settings.lookahead, settings.particles, 1, dynamics.inputs + 1), np.float32
        )
        action, self._plan = _plan(dynamics, self._models, inputs, self._plan, proposals, chance, mask)
        if isinstance(head, CategoricalHead):
            return head.choose(np, np.asarray(action), None, 0.0, mask)
        return np.asarray(action) + settings.action_std * np.ravel(noise)


def _indifferent(head: Head) -> np.ndarray:
    zeros = np.zeros(head.outputs, np.float32)
    return head.probabilities(np, zeros, None) if isinstance(head, CategoricalHead) else zeros


def search(
    score: Callable[[jax.Array], jax.Array], head: Head, plan: Array, noise: Array, elites: int, mask: Array
) -> tuple[jax.Array, jax.Array]:
    """The refitted plan and the last round's best candidate, each as (step, action code).

    `score` maps (step, candidate, code) to a value for each candidate. `mask` binds the first step.
    """

    def refit(carry: Any, noise: jax.Array) -> Any:
        centre, variance = carry
        if isinstance(head, CategoricalHead):
            allowed = None if mask is None else (jnp.arange(len(noise)) > 0)[:, None, None] | mask
            candidates = head.code(jnp, head.choose(jnp, jnp.log(centre)[:, None], None, noise, allowed))
        else:
            offsets = jnp.sqrt(variance)[:, None] * jnp.clip(noise, -2, 2)
            candidates = jnp.clip(centre[:, None] + offsets, -1, 1)
        best = candidates[:, jax.lax.top_k(jnp.nan_to_num(score(candidates), nan=-jnp.inf), elites)[1]]
        fitted = (best.mean(axis=1), best.var(axis=1))
        return jax.tree.map(lambda old, new: new + _KEPT_SHARE * (old - new), carry, fitted), best[:, 0]

    (centre, _), winners = jax.lax.scan(refit, (plan, jnp.full_like(plan, _FIRST_SPREAD**2)), noise)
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
    """The code of the action to take, and the plan to start from at the next step."""
    settings, head, units = dynamics.settings, dynamics.head, models["units"]
    lanes = (settings.particles, settings.candidates)

    def step(carry: Any, now: Any) -> Any:
        (states, alive, total), (actions, noise) = carry, now
        features = dynamics.features(jnp, units, states, actions, models["embedding"])
        each = [dynamics.read(jnp, dynamics.body.apply(jnp, layers, features)) for layers in models["layers"]]
        guess = surer(*each) if len(each) > 1 else each[0]
        outcome = guess.mean + jnp.exp(guess.log_variance / 2) * noise
        outcome = units.outcome_shift + units.outcome_spread * outcome
        survives = jax.nn.sigmoid(-guess.ending)
        return (states + outcome[..., :-1], alive * survives, total + alive * outcome[..., -1]), None

    def score(candidates: jax.Array) -> jax.Array:
        start = (jnp.broadcast_to(inputs, (*lanes, dynamics.inputs)), jnp.ones(lanes), jnp.zeros(lanes))
        return jax.lax.scan(step, start, (candidates, chance))[0][2].mean(axis=0)

    centre, winner = search(score, head, plan, proposals, settings.elites, mask)
    later = jnp.concatenate([centre[1:], _indifferent(head)[None]])
    if isinstance(head, CategoricalHead):
        # Unlike a Gaussian's spread, probabilities cannot be reset without losing the plan.
        return winner[0], (later + _indifferent(head)) / 2
    return centre[0], later
