"""A plug-in's addition to the loss of a built-in learner's actor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from epic_rl.errors import InputError, located
from epic_rl.nn.distributions import Array
from epic_rl.nn.network import Network
from epic_rl.schema import Section


@dataclass(frozen=True)
class Minibatch:
    """What a penalty is given: JAX arrays with a row for each step, and the actor at its mean weights."""

    observations: Array  # flattened and not normalised, with any history and task inputs after them
    inputs: Array  # what the network reads
    outputs: Array  # the actions' means before they are bounded, or the logits
    log_std: Array  # of continuous actions
    weights: Array  # the actor's, as one vector
    settings: Any  # the [learner] section
    network: Callable[[Array], Array] = field(repr=False)  # from other inputs to their outputs


class ActorPenalty(NamedTuple):
    function: Callable[[Minibatch], Array]
    settings: Section

    def __call__(self, network: Network, weights: Array, inputs: Array, observations: Array) -> Array:
        """Within compiled code. Every axis of `inputs` and `observations` but the last counts steps."""
        import jax.numpy as jnp  # loading a policy needs no JAX, which is slow to import

        inputs = inputs.reshape(-1, inputs.shape[-1])
        outputs, log_std = network.dist_params(jnp, weights, inputs)
        minibatch = Minibatch(
            observations=observations.reshape(len(inputs), -1),
            inputs=inputs,
            outputs=outputs,
            log_std=log_std[0],
            weights=weights,
            settings=self.settings,
            network=lambda other: network.dist_params(jnp, weights, other)[0],
        )
        try:
            value = jnp.asarray(self.function(minibatch), jnp.float32)
        except Exception as error:
            raise InputError(
                f"The method's penalty failed: {located(error)}. It is compiled by JAX, so it must return "
                "one number, compute with jax.numpy, and use jnp.where in place of `if` on an array."
            ) from error
        if value.shape:
            raise InputError(
                f"The method's penalty has shape {value.shape}, but it must be one number. Take its mean."
            )
        return value
