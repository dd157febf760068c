"""The specification of `epic-adaptive`: its [learner] section and its tuned defaults."""

from typing import Annotated

import numpy as np
from pydantic import Field

from epic_rl.methods.base import NO_SNAPSHOT, Learner, MethodSpec, Setup, Tuned
from epic_rl.methods.gradient_settings import PriorSettings
from epic_rl.policies.belief import BeliefSettings
from epic_rl.schema import IdleIf, Layer, NonNegative, OpenShare, Positive, Share, Steps, Whole, Widths

_DISCOUNT_CHANGES = (0.3, 0.6)  # shares of the life: after a gait is found, and while steps are still large
_NO_PHASES = IdleIf(lambda run: not (run.family and run.family.stream.plan), "the tasks come in no phases")
_NO_LIGHT_STEPS = IdleIf(lambda run: not run.config.learner.light_steps, "learner.light_steps is 0")


class AdaptiveSettings(PriorSettings):
    learning_rate: Positive = 1e-3
    final_learning_share: Share = 0.05
    discount: Annotated[Share, Field(lt=1)] | None = None  # type: ignore[assignment]
    final_discount: Annotated[Share, Field(lt=1)] | None = None
    bound_weight: Annotated[NonNegative, NO_SNAPSHOT] = 1.0
    critic_hidden: Widths = (128, 128)
    critic_learning_rate: Positive = 1e-3
    minibatch: Annotated[Whole, Field(ge=1, le=4096)] = 128
    light_steps: Annotated[Whole, Field(ge=0)] = 0
    recent_steps: Annotated[Annotated[Steps, Field(ge=100)] | None, _NO_LIGHT_STEPS] = None
    updates_per_step: Annotated[Positive, Field(le=100)] | None = None
    replay_steps: Annotated[Steps, Field(ge=100)] = 1_000_000
    warm_steps: Annotated[Whole, Field(ge=0)] = 200
    return_steps: Annotated[Whole, Field(ge=1, le=100)] = 3
    target_rate: OpenShare = 0.02
    exploration: OpenShare = 0.15
    noise_free: bool = False
    kept_steps: Annotated[Whole, Field(ge=0, le=1_000_000), _NO_PHASES] = 0
    pull: Annotated[NonNegative, _NO_PHASES] = 3.0

    def lr_scale(self, progress: float) -> float:
        """It falls only in the second half."""
        return super().lr_scale(max(2 * progress - 1, 0))

    def discount_for(self, horizon: int, progress: float) -> float:
        """By default it looks a fifth of an episode ahead."""
        first = min(max(1 - 5 / horizon, 0.9), 0.99) if self.discount is None else self.discount
        if self.final_discount is None:
            return first
        return float(np.interp(progress, _DISCOUNT_CHANGES, (first, self.final_discount)))

    def updates_for(self, horizon: int) -> float:
        """Short episodes give few steps, so by default more is made of each."""
        return self.updates_per_step or min(max(50 / horizon, 0.25), 1.0)


def _robot(tasks: int, memory: int = 4, **learner: float) -> Layer:
    return {"train": {"tasks": tasks, "memory": memory}, "learner": {"warm_steps": 4000} | learner}


def _light_start(**learner: float) -> Layer:
    return {"train": {"lag": 1}, "learner": {"light_steps": 200_000, "recent_steps": 30_000} | learner}


DEFAULTS: Tuned = {
    "all": {
        "train": {"memory": 4, "draws": 1},
        "policy": {"hidden": [64, 64], "history": False, "sigma": 0.003, "action_std": 0.6},
        "learner": {"kept_steps": 20_000},
    },
    "cartpole": {"train": {"tasks": 400, "memory": 10}},
    "lander": _robot(2000, discount=0.995),
    "halfcheetah": _robot(1000),
    "hopper": _robot(1800),
    "walker": _robot(1800),
    # At 0.99 it trades falls for speed. With a larger discount from the start, it may only stand still.
    "hopper-gravity": _light_start(final_discount=0.997, return_steps=2),
    # A shorter look ahead finds a gait sooner, and a longer one makes it faster.
    "halfcheetah-gravity": _light_start(discount=0.98, final_discount=0.99),
    # With older steps in its replay, it takes a fifth of a life to unlearn diving forward.
    "hopper-bodyparts": {"learner": {"exploration": 0.3, "replay_steps": 100_000, "return_steps": 2}},
    "walker-bodyparts": {"learner": {"exploration": 0.3}},
    "swimmer": _robot(500, discount=0.998),
    "ant": _robot(10_000, memory=10, exploration=0.2) | {"policy": {"hidden": [128, 128]}},
    "humanoid": _robot(12_000, memory=10) | {"policy": {"hidden": [128, 128]}},
}


def _learner(setup: Setup) -> Learner:
    from epic_rl.methods.sac.adaptive import Adaptive  # JAX is slow to import, and a sign-off needs none

    return Adaptive(setup)


ADAPTIVE = MethodSpec(
    _learner,
    AdaptiveSettings,
    policy=BeliefSettings,
    defaults=[DEFAULTS],
    has_posterior=True,
    constrains=True,
    top_rewards={"halfcheetah": 12},
    allows_lag=True,
    extensible=True,
)
