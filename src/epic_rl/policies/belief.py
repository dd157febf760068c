"""A policy that infers its task: a Gaussian belief over a short code, which each transition sharpens.

The belief starts as N(0, I). An encoder turns each transition into a Gaussian factor, and the belief is their
product. So all the evidence is two running sums: of precision times mean, and of precision.
"""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from epic_rl import limits
from epic_rl.nn.distributions import Array
from epic_rl.nn.layers import Layers
from epic_rl.nn.network import MLP, Network, apply_to_rows, joined, require_weights_fit, split
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.encoder import Carry, Timestep
from epic_rl.policies.following import Follower
from epic_rl.policies.model import PolicyModel, PolicySettings, PolicyStep
from epic_rl.schema import IdleIf, Whole, Widths

_LOG_PRECISION_LIMIT = 9.0
# With weaker first evidence, a learned code is drowned by its own noise, and the decoder learns to ignore it.
_FIRST_LOG_PRECISION = -1.0
_LARGEST_CODE = 3.0  # in standard deviations of the training tasks, beyond which the actor has seen nothing


_NO_BELIEF = IdleIf(lambda run: not run.config.policy.infer, "policy.infer is false")
_NO_REWARD = IdleIf(lambda run: not run.model.reads_reward, "the policy reads no reward")


class BeliefSettings(PolicySettings):
    kind: Literal["belief"] = "belief"  # type: ignore[assignment]
    history: Literal[False] = False
    infer: bool = True
    code: Annotated[Whole, Field(ge=1, le=256)] = 8
    encoder_hidden: Annotated[Widths, _NO_BELIEF] = (64, 64)
    belief_steps: Annotated[Whole, Field(ge=0, le=limits.STEPS), _NO_BELIEF] = 0
    past_reward: Annotated[bool, _NO_REWARD, Field(exclude_if=lambda is_on: not is_on)] = False

    def build(self, observation_space: spaces.Space, action_space: spaces.Space) -> PolicyModel:
        return BeliefPolicy(observation_space, action_space, self)


class BeliefParams(NamedTuple):
    normaliser: Normaliser  # of a transition, which begins with its observation
    layers: Layers
    log_std: Array
    encoder: Layers
    start: Array
    gate: Array


