"""What SAC's losses are given, besides the weights and a minibatch."""

from typing import NamedTuple

import numpy as np

from epic_rl.methods.penalty import ActorPenalty
from epic_rl.methods.sac.critics import COST_CRITIC, REWARD_CRITICS, Critic
from epic_rl.nn.network import MLP
from epic_rl.nn.normaliser import Normaliser
from epic_rl.policies.model import PolicyModel
from epic_rl.policies.posterior import Gaussian


class SacObjective(NamedTuple):
    """What the compiled update is specialised to."""

    model: PolicyModel
    critic: Critic
    decoder: MLP | None  # if the tasks' codes are learned, and not given
    constrained: bool  # it has a cost critic too
    penalty: ActorPenalty | None  # a plug-in's
    noise_free: bool = False  # the critics value the actor's mean actions, with no reward for entropy
    lazy_interval: int = 1  # the encoder and the priors have a part in one of so many updates

    @property
    def critics(self) -> tuple[str, ...]:
        return (*REWARD_CRITICS, COST_CRITIC) if self.constrained else REWARD_CRITICS


class Priors(NamedTuple):
    """Over a life, a Gaussian over the weights is trained, and held near one prior or two."""

    evolving: Gaussian
    tasks: float
    weight: float
    snapshot: Gaussian | None = None
    kl_coef: float = 0.0  # in units of `reward_scale` for each step


class Anchor(NamedTuple):
    """On one task, one set of weights is trained, and its actions are held near those of another."""

    weights: np.ndarray
    pull: float


class UpdatePlan(NamedTuple):
    """What a learner decides for the updates that follow one batch."""

    normaliser: Normaliser
    rates: dict[str, float]  # the learning rate of each entry of the state that is trained
    regulariser: Priors | Anchor
    discount: float
    updates_per_step: float  # of the critics, for each step of the environment
    # The entropy to aim for: that of this standard deviation, or this share of a uniform choice's.
    exploration: float
    actor_weight: float = 1.0
    encoder_weight: float = 0.0
    retention_pull: float = 0.0  # towards the actor's outputs on the rows that were kept of earlier phases


class UpdateInputs(NamedTuple):
    """The numbers that change from one batch to the next without a new compilation."""

    plan: UpdatePlan
    target_rate: float
    reward_scale: float
    value_scale: float  # a critic's output times this is a value, in units of `reward_scale`
    multiplier: float  # of the cost critic's value
