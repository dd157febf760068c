"""The certificates at a life's end, and the PAC-Bayes one's rollouts."""

from dataclasses import replace
from typing import Any

import numpy as np

from epic_rl.certificates import pac_bayes
from epic_rl.certificates.claims import Claims, Evidence
from epic_rl.certificates.doubts import Doubt, review
from epic_rl.certificates.kl import gaussian_kl
from epic_rl.certificates.wording import BATCHED, Certificate, bound_on_returns, withheld
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.evaluation.conditions import Conditions, episode_limit
from epic_rl.evaluation.evaluators import Evaluator, PolicyEvaluator, play_all
from epic_rl.evaluation.held_out import Certified, EvalSet, Identity, certify_heldout
from epic_rl.evaluation.history import changed_code, unfinished_run
from epic_rl.evaluation.retention import certify_retention
from epic_rl.evaluation.weak_corner import weak_corner
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress, counter
from epic_rl.rollouts.rollout import Simulator
from epic_rl.seeding import Purpose, Seeds
from epic_rl.training.snapshots import Snapshot
from epic_rl.training.stream import StreamLife

_FROM_HELDOUT = ("first_fault", "caution", "doubts", "assumed", "played_in", "inert_parameters", "identity")


def _obstacle(life: StreamLife) -> str | None:
    if reason := life.pac_bayes_obstacle():
        return reason
    if not life.config.certificate.snapshots:
        return "No snapshot prior was planned. Train with --preset certified, or set certificate.snapshots."
    if not life.is_over:
        return "Training was stopped early, so its number of tasks depends on the data."
    if life.tasks < life.planned_tasks:
        return (
            "A step budget or train.patience cut the life short, so its number of tasks depends on the data."
        )
    if not life.snapshots:
        return (
            f"The life is too short for a block before a snapshot and {pac_bayes.LEAST_WINDOW} tasks after."
        )
    return None


def certify_window(
    life: StreamLife,
    posterior: WeightPosterior,
    simulator: Simulator,
    on_progress: OnProgress = None,
    identity: Identity = Identity(),  # noqa: B008
    conditions: Conditions = Conditions(),  # noqa: B008
) -> tuple[Certificate, int]:
    """The PAC-Bayes certificate of a world policy, and the environment steps that it took."""
    if reason := conditions.obstacle or _obstacle(life):
        return withheld(reason), 0
    eligible = [snapshot for snapshot in life.snapshots if snapshot.shares_normaliser(posterior)]
    if not eligible:
        return withheld("The policy that was kept has another normaliser than every snapshot."), 0
    eligible = [snapshot for snapshot in eligible if snapshot.time >= life.code_changed_at]
    if not eligible:
        reason = (
            f"The environment's code changed after task {life.code_changed_at}, within the window. "
            "Use the held-out certificate, or train again."
        )
        return withheld(reason), 0

    family = life.family
    rollouts = life.config.certificate.rollouts
    window = range(eligible[0].time, life.tasks)
    fresh = replace(life.seeds, purpose=Purpose.WINDOW)
    tasks = (family.stream.task(life.seeds, index) for index in window)
    specs = (EpisodeSpec(task, fresh, episode) for task in tasks for episode in range(rollouts))
    evaluator = PolicyEvaluator(posterior, simulator)
    results = play_all(evaluator, specs, counter(on_progress, "PAC-Bayes rollouts", len(window) * rollouts))

    scope = identity.description(evaluator, family, family.description, results.cut_at)
    scope += review(identity.doubts, conditions.assumptions).notes + conditions.notes
    candidates = []
    for snapshot in eligible:
        rows = slice((snapshot.time - window.start) * rollouts, None)
        episodes = Evidence(
            results.returns[rows], family.return_range, scope, seen_returns=results.seen_returns[rows]
        )
        candidates.append(_certify_against(snapshot, life, posterior, episodes))
    return max(candidates, key=lambda certificate: certificate["lower"]), results.steps


def _certify_against(
    snapshot: Snapshot, life: StreamLife, posterior: WeightPosterior, window: Evidence
) -> Certificate:
    """`window` has fresh episodes on the tasks that came after the snapshot."""
    returns = window.returns
    return_range = life.family.return_range
    assert return_range is not None
    delta = life.config.certificate.delta
    tasks = life.tasks - snapshot.time
    episodes = len(returns)
    mean = float(return_range.scores(returns).mean())
    kl = gaussian_kl(*posterior.weights, *snapshot.prior)
    weight = 1 / len(life.snapshot_times())
    scope = window.scope + (
        f" It rests on {episodes} fresh episodes on the last {tasks} training tasks "
        f"of seed {life.seeds.seed}, and on a KL of {kl:.3g} "
        f"to the prior that was frozen after task {snapshot.time}."
    )
    if broken := int(np.isnan(returns).sum()):
        scope += f" {broken} episodes broke, and score the bottom of the range."
    score = pac_bayes.lower(mean, episodes, tasks, kl, weight, delta)
    subject = "the expected return on a new task"
    clipped = return_range.clipped(window.known_returns)
    certificate = bound_on_returns(score, delta, return_range, clipped, subject, scope)
    inputs = {"kl": kl, "n": tasks, "m": episodes, "weight": weight, "mean": mean, "snapshot": snapshot.time}
    return certificate | inputs