class BeliefPolicy(PolicyModel):
    """Besides the two networks, its weights hold "start", the evidence that it begins with, and "gate",
    which is 1 for each entry of the code that is still being inferred.
    """

    settings: BeliefSettings

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, settings: BeliefSettings):
        super().__init__(observation_space, action_space, settings)
        self.code = settings.code if settings.infer else 0
        self.hidden_size = 2 * self.code
        self.remembers = settings.infer
        self.encoder = replace(self.encoder, past_reward=settings.past_reward and self.reads_reward)
        self._follower = Follower(self.code, settings.belief_steps) if settings.belief_steps else None
        self.network = Network(self._actor_body(settings.hidden, relu=True), self.distribution)
        transition_size = 2 * self.encoder.size + 1
        factor_inputs = transition_size + self.distribution.outputs
        self.factors = MLP((factor_inputs, *settings.encoder_hidden, 2 * self.code), relu=True)
        self.sizes = {
            "actor": self.network.size,
            "encoder": self.factors.size if self.code else 0,
            "start": 2 * self.code,
            "gate": self.code,
        }
        self.size = sum(self.sizes.values())
        require_weights_fit(self.size, "policy.hidden")

    @property
    def reads_reward(self) -> bool:
        return self.settings.infer and self.settings.reward_input

    @cached_property
    def scaled(self) -> np.ndarray:
        """Of a transition: the observation, the reward, and the change of the observation."""
        observation = super().scaled[: self.encoder.size]
        return np.concatenate([observation, [self.settings.normalise], observation])

    @property
    def carry_sizes(self) -> dict[str, int]:
        """Clearing "steps" alone begins a new episode on the same task."""
        if not self.code:
            return super().carry_sizes
        sizes = {
            "steps": 1,
            "observation": self.encoder.size,
            "action": self.distribution.outputs,
            **(self._follower.carry_sizes if self._follower else {}),
            "hidden": self.hidden_size,
        }
        return sizes | super().carry_sizes

    def initial_weights(self, rng: np.random.Generator) -> np.ndarray:
        actor = self.network.initial(rng, self.settings.action_std)
        encoder = self.factors.initial(rng, output_gain=1.0) if self.code else np.empty(0)
        parts = {
            "actor": actor,
            "encoder": encoder,
            "start": np.zeros(2 * self.code),
            "gate": np.ones(self.code),
        }
        return joined(parts, self.sizes)

    def edited(self, weights: np.ndarray, **parts: np.ndarray) -> np.ndarray:
        return joined(split(weights, self.sizes) | parts, self.sizes)

    def unpack(self, weights: Array, normaliser: Normaliser) -> BeliefParams:
        parts = split(weights, self.sizes)
        encoder = self.factors.unpack(parts["encoder"]) if self.code else []
        gate = (parts["gate"] > 0.5).astype(np.float32)
        layers, log_std = self.network.unpack(parts["actor"])
        return BeliefParams(normaliser, layers, log_std, encoder, parts["start"], gate)

    def transition(self, xp: Any, before: Array, reward: Array, after: Array) -> Array:
        """What the normaliser scales. The change shows the dynamics, and is far smaller than the state."""
        reward = reward[..., None] if self.settings.reward_input else before[..., :1] * 0.0
        return xp.concatenate([before, reward, after - before], axis=-1)

    def factor(
        self, xp: Any, params: BeliefParams, transition: Array, action_code: Array
    ) -> tuple[Array, Array]:
        """The mean and precision of what each transition says about the code."""
        inputs = xp.concatenate([params.normaliser.apply(xp, transition), action_code], axis=-1)
        outputs = apply_to_rows(xp, self.factors, params.encoder, inputs, is_shared=params.log_std.ndim == 2)
        unbounded = (outputs[..., self.code :] + _FIRST_LOG_PRECISION) / _LOG_PRECISION_LIMIT
        mean = outputs[..., : self.code]
        precision = xp.exp(xp.tanh(unbounded) * _LOG_PRECISION_LIMIT)
        return mean, precision * params.gate

    @staticmethod
    def evidence(xp: Any, mean: Array, precision: Array) -> Array:
        """What a factor adds to the two sums."""
        return xp.concatenate([precision * mean, precision], axis=-1)

    def belief(self, xp: Any, sums: Array) -> tuple[Array, Array]:
        """Its mean and precision."""
        precision = xp.maximum(sums[..., self.code :], 0.0) + 1
        return sums[..., : self.code] / precision, precision

    def inferred_codes(self, sums: np.ndarray) -> np.ndarray:
        """The belief's mean for each row of evidence, or zeros if the policy infers nothing."""
        if not self.code:
            return np.zeros((len(sums), self.settings.code))
        return np.asarray(self.belief(np, sums)[0])

    def actor_inputs(self, xp: Any, normaliser: Normaliser, observation: Array, hidden: Array) -> Array:
        """The observation, and the mean and standard deviation of the belief whose sums are `hidden`."""
        normalised = normaliser.leading(self.encoder.size).apply(xp, observation)
        if not self.code:
            return normalised
        mean, precision = self.belief(xp, hidden)
        mean = xp.minimum(xp.maximum(mean, -_LARGEST_CODE), _LARGEST_CODE)
        std = xp.sqrt(precision) / precision
        return xp.concatenate([normalised, mean, std], axis=-1)

    def observe(
        self, xp: Any, params: Any, carry: Carry, timestep: Timestep
    ) -> tuple[PolicyStep, Array, Carry]:
        observation, carry = self.encoder.encode(xp, carry, timestep)
        if not self.code:
            inputs = self.actor_inputs(xp, params.normaliser, observation, hidden=None)
            return PolicyStep(observation, hidden=None), inputs, carry
        reward = xp.asarray(timestep.reward, np.float32) if self.reads_reward else None
        transition = self.transition(xp, carry["observation"], reward, observation)
        factor = self.factor(xp, params, transition, carry["action"])
        if self._follower:
            carry = self._follower.step(xp, carry, *factor)
            sums = carry["hidden"]
        else:
            has_stepped = xp.minimum(carry["steps"], 1)  # a first observation follows no transition
            sums = carry["hidden"] + has_stepped * self.evidence(xp, *factor)
        inputs = self.actor_inputs(xp, params.normaliser, observation, sums + params.start)
        return PolicyStep(observation, sums), inputs, carry | {"observation": observation, "hidden": sums}
