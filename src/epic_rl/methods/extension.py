"""A built-in method with a user's penalty, network or settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from epic_rl.errors import InputError
from epic_rl.methods import METHODS
from epic_rl.methods.base import Learner, MethodSpec, Setup, Tuned, method_named
from epic_rl.methods.penalty import ActorPenalty, Minibatch
from epic_rl.nn.recorded import record_network
from epic_rl.schema import Section


def extend(
    method: str,
    *,
    penalty: Callable[[Minibatch], Any] | None = None,
    network: Callable[[Any, Any], Any] | None = None,
    settings: type[Section] | None = None,
    defaults: Sequence[Tuned] = (),
) -> MethodSpec:
    """A built-in method with parts of your own. Pass the result as `method`.

    Args:
        method: "epic", "epic-adaptive" or "multitask".
        penalty: From a `Minibatch` to one number, which is added to the actor's loss. JAX compiles it.
        network: `network(nn, inputs)` gives the features from which a last dense layer makes the actor's
            outputs. It is recorded now, and stored with each policy.
        settings: A `Section` with further fields for [learner].
        defaults: Settings that replace the method's own defaults, as for a `MethodSpec`.
    """
    if not (
        isinstance(method, str) and method.lower() in METHODS and method_named(method.lower()).extensible
    ):
        names = [name for name in METHODS if method_named(name).extensible]
        raise InputError(f"The method to extend cannot be {method!r}. Choose from: {', '.join(names)}.")
    for name, function in (("penalty", penalty), ("network", network)):
        if not (function is None or callable(function)):
            raise InputError(f"{name} cannot be {function!r}: it must be a function.")

    spec = method_named(method.lower())
    if settings is not None:
        spec = replace(spec, settings=_with_fields_of(settings, spec.settings))
    if network is not None:
        spec = replace(
            spec, defaults=[*spec.defaults, {"all": {"policy": {"network": record_network(network)}}}]
        )
    learner = partial(_extended_learner, spec.learner, penalty)
    return replace(spec, learner=learner, defaults=[*spec.defaults, *defaults])


def _with_fields_of(own: Any, built_in: type[Section]) -> type[Section]:
    if not (isinstance(own, type) and issubclass(own, Section) and own is not Section):
        raise InputError(f"settings cannot be {own!r}: it must be a subclass of epic_rl.Section.")
    for name in own.model_fields.keys() & built_in.model_fields.keys():
        raise InputError(
            f"learner.{name} is a setting of the built-in method already. "
            "Give yours another name, or change that one's value in defaults."
        )
    return type(own.__name__, (own, built_in), {"__module__": own.__module__})


def _extended_learner(
    learner: Callable[[Setup], Learner], penalty: Callable[[Minibatch], Any] | None, setup: Setup
) -> Learner:
    for name, value in setup.settings:
        try:
            hash(value)  # JAX keeps each compiled update under its settings
        except TypeError:
            raise InputError(
                f"learner.{name} is a {type(value).__name__}, which can change. Declare it as a tuple."
            ) from None
    if penalty is not None:
        setup = replace(setup, penalty=ActorPenalty(penalty, setup.settings))
    return learner(setup)
