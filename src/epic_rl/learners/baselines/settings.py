"""The [learner] section of each baseline."""

from typing import Annotated

from pydantic import Field

from epic_rl import limits
from epic_rl.schema import NonNegative, OpenShare, Positive, Section, Share, Whole

_Steps = Annotated[Whole, Field(ge=1, le=limits.STEPS)]
_Rate = Annotated[Positive, Field(le=100)]
_Count = Annotated[Whole, Field(ge=1, le=4096)]


class _Keeping(Section):
    kept_tasks: Annotated[Whole, Field(ge=1, le=limits.TASKS)] = 200


class NaturalSettings(Section):
    step_size: Positive = 0.3
    discount: Share = 0.995
    gae_lambda: Share = 0.97
    solver_steps: Annotated[Whole, Field(ge=1, le=1000)] = 10


class SingleTaskSettings(NaturalSettings, _Keeping):
    pass


class EwcSettings(NaturalSettings):
    penalty: NonNegative = 0.01


class LpgFtwSettings(NaturalSettings, _Keeping):
    columns: _Count = 5
    sparsity: NonNegative = 1e-5
    ridge: Positive = 1e-5


class ReplaySettings(Section):
    learning_rate: Positive = 2e-3
    minibatch: _Count = 128
    updates_per_step: _Rate = 1.0
    random_steps: _Steps = 1000
    replay_steps: _Steps = 200_000


class VblrlSettings(ReplaySettings, _Keeping):
    kl_weight: NonNegative = 1e-4
    world_visits: Annotated[Whole, Field(ge=0)] = 2


class HipSettings(ReplaySettings, _Keeping):
    alpha: OpenShare = 0.5
    samples: Annotated[Whole, Field(ge=1, le=100)] = 2
    embedding_learning_rate: Positive = 0.01


class DreamerSettings(ReplaySettings):
    minibatch: _Count = 16
    updates_per_step: _Rate = 0.2
    sequence: Annotated[Whole, Field(ge=2, le=1000)] = 16
    dreams: _Count = 96
    dream_steps: Annotated[Whole, Field(ge=2, le=100)] = 12
    actor_learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 2e-3
    discount: Annotated[Share, Field(lt=1)] = 0.99
    entropy_weight: NonNegative = 3e-4
    kl_weight: NonNegative = 0.1
    explorers: Annotated[Whole, Field(ge=0, le=100)] = 0
