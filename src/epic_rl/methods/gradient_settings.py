"""The [learner] settings that several methods share. Reading a run's settings must not import JAX."""

from epic_rl.schema import NonNegative, Positive, Section, Share


class GradientSettings(Section):
    learning_rate: Positive = 6e-4
    final_learning_share: Share = 0.0
    discount: Share = 0.99

    def lr_scale(self, progress: float) -> float:
        return 1 - (1 - self.final_learning_share) * min(progress, 1.0)


class PriorSettings(GradientSettings):
    prior_weight: NonNegative = 1e-4
    prior_rate: Share = 0.9
    prior_decay: Share = 0.95
