"""PPO with domain randomisation: `epic` with one set of weights, and so with no prior."""

from dataclasses import replace

import numpy as np

from epic_rl.learners.epic import Epic
from epic_rl.learners.protocol import Setup
from epic_rl.learners.settings import EpicSettings
from epic_rl.policies.world import World


class Multitask(Epic):
    def __init__(self, setup: Setup) -> None:
        settings = EpicSettings(prior_weight=0, **dict(setup.settings))
        super().__init__(replace(setup, settings=settings))

    @property
    def world(self) -> World:
        return super().world.collapsed(self._state["mean"])

    def _weight_noise(self, task: int, episode: int) -> np.ndarray:
        return np.zeros_like(self._state["mean"])

    def end_block(self) -> None:
        """There is no prior."""
