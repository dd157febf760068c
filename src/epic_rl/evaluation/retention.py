"""Playing a frozen controller on new tasks of every phase, for the certificate of retention."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.retention import joined
from epic_rl.errors import InputError
from epic_rl.evaluation.conditions import Conditions
from epic_rl.evaluation.evaluators import Evaluator
from epic_rl.evaluation.held_out import Certified, EvalSet, Identity, certify_heldout
from epic_rl.evaluation.results import EvalResults
from epic_rl.progress import OnProgress


def certify_retention(
    evaluator: Evaluator, eval_set: EvalSet, claims: Claims, on_progress: OnProgress, identity: Identity
) -> Certified:
    """`eval_set` is of the whole family, and each phase gets as many tasks."""
    whole = eval_set.family
    if claims.quantile or claims.cvar or claims.compares:
        raise InputError("--quantile, --cvar and --against speak of one phase. Name it with --phase.")
    own_claims = claims.model_copy(update={"delta": claims.delta / len(whole.phases)})
    phases = {
        name: certify_heldout(evaluator, replace(eval_set, family=family), own_claims, on_progress, identity)
        for name, family in whole.phases.items()
    }
    results = [each.result for each in phases.values()]
    episodes = EvalResults.join(each.episodes for each in phases.values())
    means = [result["mean_return"] for result in results]
    result = joined({name: each.result for name, each in phases.items()}, claims.delta) | {
        "played_in": "simulation",
        "mean_return": None if None in means else float(np.mean(means)),
        "success_rate": episodes.success_rate,
        "first_fault": episodes.first_fault,
        "inert_parameters": sorted({name for result in results for name in result["inert_parameters"]}),
        "identity": results[0]["identity"]
        | {"code": whole.code_hash, "files": whole.files.hashes(), "table": None},
    }
    result |= {key: sum(each[key] for each in results) for key in ("tasks", "episodes", "evaluation_steps")}
    evidence: Evidence = eval_set.evidence(episodes)
    tasks = [task for each in phases.values() for task in each.tasks]
    return Certified(
        result, episodes, _together(each.conditions for each in phases.values()), evidence, tasks
    )


def _together(conditions: Iterable[Conditions]) -> Conditions:
    first, *others = conditions
    return replace(first, doubts=tuple(doubt for each in (first, *others) for doubt in each.doubts))
