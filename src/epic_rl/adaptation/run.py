"""The life of a run that `epic adapt` writes, and how it compares with its start."""

import json
from typing import Any

import numpy as np

from epic_rl.adaptation.adapt import guarded_learner
from epic_rl.certificates.kinds import KINDS
from epic_rl.evaluation.evaluators import PolicyEvaluator
from epic_rl.methods.base import Learner
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress
from epic_rl.rollouts.rollout import Simulator
from epic_rl.training.certification import final_eval_set
from epic_rl.training.stream import StreamLife


class AdaptationLife(StreamLife):
    """Its family has one task. It starts from the policy that `world.sample(seed)` gives."""

    def _new_learner(self, start: WeightPosterior) -> Learner:
        assert self._config.adapt is not None
        seeds = start.training_seeds
        return guarded_learner(
            start, start.draw(seeds.seed), self._config.adapt, seeds, self._config.requirement
        )

    def compared_with_start(
        self, result: dict[str, Any], simulator: Simulator, on_progress: OnProgress
    ) -> dict[str, Any]:
        """The starting policy plays the very episodes that the adapted one did, so the two compare fairly."""
        eval_set = final_eval_set(self)
        before = eval_set.play(
            PolicyEvaluator(self.initial_posterior, simulator), on_progress, "Before adapting"
        )
        return_before = eval_set.mean_return(before)
        return_after = result["heldout_return"]
        # JSON has no infinity, and a parameter may be of any type.
        task = json.loads(json.dumps(eval_set.task(0).parameters, default=str), parse_constant=str)
        return result | {
            "task": task,
            "certificates": {
                name: each for name, each in result["certificates"].items() if KINDS[name].build
            },
            "return_before": return_before,
            "return_after": return_after,
            "worse": return_before is not None and return_after < return_before,
            "unchanged": np.array_equal(
                self.learner.posterior.weights.mean, self.initial_posterior.weights.mean
            ),
            "evaluation_steps": result["evaluation_steps"] + before.steps,
        }
