"""The [learner] section of each method. Kept apart so that checking it needs no JAX."""

from typing import Annotated, Literal

from pydantic import Field

from epic_rl.policies.blueprint import Widths
from epic_rl.schema import NonNegative, OpenShare, Positive, Section, Share, Whole


class GaussianSettings(Section):
    learning_rate: Positive = 6e-4
    final_learning_share: Share = 0.0
    discount: Share = 0.99
    prior_weight: NonNegative = 1e-4
    prior_rate: Share = 0.9
    prior_decay: Share = 0.95


class EpicSettings(GaussianSettings):
    epochs: Annotated[Positive, Field(le=1000)] = 10.0
    max_updates: Annotated[Whole, Field(ge=1, le=10_000)] = 400
    minibatch: Annotated[Whole, Field(ge=32, le=16_384, multiple_of=32)] = 256
    clip: OpenShare = 0.2
    gae_lambda: Share = 0.95
    entropy_weight: NonNegative = 0.0
    critic_hidden: Widths = (64, 64)
    critic_learning_rate: Positive = 1e-3
    bound_weight: NonNegative = 1.0


class EpicgSettings(GaussianSettings):
    learning_rate: Positive = 0.01
    optimiser: Literal["adam", "sgd"] = "adam"
    standardise: bool = True
