"""Adapting to one task by PPO."""

from dataclasses import replace

from epic_rl.methods.base import Setup
from epic_rl.methods.ppo import Ppo, PpoSettings

_EPOCHS = 20
_SHARED_SETTINGS = {"learning_rate", "critic_learning_rate", "critic_hidden", "discount"}


class FineTune(Ppo):
    """PPO, once a new critic has warmed up."""

    step_setting = "adapt.learning_rate"

    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        self._warm_share = setup.adapt.warm_share
        shared = setup.adapt.model_dump(include=_SHARED_SETTINGS)
        super().__init__(replace(setup, settings=PpoSettings(epochs=_EPOCHS, **shared)))

    def _lr_scale(self, progress: float) -> float:
        return 0.0 if progress < self._warm_share else super()._lr_scale(progress)

    def _normaliser_moves(self) -> bool:
        """A trained policy must keep the inputs that it was trained on."""
        return self.setup.posterior.moments.count == 0