def _certify_lifetime(life: StreamLife, certified: Certified, history: str) -> Certificate:
    family = life.family
    if certified.conditions.obstacle:
        return withheld(certified.conditions.obstacle)
    if family.trains_in_users_batches:
        return withheld(BATCHED)
    origin = (
        f" The tasks are those of seed {life.seeds.seed}, and the environment is {family.code_description}."
    )
    if life.learner.begins_phases_at_random:
        origin = f" Each phase began with some episodes of random actions instead, which count too.{origin}"
    return life.lifetime.certificate(
        life.config.certificate.delta,
        limit=episode_limit(family.horizon, certified.episodes.cut_at),
        draws=life.config.has_posterior,
        notes=origin + history + certified.conditions.notes,
    )


def final_eval_set(life: StreamLife) -> EvalSet:
    # A run that starts from another may have been chosen for its score, so it gets other tasks.
    seeds = Seeds(life.settings.seed, Purpose.HELDOUT, life.seeds.generation)
    settings = life.config.certificate
    return EvalSet(life.family, seeds, settings.tasks, life.tasks, settings.episodes)


def _stops_at_the_verdict(life: StreamLife, doubts: list[Doubt]) -> bool:
    """Only where a pass is likely. Any other result needs all the episodes, to show where it is weak."""
    if not (life.config.certificate.until_decided and life.config.requirement.has_target):
        return False
    if doubts or life.family.held_out or life.family.task_doubts(()):
        return False
    return life.validation is not None and life.validation.best_meets_requirement


def conclude(
    life: StreamLife, evaluator: Evaluator, weights_hash: str | None = None, on_progress: OnProgress = None
) -> tuple[dict[str, Any], Certified]:
    """The run's result. `evaluator` plays the held-out tasks."""
    config = life.config
    doubts = []
    if life.code_changed_at:
        doubts.append(changed_code(f"That code changed after task {life.code_changed_at} of training."))
    if not life.is_over:
        doubts.append(unfinished_run(life.tasks, life.settings.tasks))
    identity = Identity(weights_hash, doubts=tuple(doubts))
    asked = {"delta": config.certificate.delta, "assume": config.certificate.assume}
    claims = Claims.of(config.requirement, asked | {"until_decided": _stops_at_the_verdict(life, doubts)})
    eval_set = final_eval_set(life)
    if claims.until_decided:
        eval_set = replace(eval_set, most_tasks=config.certificate.tasks_to_decide)
    certify = certify_retention if life.family.phases else certify_heldout
    certified = certify(evaluator, eval_set, claims, on_progress, identity)
    heldout = certified.result
    window, window_steps = certify_window(
        life, life.policy, evaluator.simulator, on_progress, identity, certified.conditions
    )
    lifetime = _certify_lifetime(life, certified, history=review(doubts, claims.assume).notes)
    result = {
        "family": life.family.name,
        "method": config.method_name,
        "seed": config.train.seed,
        "tasks": life.tasks,
        "env_steps": life.env_steps,
        "evaluation_steps": life.evaluation_steps + heldout["evaluation_steps"] + window_steps,
        "heldout_return": heldout["mean_return"],
        "certificates": heldout["certificates"] | {"lifetime": lifetime, "pac_bayes": window},
        "measures": life.measures(),
        "finished": life.is_over,
        "iid": life.family.stream.not_iid is None,
    }
    result |= {key: heldout[key] for key in _FROM_HELDOUT}
    if life.validation:
        result["validation"] = life.validation.summary() | {"stopped_early": life.has_stalled}
    if "verdict" in heldout:
        result["verdict"] = heldout["verdict"]
    if result.get("verdict", "pass") != "pass":
        result["trade_off"] = _trade_off(life, certified)
    return result, certified


def _trade_off(life: StreamLife, certified: Certified) -> dict[str, Any]:
    """What the policy that was kept reached on the held-out tasks, and where it did worst."""
    requirement = life.config.requirement
    failed = certified.evidence.failed(requirement)
    returns = certified.episodes.seen_returns
    shared = set.intersection(*(set(part.stream.names) for part in life.family.parts))
    parameters = {name: [task.parameters[name] for task in certified.tasks] for name in sorted(shared)}
    failure = certified.result["certificates"].get("failure", {})
    is_unsafe = failed.any() and failure.get("verdict", "pass") != "pass"
    conditions, inside = weak_corner(parameters, failed.astype(float) if is_unsafe else -returns)
    trade_off: dict[str, Any] = {
        "tasks": life.validation.tasks_of_best if life.validation else life.tasks,
        "return": certified.result["mean_return"],
        "failure_rate": float(failed.mean()),
    }
    if conditions:
        figures = {"return": float(returns[inside].mean()), "failure_rate": float(failed[inside].mean())}
        trade_off["corner"] = {"where": conditions} | figures
    return trade_off
