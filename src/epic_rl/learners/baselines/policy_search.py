"""Learning a task by natural-gradient steps. `single-task` is no more than that."""

import numpy as np

from epic_rl.errors import InputError
from epic_rl.learners.baselines.linear_critic import Rollouts, advantages
from epic_rl.learners.baselines.natural_gradient import Batch, batch_of, natural_step, quadratic_model
from epic_rl.learners.baselines.sequential import Sequential
from epic_rl.learners.protocol import Experience, Setup, State

_LEAST_LOG_STD = -3.0


class PolicySearch(Sequential):
    """The state's "trained" numbers end with the log standard deviations of the actions."""

    _step_setting = "learner.step_size"
    _last_played: tuple[np.ndarray, Batch]
    _last_rollouts: Rollouts

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._network = self._blueprint.network
        if self._network.gru:
            raise InputError("The natural-gradient methods cannot train a GRU. Set policy.history to true.")
        self._state["trained"] = setup.world.weights.mean

    def _basis(self) -> np.ndarray | None:
        """The matrix from the trained numbers to the weights, unless they are the weights."""
        return None

    def _pull(self) -> np.ndarray:
        return np.zeros_like(self._state["trained"])

    def _weights(self) -> np.ndarray:
        basis, trained = self._basis(), self._state["trained"]
        return trained if basis is None else basis @ trained

    def _untrained(self, rng: np.random.Generator) -> np.ndarray:
        return self._network.initial(rng, self._blueprint.settings.action_std)

    def _learn(self, experience: Experience, rng: np.random.Generator) -> State:
        if experience.cut and self._visit:
            return {}  # every step has the same length, so one from a scrap of data would do harm
        settings, episodes, trained = self._setup.settings, experience.episodes, self._state["trained"]
        inputs = self._setup.world.normaliser.apply(np, episodes.inputs)
        now = Rollouts(inputs, episodes.rewards.astype(np.float32), episodes.lengths)
        earlier, self._last_rollouts = self._last_rollouts if self._visit else now, now
        batch = batch_of(episodes, inputs, advantages(now, earlier, settings.discount, settings.gae_lambda))
        step = natural_step(self._network, settings, self._weights(), self._basis(), self._pull(), batch)
        stepped, log_std = trained + np.asarray(step), slice(len(trained) - self._network.head.spreads, None)
        stepped[log_std] = np.maximum(stepped[log_std], _LEAST_LOG_STD)
        self._last_played = (trained if self._visit else stepped, batch)
        return {"trained": stepped}

    def _settle(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The task's solution α, and g and H there.

        Those need fresh episodes of the solution, so the last step is taken back, unless it was the only one.
        """
        trained, batch = self._last_played
        self._state = self._state | {"trained": trained}
        weights = self._weights()
        model = quadratic_model(self._network, weights, batch, self._setup.settings.step_size)
        return weights[: self._network.body.size].astype(np.float64), *model


class SingleTask(PolicySearch):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._keep_for_each_task(self._network.size)

    def _begin(self, rng: np.random.Generator) -> State:
        return {"trained": self._untrained(rng)}

    def _close(self) -> State:
        return self._keeping(self._weights())
