"""Adam on a flat dictionary of arrays, and loops of updates that average their metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epic_rl.nn.distributions import Array

Arrays = dict[str, Any]


def with_adam(params: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adam's state is under our own names, so that a checkpoint outlives Optax's."""
    state = {**params, "adam_steps": np.zeros((), np.int32)}
    for name, value in params.items():
        state[f"{name}.m1"] = np.zeros_like(value)
        state[f"{name}.m2"] = np.zeros_like(value)
    return state


def trained_entries(state: Arrays, names: Iterable[str]) -> Arrays:
    """The named parameters, with their part of Adam's state."""
    wanted = {*names, "adam_steps"}
    return {key: value for key, value in state.items() if key.split(".")[0] in wanted}


def adam_step(state: Arrays, gradients: Arrays, rates: Mapping[str, Array]) -> Arrays:
    before = optax.ScaleByAdamState(
        count=state["adam_steps"],
        mu={name: state[f"{name}.m1"] for name in gradients},
        nu={name: state[f"{name}.m2"] for name in gradients},
    )
    directions, after = optax.scale_by_adam(eps=1e-5).update(gradients, before)
    stepped = state | {"adam_steps": after.count}
    for name in gradients:
        stepped[name] = state[name] - rates[name] * directions[name]
        stepped[f"{name}.m1"] = after.mu[name]
        stepped[f"{name}.m2"] = after.nu[name]
    return stepped


def global_norm(gradients: Arrays, names: Iterable[str]) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(gradients[name] ** 2) for name in names))


def clip_norm(gradients: Arrays, names: Sequence[str], limit: float) -> Arrays:
    norm = global_norm(gradients, names)
    return {name: gradients[name] * (limit / jnp.maximum(norm, limit)) for name in names}


def update_loop(
    update: Callable[[Any, Any], tuple[Any, Arrays]],
    state: Any,
    minibatches: Any,
    count: Array,
    metrics: Sequence[str],
) -> tuple[Any, Arrays]:
    """Within compiled code: `update(state, minibatch)` on the first `count`, and each metric's mean."""

    def step(index: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        state, totals = carry
        minibatch = jax.tree.map(lambda column: column[index], minibatches)
        state, values = update(state, minibatch)
        return state, totals + jnp.stack([values[name] for name in metrics])

    state, totals = jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(metrics))))
    return state, dict(zip(metrics, totals / count, strict=True))


def in_calls(
    call: Callable[[Any, int], tuple[Any, Arrays]], state: Any, count: int, size: int
) -> tuple[Any, Arrays]:
    """`count` updates, by a compiled `call(state, count)` that holds `size` minibatches."""
    sizes = [min(size, count - done) for done in range(0, count, size)]
    metrics_by_call: list[Arrays] = []
    for updates in sizes:
        state, metrics = call(state, updates)
        # Waiting only for the call before lets the next minibatches be sampled while this one runs.
        jax.block_until_ready(metrics_by_call[-1:])
        metrics_by_call.append(metrics)
    means: Arrays = {}
    for metrics, updates in zip(metrics_by_call, sizes, strict=True):
        for name, value in metrics.items():
            means[name] = means.get(name, 0) + float(value) * updates / count
    return state, means
