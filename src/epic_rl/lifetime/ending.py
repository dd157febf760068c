"""What is measured and certified when a life ends."""

import json
from typing import Any

import numpy as np

from epic_rl.guarantees.claims import Claims
from epic_rl.guarantees.wording import withheld
from epic_rl.learners.registry import ADAPT
from epic_rl.lifetime.conditions import episode_limit
from epic_rl.lifetime.heldout import Exam, Subject, certify_heldout
from epic_rl.lifetime.life import Life
from epic_rl.lifetime.players import LearningPlayer, Outcomes, Player, WorldPlayer
from epic_rl.lifetime.progress import OnProgress
from epic_rl.lifetime.window import certify_window
from epic_rl.seeding import Purpose, Seeds
from epic_rl.simulators.episodes import Simulator


def final_exam(life: Life) -> Exam:
    # A run that starts from another may have been chosen for its score, so it gets other tasks.
    seeds = Seeds(life.config.train.seed, Purpose.HELDOUT, life.seeds.generation)
    return Exam(life.family, seeds, life.config.certificate.tasks, life.tasks)


def conclude(
    life: Life, simulator: Simulator, weights_hash: str | None = None, on_progress: OnProgress = None
) -> tuple[dict[str, Any], Outcomes]:
    player, delta = WorldPlayer(life.learner.world, simulator), life.config.certificate.delta
    examinee: Player = player
    if adaptation := life.config.per_task_adaptation:
        examinee = LearningPlayer.adapting(player, adaptation)
    elif steps := life.config.specialising_steps:
        examinee = LearningPlayer.specialising(player, life.learner, steps)
    changed = (
        f" That code changed after task {life.code_changed_at} of training." if life.code_changed_at else ""
    )
    subject, family = Subject(weights_hash, changed), life.family
    heldout, outcomes, conditions = certify_heldout(
        examinee, final_exam(life), Claims(delta=delta), on_progress, subject
    )
    pac_bayes, window_steps = certify_window(life, player.world, simulator, on_progress, subject, conditions)
    notes = f" The tasks are those of seed {life.seeds.seed}, and the environment is {family.code_words}."
    limit, draws = episode_limit(family.horizon, outcomes.cut_at), life.config.method.has_posterior
    lifetime = life.ledger.certificate(delta, limit, draws, notes + changed + conditions.notes)
    if conditions.obstacle:
        lifetime = withheld(conditions.obstacle)
    result = {
        "family": life.family.name,
        "method": life.config.train.method,
        "seed": life.config.train.seed,
        "tasks": life.tasks,
        "env_steps": life.env_steps,
        "evaluation_steps": life.evaluation_steps + heldout["evaluation_steps"] + window_steps,
        "heldout_return": heldout["mean_return"],
        "certificates": heldout["certificates"] | {"lifetime": lifetime, "pac_bayes": pac_bayes},
        "measures": life.measures.summary(life.family.span),
        "iid": life.family.stream.not_iid is None,
    } | {key: heldout[key] for key in ("first_fault", "caution", "inert_parameters", "identity")}
    if life.config.train.method == ADAPT:
        result |= _before_and_after(life, result, simulator, on_progress)
    return result, outcomes


def _before_and_after(
    life: Life, result: dict[str, Any], simulator: Simulator, on_progress: OnProgress
) -> dict[str, Any]:
    """The starting policy plays the very episodes that the adapted one did, so the two compare fairly."""
    exam, start = final_exam(life), WorldPlayer(life.first_world, simulator)
    before = exam.sit(start, on_progress, "Before adapting")
    return_before = exam.mean_return(before)
    return {
        "task": json.loads(json.dumps(exam.task(0).parameters, default=str), parse_constant=str),
        "certificates": {"heldout": result["certificates"]["heldout"]},
        "return_before": return_before,
        "return_after": result["heldout_return"],
        "worse": return_before is not None and result["heldout_return"] < return_before,
        "unchanged": np.array_equal(life.learner.world.weights.mean, life.first_world.weights.mean),
        "evaluation_steps": result["evaluation_steps"] + before.steps,
    }
