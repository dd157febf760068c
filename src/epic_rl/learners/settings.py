"""The settings of each method. Kept apart so that checking them needs no JAX."""

from typing import Annotated, Literal

from pydantic import Field

from epic_rl import limits
from epic_rl.policies.settings import Widths
from epic_rl.schema import NonNegative, OpenShare, Positive, Section, Share, Whole


class _GradientSettings(Section):
    learning_rate: Positive = 6e-4
    final_learning_share: Share = 0.0
    discount: Share = 0.99


class GaussianSettings(_GradientSettings):
    prior_weight: NonNegative = 1e-4
    prior_rate: Share = 0.9
    prior_decay: Share = 0.95


class PpoSettings(_GradientSettings):
    epochs: Annotated[Positive, Field(le=1000)] = 10.0
    max_updates: Annotated[Whole, Field(ge=1, le=10_000)] = 400
    minibatch: Annotated[Whole, Field(ge=32, le=16_384, multiple_of=32)] = 256
    clip: OpenShare = 0.2
    gae_lambda: Share = 0.95
    entropy_weight: NonNegative = 0.0
    critic_hidden: Widths = (64, 64)
    critic_learning_rate: Positive = 1e-3


class EpicSettings(PpoSettings, GaussianSettings):
    bound_weight: NonNegative = 1.0


class EpicgSettings(GaussianSettings):
    learning_rate: Positive = 0.01
    optimiser: Literal["adam", "sgd"] = "adam"
    standardise: bool = True


class AdaptSettings(Section):
    """The [adapt] section: how one task gets a policy of its own."""

    method: Literal["sac", "fine-tune"] = "sac"
    steps: Annotated[Whole, Field(ge=1, le=limits.STEPS)] = 20_000
    episodes: Annotated[Whole, Field(ge=1, le=1000)] = 1
    learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 1e-3
    critic_hidden: Widths = (64, 64)
    discount: Annotated[Share, Field(lt=1)] = 0.99
    warm_share: Annotated[Share, Field(lt=1)] = 0.2
    trial_share: Annotated[Share, Field(lt=1)] = 0.0
    # The rest are for SAC alone.
    pull: NonNegative = 1.0
    minibatch: Annotated[Whole, Field(ge=1, le=4096)] = 128
    updates_per_step: Annotated[Positive, Field(le=100)] = 1.0
    return_steps: Annotated[Whole, Field(ge=1, le=100)] = 3
    target_rate: OpenShare = 0.02
    temperature: Positive = 0.02
