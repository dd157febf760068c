"""The cross-entropy method: fit the world policy to the best draws of each block."""

import numpy as np
from pydantic import Field

import epic_rl


class Settings(epic_rl.Section):
    elite_share: float = Field(0.25, gt=0, le=1)
    rate: float = Field(0.5, gt=0, lt=1)


class CrossEntropy(epic_rl.Learner):
    redraws = "each episode"
    metrics = ("elite_return",)

    def __init__(self, setup):
        super().__init__(setup)
        self.state = setup.initial_state

    def update(self, batch, context):
        # Draws compete within their task, so that an easy task does not pass for a good policy.
        returns = batch.returns.reshape(-1, self.setup.draws)
        gains = (returns - returns.mean(axis=1, keepdims=True)).ravel()
        elites = np.argsort(-gains, kind="stable")[: max(1, round(self.settings.elite_share * len(gains)))]
        noise, rate = batch.extras["weight_noise"][elites], self.settings.rate
        mean, std = self.state["mean"], self.state["std"]
        changes = {
            "mean": mean + rate * std * noise.mean(axis=0),
            "std": std * np.sqrt(1 - rate + rate * np.mean(noise**2, axis=0)),
            "moments": self.moments_after(batch, context),
        }
        self.commit(changes, batch)
        return {"elite_return": float(batch.returns[elites].mean())}


METHOD = epic_rl.MethodSpec(
    CrossEntropy,
    Settings,
    defaults=[{"all": {"policy": {"kind": "linear", "sigma": 0.5}}}],
    has_posterior=True,
)
