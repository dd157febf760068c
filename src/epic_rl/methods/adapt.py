"""Giving one task a policy of its own, starting from one set of weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.methods.base import Learner, MethodSpec, Metrics, Setup, State, Tuned, UpdateContext
from epic_rl.methods.ppo import Ppo, PpoSettings
from epic_rl.methods.sac import require_can_adapt
from epic_rl.methods.sac.from_critic import FromCritic
from epic_rl.methods.sac.one_task import Sac
from epic_rl.policies.belief import BeliefPolicy, BeliefSettings
from epic_rl.policies.model import PolicySettings
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, Section

_LARGEST_DISCOUNT = 0.999  # SAC's values are unbounded at a discount of 1


class FineTune(Ppo):
    """PPO, once a new critic has warmed up."""

    step_setting = "adapt.learning_rate"

    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        self._warm_share = setup.adapt.warm_share
        shared = setup.adapt.model_dump(
            include={"learning_rate", "critic_learning_rate", "critic_hidden", "discount"}
        )
        super().__init__(replace(setup, settings=PpoSettings(epochs=20, **shared)))

    def _lr_scale(self, progress: float) -> float:
        return 0.0 if progress < self._warm_share else super()._lr_scale(progress)

    def _normaliser_moves(self) -> bool:
        """A trained policy must keep the inputs that it was trained on."""
        return self.setup.posterior.moments.count == 0


class RollbackIfWorse(Learner):
    """Ends with a trial in which nothing learns, and goes back to the start if that did better.

    The start's returns come free, from the episodes in which only the critics learn.
    """

    def __init__(self, learner: Learner, trial_share: float) -> None:
        super().__init__(learner.setup)
        self._learner, self._learning_share, self.metrics = learner, 1 - trial_share, learner.metrics
        self._start_returns: list[float] = []
        self._trial_returns: list[float] = []
        self._rolled_back = False

    @property
    def posterior(self) -> WeightPosterior:
        return self.setup.posterior if self._rolled_back else self._learner.posterior

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        return self._learner.behaviour(task, visit)

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        returns = [] if context.cut else batch.returns.tolist()
        if np.array_equal(self._learner.posterior.weights.mean, self.setup.posterior.weights.mean):
            self._start_returns += returns
        if context.progress < self._learning_share:
            return self._learner.update(
                batch, context._replace(progress=context.progress / self._learning_share)
            )
        if returns:
            self._trial_returns += returns
            self._rolled_back = bool(np.mean(self._trial_returns) < np.mean(self._start_returns))
        return {}

    def checkpoint(self) -> State:
        return self._learner.checkpoint() | {"start_won": np.array(self._rolled_back)}

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        self._learner.restore(stored)
        self._rolled_back = bool(stored["start_won"])


ADAPTERS: dict[str, type[Learner]] = {"sac": Sac, "fine-tune": FineTune}


def adapter(setup: Setup, weights: np.ndarray) -> Learner:
    assert setup.adapt is not None
    require_can_adapt(setup.posterior.model, setup.adapt)
    start = setup.posterior.collapsed(weights)
    kind = FromCritic if isinstance(start.model, BeliefPolicy) else ADAPTERS[setup.adapt.method]
    learner = kind(replace(setup, posterior=start, task_parameters=0))
    return RollbackIfWorse(learner, setup.adapt.trial_share) if setup.adapt.trial_share else learner


def source_layer(trained: Section, posterior: WeightPosterior) -> Layer:
    """Adapting keeps the run's discount: with a smaller one, it would unlearn a policy's caution."""
    discount = dict(trained).get("discount")
    own: dict[str, Any] = {"discount": min(1 if discount is None else discount, _LARGEST_DISCOUNT)}
    if critic := posterior.critic:
        own = {"discount": float(critic["discount"]), "critic_hidden": critic["widths"][1:-1].tolist()}
    return {"adapt": (_FROM_CRITIC if isinstance(posterior.model, BeliefPolicy) else {}) | own}


_FROM_CRITIC = {
    "method": "sac",
    "return_steps": 3,
    "critic_learning_rate": 3e-4,
    "warm_share": 0.1,
    "trial_share": 0,
}


def scratch_policy(settings: PolicySettings) -> dict[str, Any]:
    """A network of the same shape. On one task there is nothing to infer."""
    plain = {"kind": "mlp"} if isinstance(settings, BeliefSettings) else {}
    return settings.model_dump(include=set(PolicySettings.model_fields)) | plain


# With nothing to protect, the control may explore widely and learn at once.
FROM_SCRATCH: Layer = {
    "policy": {"action_std": 1.0},
    "adapt": {
        "method": "sac",
        "learning_rate": 3e-3,
        "pull": 0.0,
        "warm_share": 0.02,
        "trial_share": 0.0,
        "temperature": 0.1,
        "return_steps": 3,
    },
}
_DEFAULTS: Tuned = {
    "all": {
        "adapt": {"method": "sac", "return_steps": 8, "trial_share": 0.2},
        "certificate": {"tasks": 50, "snapshots": []},
        "measures": {"probes": 0},
    },
    # A few thousand steps teach SAC's critics too little about a fast gait, and the actor loses it.
    "halfcheetah": {"adapt": {"method": "fine-tune"}},
}
# It starts from the policy that `world.sample(seed)` gives.
ONE_TASK = MethodSpec(
    lambda setup: adapter(setup, setup.posterior.draw(setup.seeds.seed)),
    Section,
    defaults=[_DEFAULTS],
    has_posterior=True,
    adapts="one task",
)
