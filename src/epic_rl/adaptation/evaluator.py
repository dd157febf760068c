"""Scoring a procedure that first learns each task."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace

from epic_rl.adaptation.adapt import adapt_to, specialise
from epic_rl.certificates.requirement import FailureRule
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import DivergenceError, EpisodeError
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.evaluation.results import EvalResults
from epic_rl.methods.base import AdaptSettings, Learner
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import Simulator
from epic_rl.training.trainer import BlockResult


@dataclass(frozen=True)
class AdaptingEvaluator:
    """Learns a task for some steps, plays a new episode of it, and keeps nothing."""

    start: PolicyEvaluator
    learn: Callable[[EpisodeSpec], tuple[WeightPosterior, BlockResult]]
    description: str
    batch_size = 1

    @classmethod
    def adapting(
        cls, start: PolicyEvaluator, settings: AdaptSettings, rule: FailureRule
    ) -> "AdaptingEvaluator":
        def learn(spec: EpisodeSpec) -> tuple[WeightPosterior, BlockResult]:
            return adapt_to(spec, start.posterior, start.weights_for(spec), settings, start.simulator, rule)

        how = "soft actor-critic" if settings.method == "sac" else "on-policy fine-tuning"
        description = f"{start.description}, after {settings.steps} steps of {how} on that task alone"
        return cls(start, learn, description)

    @classmethod
    def specialising(
        cls, start: PolicyEvaluator, learner: Learner, steps: int, updates: int | None
    ) -> "AdaptingEvaluator":
        sooner = f", or in {updates} updates if those come sooner" if updates else ""
        description = (
            f"the policy that the method learns in {steps} steps of each task{sooner}, starting each time "
            f"from what it knew at the end of its life, with {start.kind_of_actions}"
        )
        return cls(
            start, lambda spec: specialise(spec, learner, steps, updates, start.simulator), description
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """Learning reads the reward, whatever the policy does."""
        return tuple(dict.fromkeys(["reward", *self.start.inputs]))

    @property
    def simulator(self) -> Simulator:
        return self.start.simulator

    def play(self, specs: Sequence[EpisodeSpec]) -> Generator[EvalResults, None, None]:
        for spec in specs:
            try:
                learned, block = self.learn(spec)
            except (EpisodeError, DivergenceError) as error:
                yield EvalResults.broken(f"While adapting to {spec.task}: {error}")
            else:
                (scored,) = replace(self.start, posterior=learned, draw="mean").play([spec])
                yield replace(scored, lengths=scored.lengths + block.steps + block.evaluation_steps)
