"""The loss that teaches a belief policy's encoder to infer the task."""

import jax
import jax.numpy as jnp

from epic_rl.nn.distributions import Array
from epic_rl.nn.network import MLP
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.rl.optimisers import Arrays

_CODE_STD = 0.03  # a code counts as known only this well, which keeps the belief's precision finite
_FACTOR_WEIGHT = 0.03
_KL_WEIGHT = 0.01  # of a learned code, against the decoder's error on standardised outcomes


def belief_loss(
    weights: Array,
    decoder_weights: Array,
    model: BeliefPolicy,
    decoder: MLP | None,
    normaliser: Normaliser,
    sequences: Arrays,
) -> jax.Array:
    """Of the belief after each step of a sequence, starting from the prior."""
    params = model.unpack(weights, normaliser)
    factor_mean, factor_precision = model.factor(jnp, params, *_encoded(model, sequences["seen"]))
    evidence = model.evidence(jnp, factor_mean, factor_precision)
    mean, precision = model.belief(jnp, jnp.cumsum(evidence, axis=1))

    if decoder is None:
        # A wrong factor loses its precision, and with it all its gradient. Its own error lets it recover.
        factor_error = _FACTOR_WEIGHT * (factor_mean - sequences["codes"]) ** 2
        likelihood_loss = _negative_log_likelihood(mean, precision, sequences["codes"])
        losses = jnp.sum(params.gate * (likelihood_loss + factor_error), axis=-1)
        return jnp.mean(losses, where=sequences["valid"])

    # A learned code is good if it explains steps from elsewhere in the episode, which share only the task.
    transitions, actions = _encoded(model, sequences["others"])
    scaled = normaliser.apply(jnp, transitions)
    codes = mean + sequences["noise"] * precision**-0.5
    observed = model.encoder.size
    decoder_inputs = jnp.concatenate([scaled[..., :observed], actions, codes], axis=-1)
    predictions = decoder.apply(jnp, decoder.unpack(decoder_weights), decoder_inputs)
    errors = (predictions - scaled[..., observed:]) ** 2
    kl = jnp.sum(mean**2 + 1 / precision - 1 + jnp.log(precision), axis=-1) / 2
    reward_error = errors[..., 0]
    state_error = errors[..., 1:].mean(axis=-1)
    return jnp.mean(reward_error + state_error + _KL_WEIGHT * kl, where=sequences["valid"])


def with_current_beliefs(
    weights: Array, model: BeliefPolicy, normaliser: Normaliser, sequences: Arrays
) -> Arrays:
    """The rows that a sequence's steps lead to, with what the encoder now infers from those steps."""
    steps = sequences["seen"]
    params = model.unpack(jax.lax.stop_gradient(weights), normaliser)
    evidence = model.evidence(jnp, *model.factor(jnp, params, *_encoded(model, steps)))
    return {
        "observations": steps["next_observations"],
        "carries": jnp.cumsum(evidence, axis=1),
        "outputs": steps["next_outputs"],
        "valid": sequences["valid"],
    }


def _encoded(model: BeliefPolicy, steps: Arrays) -> tuple[Array, Array]:
    """The steps' transitions and actions, as the encoder reads them."""
    transitions = model.transition(jnp, steps["observations"], steps["rewards"], steps["next_observations"])
    return transitions, model.distribution.code(jnp, steps["actions"])


def _negative_log_likelihood(mean: Array, precision: Array, codes: Array) -> jax.Array:
    """Of the true codes, for each entry and up to a constant."""
    return (precision * ((mean - codes) ** 2 + _CODE_STD**2) - jnp.log(precision)) / 2
