"""Learning one task from one set of weights: a life of that task alone, under a guard."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from epic_rl.adaptation.guarded import Guarded
from epic_rl.certificates.requirement import FailureRule
from epic_rl.controllers.weights import PolicyBatch
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.methods.base import AdaptSettings, Learner, Setup
from epic_rl.methods.fine_tune import FineTune
from epic_rl.methods.sac import require_can_adapt
from epic_rl.methods.sac.from_critic import FromCritic
from epic_rl.methods.sac.one_task import Sac
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import Simulator, play_unbroken
from epic_rl.seeding import Purpose, Seeds, Use
from epic_rl.training.life import learn_one_task
from epic_rl.training.trainer import BlockResult, mean_metrics

_LEARNERS: dict[str, type[Learner]] = {"sac": Sac, "fine-tune": FineTune}


def guarded_learner(
    posterior: WeightPosterior,
    weights: np.ndarray,
    settings: AdaptSettings,
    seeds: Seeds,
    rule: FailureRule,
    is_live: bool = False,
) -> Guarded:
    require_can_adapt(posterior.model, settings)
    start = posterior.collapsed(weights)
    setup = Setup(start, settings=None, seeds=seeds, memory=1, draws=settings.episodes, adapt=settings)
    kind = FromCritic if isinstance(start.model, BeliefPolicy) else _LEARNERS[settings.method]
    return Guarded(kind(setup), rule, is_live)


def adapt_to(
    spec: EpisodeSpec,
    posterior: WeightPosterior,
    weights: np.ndarray,
    settings: AdaptSettings,
    simulator: Simulator,
    rule: FailureRule = FailureRule(),  # noqa: B008
) -> tuple[WeightPosterior, BlockResult]:
    """Uses this task's episodes alone and keeps nothing, which is what lets it be certified."""
    learner = guarded_learner(posterior, weights, settings, _own_seeds(spec), rule)
    block = learn_one_task(learner, spec.task, simulator, steps=settings.steps)
    return learner.posterior, block


def specialise(
    spec: EpisodeSpec, learner: Learner, steps: int, updates: int | None, simulator: Simulator
) -> tuple[WeightPosterior, BlockResult]:
    """As `adapt_to`, by a method's own way of meeting a task. The learner is left as it is."""
    fork = copy.copy(learner)
    fork.setup = replace(learner.setup, seeds=_own_seeds(spec))
    block = learn_one_task(fork, spec.task, simulator, steps=steps, updates=updates)
    return fork.posterior, block


def _own_seeds(spec: EpisodeSpec) -> Seeds:
    rng = spec.seeds.rng(Use.ADAPTATION, spec.task.index, spec.episode)
    return Seeds(int(rng.integers(2**63)), Purpose.TRAIN)


@dataclass(frozen=True)
class AdaptEachTask:
    """The `TaskAdaptation` of a method that adapts to every task that it trains on."""

    settings: AdaptSettings
    rule: FailureRule

    @property
    def steps(self) -> int:
        return self.settings.steps

    @property
    def metric_names(self) -> list[str]:
        return [f"adapt_{name}" for name in _LEARNERS[self.settings.method].metrics]

    def from_scratch(self) -> "AdaptEachTask":
        """A pull toward random weights would handicap the control."""
        return replace(self, settings=self.settings.model_copy(update={"pull": 0.0}))

    def added_to(
        self, block: BlockResult, start: WeightPosterior, seeds: Seeds, simulator: Simulator
    ) -> BlockResult:
        """Each task starts from the world policy of before this block, which has not seen it."""
        draws = block.returns.shape[2]
        results = []
        returns_after = []
        evaluation_steps = block.evaluation_steps
        for task in block.tasks:
            spec = EpisodeSpec(task, replace(seeds, purpose=Purpose.ADAPT))
            adapted, result = adapt_to(spec, start, start.draw_for(spec), self.settings, simulator, self.rule)
            specs = [replace(spec, episode=episode) for episode in range(draws)]
            weights = np.stack([adapted.draw_for(each) for each in specs])
            scored = play_unbroken(simulator, PolicyBatch(start.model, adapted.normaliser, weights), specs)
            results.append(result)
            returns_after.append(scored.returns.mean())
            evaluation_steps += result.evaluation_steps + int(scored.lengths.sum())
        metrics = mean_metrics([result.metrics for result in results])
        return replace(
            block,
            evaluation_steps=evaluation_steps,
            metrics=block.metrics | {f"adapt_{name}": value for name, value in metrics.items()},
            steps=block.steps + self.steps,
            during=np.array([result.returns.mean() for result in results]),
            after=np.array(returns_after),
        )
