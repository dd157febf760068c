"""Learning a task by natural-gradient steps. `single-task` is no more than that."""

import numpy as np

from epic_rl.errors import InputError
from epic_rl.methods.base import MethodSpec, Metrics, Setup, State, Tuned, UpdateContext
from epic_rl.methods.baselines.natural_gradient import (
    FlatBatch,
    NaturalSettings,
    Rollouts,
    batch_of,
    linear_advantages,
    mean_kl,
    natural_step,
    quadratic_model,
)
from epic_rl.methods.baselines.sequential import (
    FEW_HELDOUT_TASKS,
    SEQUENTIAL_DEFAULTS,
    KeepingSettings,
    Sequential,
)
from epic_rl.policies.model import network_of
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import Layer, Section

_LEAST_LOG_STD = -3.0


class PolicySearch(Sequential):
    """The state's "trained" numbers end with the log standard deviations of the actions."""

    step_setting = "learner.step_size"
    metrics = ("entropy", "approx_kl", "step_norm")
    updates_taken_back = 1  # on each task, by `_solution_and_model`
    _last_played: tuple[np.ndarray, FlatBatch]
    _last_rollouts: Rollouts

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._network = network_of(self.model)
        if self._network.gru:
            raise InputError("The natural-gradient methods cannot train a GRU. Set policy.history to true.")
        self.state["trained"] = setup.posterior.weights.mean

    def _basis(self) -> np.ndarray | None:
        """The matrix from the trained numbers to the weights, unless they are the weights."""
        return None

    def _pull(self) -> np.ndarray:
        """What a penalty adds to the gradient of the trained numbers."""
        return np.zeros_like(self.state["trained"])

    def _weights(self) -> np.ndarray:
        basis = self._basis()
        trained = self.state["trained"]
        return trained if basis is None else basis @ trained

    def _untrained(self, rng: np.random.Generator) -> np.ndarray:
        return self.model.initial_weights(rng)

    def _learn(
        self, batch: Trajectory, context: UpdateContext, rng: np.random.Generator
    ) -> tuple[State, Metrics]:
        if context.cut and context.visit:
            return {}, {}  # every step has the same length, so one from a scrap of data would do harm
        settings = self.settings
        network = self._network
        trained = self.state["trained"]
        basis = self._basis()
        weights = self._weights()

        inputs = self.setup.posterior.normaliser.apply(np, batch.observations)
        rollouts = Rollouts(inputs, batch.rewards.astype(np.float32), batch.lengths)
        earlier = self._last_rollouts if context.visit else rollouts
        self._last_rollouts = rollouts
        advantages = linear_advantages(rollouts, earlier, settings.discount, settings.gae_lambda)
        flat = batch_of(batch, inputs, advantages)

        step = np.asarray(natural_step(network, settings, weights, basis, self._pull(), flat))
        stepped = trained + step
        log_std = slice(len(trained) - network.distribution.log_stds, None)
        stepped[log_std] = np.maximum(stepped[log_std], _LEAST_LOG_STD)
        self._last_played = (trained if context.visit else stepped, flat)

        new_weights = stepped if basis is None else basis @ stepped
        metrics = {
            "entropy": -float(batch.log_probs[batch.played].mean()),
            "approx_kl": float(mean_kl(network, weights, new_weights, flat, xp=np)),
            "step_norm": float(np.linalg.norm(step)),
        }
        return {"trained": stepped}, metrics

    def _solution_and_model(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The task's solution α, and the gradient g and curvature H there.

        Those need fresh episodes of the solution, so the last step is taken back, unless it was the only one.
        """
        trained, batch = self._last_played
        self.state = self.state | {"trained": trained}
        weights = self._weights()
        gradient, curvature = quadratic_model(self._network, weights, batch, self.settings.step_size)
        return weights[: self._network.body.size].astype(np.float64), gradient, curvature


_SHARED_DEFAULTS: Tuned = {
    "all": {
        "train": {"draws": 2, "task_steps": 100_000},
        "policy": {"kind": "linear", "bounds": "clip", "normalise": False, "action_std": 0.6},
    },
    # Two episodes are enough only where each is long.
    "own": {"train": {"draws": 10}},
    # With few episodes in a batch, a larger discount drowns the gradient in noise.
    "cartpole": {
        "train": {"draws": 10, "task_steps": 5000},
        "learner": {"discount": 0.92, "gae_lambda": 1.0},
    },
    # A goal pays only after the cart has travelled there.
    "cartpole-goal-0.1": {"learner": {"discount": 0.99}},
    "cartpole-goal-0.5": {"learner": {"discount": 0.99}},
}


def _paper_settings(tasks: int, updates: int, episodes: int, step_size: float) -> Layer:
    """One of LPG-FTW's experiments, whose episodes have up to 1,000 steps."""
    task_steps = updates * episodes * 1000
    return {
        "train": {"tasks": tasks, "draws": episodes, "task_updates": updates, "task_steps": task_steps},
        "policy": {"action_std": 1.0},
        "learner": {"step_size": step_size, "discount": 0.995, "gae_lambda": 0.97},
    }


def policy_search_method(
    learner: type[PolicySearch],
    settings: type[Section],
    defaults: Tuned,
    specialises: bool,
    paper: Tuned | None = None,
) -> MethodSpec:
    extra = learner.updates_taken_back
    printed: Tuned = {
        "all": _paper_settings(tasks=20, updates=50 + extra, episodes=10, step_size=1.0),
        "hopper": _paper_settings(tasks=20, updates=100 + extra, episodes=50, step_size=0.01),
        "walker": _paper_settings(tasks=50, updates=200 + extra, episodes=50, step_size=0.1),
    }
    tuned = [SEQUENTIAL_DEFAULTS, FEW_HELDOUT_TASKS if specialises else {}, _SHARED_DEFAULTS, defaults]
    return MethodSpec(
        learner,
        settings,
        defaults=tuned,
        paper=[printed, paper or {}],
        sequential=True,
        specialises=specialises,
    )


class SingleTaskSettings(NaturalSettings, KeepingSettings):
    pass


class SingleTask(PolicySearch):
    updates_taken_back = 0

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(self._network.size)

    def _begin(self, rng: np.random.Generator) -> State:
        return {"trained": self._untrained(rng)}

    def _close(self) -> State:
        return self._keeping(self._weights())


_DEFAULTS: Tuned = {
    "cartpole": {"learner": {"step_size": 0.06}},
    "hopper": {"train": {"draws": 10}, "policy": {"action_std": 1.0}, "learner": {"step_size": 0.1}},
    "walker": {"train": {"draws": 10}, "policy": {"action_std": 1.0}},
}
SINGLE_TASK = policy_search_method(SingleTask, SingleTaskSettings, _DEFAULTS, specialises=True)
