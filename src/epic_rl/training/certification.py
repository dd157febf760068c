"""The certificates at a life's end, and the PAC-Bayes one's rollouts."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.certificates import pac_bayes
from epic_rl.certificates.claims import Claims
from epic_rl.certificates.kinds import KINDS
from epic_rl.certificates.kl import gaussian_kl
from epic_rl.certificates.wording import BATCHED, Certificate, bound_on_returns, withheld
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.conditions import Conditions, episode_limit
from epic_rl.evaluation.evaluators import Evaluator, PolicyEvaluator, play_all
from epic_rl.evaluation.held_out import Certified, EvalSet, Identity, certify_heldout
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress, counter
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.adapting_evaluator import AdaptingEvaluator
from epic_rl.training.inference import measure_inference
from epic_rl.training.measures import lifelong_measures
from epic_rl.training.stream_trainer import StreamTrainer


def _obstacle(trainer: StreamTrainer) -> str | None:
    if reason := trainer.pac_bayes_obstacle():
        return reason
    if not trainer.config.certificate.snapshots:
        return "No snapshot prior was planned. Train with --preset certified, or set certificate.snapshots."
    if not trainer.is_over:
        return "Training was stopped early, so its number of tasks depends on the data."
    if trainer.tasks < trainer.planned_tasks:
        return "The step budget cut the life short, so its number of tasks depends on the data."
    if not trainer.snapshots:
        return (
            f"The life is too short for a block before a snapshot and {pac_bayes.LEAST_WINDOW} tasks after."
        )
    return None


def certify_window(
    trainer: StreamTrainer,
    posterior: WeightPosterior,
    simulator: Simulator,
    on_progress: OnProgress = None,
    identity: Identity = Identity(),  # noqa: B008
    conditions: Conditions = Conditions(),  # noqa: B008
) -> tuple[Certificate, int]:
    """The certificate of a world policy, and the environment steps that it took."""
    if reason := conditions.obstacle or _obstacle(trainer):
        return withheld(reason), 0
    evaluator = PolicyEvaluator(posterior, simulator)
    family = trainer.family
    settings = trainer.config.certificate
    eligible = [s for s in trainer.snapshots if np.array_equal(s.moments, posterior.moments.to_array())]
    if not eligible:
        return withheld("The normaliser changed after every snapshot, so it has seen the window."), 0
    if not (eligible := [snapshot for snapshot in eligible if snapshot.time >= trainer.code_changed_at]):
        return withheld(
            f"The environment's code changed after task {trainer.code_changed_at}, within the window. "
            "Use the held-out certificate, or train again."
        ), 0
    assert family.return_range is not None
    return_range, window = family.return_range, range(eligible[0].time, trainer.tasks)
    fresh = replace(trainer.seeds, purpose=Purpose.WINDOW)
    tasks = (family.stream.task(trainer.seeds, index) for index in window)
    specs = (EpisodeSpec(task, fresh, episode) for task in tasks for episode in range(settings.rollouts))
    results = play_all(
        evaluator, specs, counter(on_progress, "PAC-Bayes rollouts", len(window) * settings.rollouts)
    )
    weight = 1 / len(trainer.snapshot_times())

    candidates = []
    for snapshot in eligible:
        returns = results.returns[(snapshot.time - window.start) * settings.rollouts :]
        n, m = trainer.tasks - snapshot.time, len(returns)
        mean = float(return_range.scores(returns).mean())
        kl = gaussian_kl(*posterior.weights, *snapshot.prior)
        scope = (
            f"{identity.words(evaluator, family, family.words, results.cut_at)}{conditions.notes} "
            f"It rests on {m} fresh "
            f"episodes on the last {n} training tasks of seed {trainer.seeds.seed}, and on a KL of {kl:.3g} "
            f"to the prior that was frozen after task {snapshot.time}."
        )
        if broken := int(np.isnan(returns).sum()):
            scope += f" {broken} episodes broke, and score the bottom of the range."
        score = pac_bayes.lower(mean, m, n, kl, weight, settings.delta)
        bounded = "the expected return on a new task"
        certificate = bound_on_returns(
            score, settings.delta, return_range, return_range.clipped(returns), bounded, scope
        )
        inputs = {"kl": kl, "n": n, "m": m, "weight": weight, "mean": mean, "snapshot": snapshot.time}
        candidates.append(certificate | inputs)
    return max(candidates, key=lambda certificate: certificate["lower"]), results.steps


def final_eval_set(trainer: StreamTrainer) -> EvalSet:
    # A run that starts from another may have been chosen for its score, so it gets other tasks.
    seeds = Seeds(trainer.config.train.seed, Purpose.HELDOUT, trainer.seeds.generation)
    settings = trainer.config.certificate
    return EvalSet(trainer.family, seeds, settings.tasks, trainer.tasks, settings.episodes)


def conclude(
    trainer: StreamTrainer,
    simulator: Simulator,
    weights_hash: str | None = None,
    on_progress: OnProgress = None,
) -> tuple[dict[str, Any], Certified]:
    evaluator, delta = PolicyEvaluator(trainer.learner.posterior, simulator), trainer.config.certificate.delta
    heldout_evaluator: Evaluator = evaluator
    if adaptation := trainer.config.per_task_adaptation:
        heldout_evaluator = AdaptingEvaluator.adapting(evaluator, adaptation)
    elif steps := trainer.config.specialising_steps:
        updates = trainer.settings.task_updates
        heldout_evaluator = AdaptingEvaluator.specialising(evaluator, trainer.learner, steps, updates)
    changed_at = trainer.code_changed_at
    changed = f" That code changed after task {changed_at} of training." if changed_at else ""
    identity, family = Identity(weights_hash, changed), trainer.family
    claims = Claims.of(
        trainer.config.requirement, {"delta": delta, "assume": trainer.config.certificate.assume}
    )
    certified = certify_heldout(heldout_evaluator, final_eval_set(trainer), claims, on_progress, identity)
    heldout, results, conditions, _ = certified
    pac_bayes, window_steps = certify_window(
        trainer, evaluator.posterior, simulator, on_progress, identity, conditions
    )
    notes = f" The tasks are those of seed {trainer.seeds.seed}, and the environment is {family.code_words}."
    limit, draws = episode_limit(family.horizon, results.cut_at), trainer.config.method.has_posterior
    lifetime = trainer.lifetime.certificate(delta, limit, draws, notes + changed + conditions.notes)
    if conditions.obstacle or family.trains_in_users_batches:
        lifetime = withheld(conditions.obstacle or BATCHED)
    result = {
        "family": trainer.family.name,
        "method": trainer.config.train.method,
        "seed": trainer.config.train.seed,
        "tasks": trainer.tasks,
        "env_steps": trainer.env_steps,
        "evaluation_steps": trainer.evaluation_steps + heldout["evaluation_steps"] + window_steps,
        "heldout_return": heldout["mean_return"],
        "certificates": heldout["certificates"] | {"lifetime": lifetime, "pac_bayes": pac_bayes},
        "measures": lifelong_measures(trainer.probes, family.return_range),
        "finished": trainer.is_over,
        "iid": trainer.family.stream.not_iid is None,
    } | {key: heldout[key] for key in ("first_fault", "caution", "inert_parameters", "identity")}
    if "verdict" in heldout:
        result["verdict"] = heldout["verdict"]
    if trainer.config.method.adapts == "one task":
        result |= _before_and_after(trainer, result, simulator, on_progress)
    elif evaluator.posterior.model.remembers:
        result["inference"], steps = measure_inference(trainer, simulator)
        result["evaluation_steps"] += steps
    return result, certified


def _before_and_after(
    trainer: StreamTrainer, result: dict[str, Any], simulator: Simulator, on_progress: OnProgress
) -> dict[str, Any]:
    """The starting policy plays the very episodes that the adapted one did, so the two compare fairly."""
    eval_set, start = final_eval_set(trainer), PolicyEvaluator(trainer.initial_posterior, simulator)
    before = eval_set.play(start, on_progress, "Before adapting")
    return_before = eval_set.mean_return(before)
    return {
        "task": json.loads(json.dumps(eval_set.task(0).parameters, default=str), parse_constant=str),
        "certificates": {name: each for name, each in result["certificates"].items() if KINDS[name].build},
        "return_before": return_before,
        "return_after": result["heldout_return"],
        "worse": return_before is not None and result["heldout_return"] < return_before,
        "unchanged": np.array_equal(
            trainer.learner.posterior.weights.mean, trainer.initial_posterior.weights.mean
        ),
        "evaluation_steps": result["evaluation_steps"] + before.steps,
    }
