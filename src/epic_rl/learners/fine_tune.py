"""On-policy adaptation: epic's clipped steps on one policy, once a new critic has warmed up."""

from dataclasses import replace

from epic_rl.learners.epic import Epic
from epic_rl.learners.protocol import Setup
from epic_rl.learners.settings import EpicSettings


class FineTune(Epic):
    def __init__(self, setup: Setup) -> None:
        assert setup.adapt is not None
        self._warm_share = setup.adapt.warm_share
        shared = {"learning_rate", "critic_learning_rate", "critic_hidden", "discount"}
        settings = EpicSettings(prior_weight=0, epochs=20, **setup.adapt.model_dump(include=shared))
        self._untrained = setup.world.moments.count == 0
        super().__init__(replace(setup, settings=settings))

    def _pace(self, progress: float) -> float:
        return 0.0 if progress < self._warm_share else super()._pace(progress)

    def _normaliser_moves(self) -> bool:
        """A trained policy must keep the inputs that it was trained on."""
        return self._untrained

    def end_block(self) -> None:
        """There is no prior."""
