"""Loading, evaluating and certifying a policy on new tasks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from epic_rl.api.arguments import checked
from epic_rl.api.controllers import GivenController, Request, ResolvedController, source_of
from epic_rl.api.terms import claims_for, config_for, identity_of, request_for
from epic_rl.certificates.claims import Claims
from epic_rl.config.resolution import FamilySource
from epic_rl.config.settings import Config, MachineEpisodes
from epic_rl.envs.family import Family
from epic_rl.envs.phased_family import load_whole, phase_of
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import InputError
from epic_rl.evaluation.check import require_reported
from epic_rl.evaluation.evaluators import Draw
from epic_rl.evaluation.held_out import Certified, EvalSet, certify_heldout
from epic_rl.evaluation.retention import certify_retention
from epic_rl.files.policy_file import read_posterior
from epic_rl.policies.policy import WorldPolicy
from epic_rl.processes import on_cluster
from epic_rl.progress import OnProgress
from epic_rl.schema import Section, parse
from epic_rl.seeding import Purpose, Seeds
from epic_rl.step_logs.writing import logging_simulator
from epic_rl.storage.records import Episodes, Record, Replay


class _Machines(Section):
    episodes: MachineEpisodes


@checked
def load(path: str | Path) -> WorldPolicy:
    """Read a world policy. This runs no code from the file.

    Args:
        path: A run folder, its policy.safetensors, or a file that `Lifelong.save` wrote.
    """
    return WorldPolicy(read_posterior(Path(path)))


@checked
def evaluate(
    policy: GivenController,
    *,
    tasks: int | None = None,
    task: Mapping[str, Any] | None = None,
    seed: int | None = None,
    draw: Draw = None,
    deterministic: bool | None = None,
    adapt_steps: int | None = None,
    adapt_method: str | None = None,
    warm_episodes: int = 0,
    family: FamilySource | None = None,
    episodes: int | None = None,
    log: str | Path | None = None,
    phase: str | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Measure the mean return on new tasks. Returns what `epic evaluate --json` prints.

    Args:
        policy: As for `certify`.
        tasks: How many new tasks to play, an episode each. By default, `certificate.tasks`.
        task: Parameters to hold at these values. The rest are drawn.
        seed: Fixes the new tasks and their episodes. By default, the run's.
        draw: A seed or "mean", for one set of weights. By default, each task gets a fresh draw.
        deterministic: Take the likeliest actions, not sampled ones. By default, a run that was trained to a
            requirement plays as its verdict did, with its mean weights and those actions.
        adapt_steps: First learn each task for this many steps, apart from the others.
        adapt_method: How to learn it: "sac" or "fine-tune".
        warm_episodes: First play this many unscored episodes on each task, and keep what was inferred.
        family: A built-in name, a TOML file or a run folder, to play in place of the run's own family.
        episodes: How many to play on each task, if not one.
        phase: Which of family.phases to play. By default, each task is of a random one.
        log: A new CSV file to write, with a row for each step. Each task is a machine in it.
        on_progress: Called with a `Progress` as the work goes on.
    """
    if log is not None and (adapt_steps or warm_episodes):
        raise InputError(
            "--log is for episodes of a frozen controller. Leave out --adapt-steps and --warm-episodes."
        )
    source = source_of(policy)
    config = config_for(source, family)
    request = request_for(
        source,
        config,
        tasks=tasks,
        seed=seed,
        draw=draw,
        deterministic=deterministic,
        adapt_steps=adapt_steps,
        adapt_method=adapt_method,
        warm_episodes=warm_episodes,
    )
    chosen = phase_of(load_whole(config.family), phase).with_fixed(task or {})
    if chosen.phases and (log or warm_episodes):
        raise InputError("--log and --warm-episodes play one phase. Name it with --phase.")
    request.require_applies_to(source)
    with ExitStack() as stack:
        controller = stack.enter_context(source.resolved(chosen, config, request))
        eval_set = _eval_set(chosen, config, request, Purpose.EVALUATE, controller, episodes)
        eval_set = replace(eval_set, repeats_tasks=episodes is not None)
        evaluator: Any = controller.evaluator
        if log is not None:
            logging = logging_simulator(chosen, config.logs, Path(log), eval_set.repeats)
            evaluator = replace(evaluator, simulator=stack.enter_context(logging))
        results = eval_set.play_unbroken(evaluator, on_progress)
    returns = eval_set.evidence(results).by_unit(results.returns)
    costs = results.costs[~np.isnan(results.costs)]
    return {
        "mean_return": float(returns.mean()),
        "standard_error": float(returns.std(ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else None,
        "min_return": float(results.returns.min()),
        "max_return": float(results.returns.max()),
        "mean_cost": float(costs.mean()) if len(costs) else None,
        "success_rate": results.success_rate,
        "terminated": float(results.terminated.mean()),
        "tasks": len(returns),
        "evaluation_steps": results.steps,
    } | ({} if log is None else {"log": str(log)})


@checked
def certify(
    policy: GivenController,
    *,
    family: FamilySource | None = None,
    tasks: int | None = None,
    delta: float | None = None,
    seed: int | None = None,
    draw: Draw = None,
    deterministic: bool | None = None,
    adapt_steps: int | None = None,
    adapt_method: str | None = None,
    warm_episodes: int = 0,
    fail_below: float | None = None,
    fail_on_termination: bool = False,
    fail_cost_above: float | None = None,
    quantile: float | None = None,
    cvar: float | None = None,
    cvar_threshold: float | None = None,
    require: float | None = None,
    require_failure: float | None = None,
    task: Mapping[str, Any] | None = None,
    until_decided: bool = False,
    against: GivenController | None = None,
    margin: float | None = None,
    episodes: int | None = None,
    good_return: float | None = None,
    fail_unless_success: bool = False,
    phase: str | None = None,
    assume: Sequence[str] = (),
    out: str | Path | None = None,
    ray: str | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """The held-out certificate, on new tasks. Returns what `epic certify --json` prints.

    Args:
        policy: A run folder. With `family`, also an ONNX, C or policy file, "module:name", one of our policy
            objects, a function from an observation to an action, or an object or class with `act`.
            A `reset` method is called before each episode.
        family: A built-in name, a TOML file or a run folder, to play in place of the run's own family.
        tasks: How many new tasks to play, an episode each. By default, `certificate.tasks`.
        delta: The chance that a statement is false.
        seed: Fixes the new tasks and their episodes. By default, the run's.
        draw: A seed or "mean", for one set of weights. By default, each task gets a fresh draw.
        deterministic: Take the likeliest actions, not sampled ones. By default, a run that was trained to a
            requirement plays as its verdict did, with its mean weights and those actions.
        adapt_steps: First learn each task for this many steps, apart from the others.
        adapt_method: How to learn it: "sac" or "fine-tune".
        warm_episodes: First play this many unscored episodes on each task, and keep what was inferred.
        fail_below: A return below this is a failure.
        fail_on_termination: A termination is a failure.
        fail_cost_above: An episode whose costs add up to more than this is a failure.
        quantile: Also bound this quantile of the return, such as 0.1.
        cvar: Also bound the mean of this worst share of episodes, such as 0.1.
        cvar_threshold: A guess at that share's quantile, made without the certifying episodes.
        require: "passed" is false unless this mean return is certified.
        require_failure: "passed" is false unless this failure rate is certified.
        task: Parameters to hold at these values. The rest are drawn.
        until_decided: Stop at the verdict. `tasks` is then the most to play, and by default at least 5000.
        against: An old controller, given as `policy` is. It plays the same tasks and seeds.
        margin: The new controller passes if it is no more than this much worse than the old.
        episodes: With family.holdout, how many to play on each machine. By default, `certificate.episodes`.
        good_return: With family.holdout, also bound the share of machines that reach this expected return.
        fail_unless_success: An episode is a failure unless its last info has a true "is_success".
        phase: Which of family.phases to certify. By default, one certificate covers them all.
        assume: Doubts to overrule because you know better, such as "time-limit". The record lists them.
        out: A new folder for the record: certificate.json, episodes.csv and report.html.
        ray: The address of a Ray cluster to play the episodes on.
        on_progress: Called with a `Progress` as the work goes on.
    """
    source = source_of(policy)
    config = config_for(source, family)
    request = request_for(
        source,
        config,
        tasks=tasks,
        seed=seed,
        draw=draw,
        deterministic=deterministic,
        adapt_steps=adapt_steps,
        adapt_method=adapt_method,
        warm_episodes=warm_episodes,
        certifies=True,
        on_ray=ray is not None,
    )
    old_source = None if against is None else source_of(against)
    asked = {
        "require": require,
        "require_failure": require_failure,
        "fail_below": fail_below,
        "fail_on_termination": fail_on_termination,
        "fail_cost_above": fail_cost_above,
        "fail_unless_success": fail_unless_success,
        "quantile": quantile,
        "cvar": cvar,
        "cvar_threshold": cvar_threshold,
        "good_return": good_return,
        "compares": against is not None,
        "margin": margin,
        "until_decided": until_decided,
    }
    claims = claims_for(config, delta, assume, **asked)
    whole = load_whole(config.family)
    chosen = phase_of(whole, phase).with_fixed(task or {})
    record = None if out is None else Record(Path(out))
    for part in chosen.parts:
        claims.require_consistent(part.return_range, bool(part.held_out))
        config.requirement.require_decidable(part.return_range)
    request.require_applies_to(source, old_source)
    if episodes is not None and not chosen.held_out:
        raise InputError("--episodes is for held-out machines, and there is no family.holdout. Use --tasks.")
    if until_decided and request.tasks is None:
        request = request.model_copy(update={"tasks": config.certificate.tasks_to_decide})
    with ExitStack() as stack:
        if record:
            stack.enter_context(record.reserved())
        stack.enter_context(on_cluster(ray))
        controller = stack.enter_context(source.resolved(chosen, config, request))
        old = stack.enter_context(old_source.resolved(chosen, config, request)) if old_source else None
        identity = identity_of(source, controller, whole, is_own_family=family is None)
        eval_set = _eval_set(chosen, config, request, Purpose.CERTIFY, controller, episodes)
        for part in chosen.parts:
            require_reported(part, config.requirement, controller.evaluator)
        if chosen.phases:
            certified = certify_retention(controller.evaluator, eval_set, claims, on_progress, identity)
        else:
            rival = (old.evaluator, old.identity) if old else None
            certified = certify_heldout(controller.evaluator, eval_set, claims, on_progress, identity, rival)
        result = certified.result | {
            "code_file": next(map(str, chosen.files.paths()), None),
            "family": chosen.heldout_description,
            "controller": controller.described(certified.episodes),
        }
        if old:
            result["old_controller"] = old.described(certified.episodes)
        if not record:
            return result
        from epic_rl.reports.record import recorded  # Matplotlib is slow to import

        return recorded(
            record,
            result,
            certified.evidence,
            claims,
            _episodes(certified, claims, eval_set),
            replay=None if chosen.phases else _replay(controller, eval_set, task or {}, phase),
            inputs=record.family_files(config, whole.table) | controller.files(),
        )


def _replay(
    controller: ResolvedController, eval_set: EvalSet, task: Mapping[str, Any], phase: str | None
) -> Replay | None:
    if not controller.replay:
        return None
    episodes = {
        "seed": eval_set.seeds.seed,
        "generation": controller.generation,
        "task": dict(task),
        "phase": phase,
        "tasks": eval_set.most_tasks,
        "lifespan": eval_set.lifespan,
        "machine_episodes": eval_set.repeats,
    }
    return parse(Replay, controller.replay | episodes)


def _eval_set(
    family: Family,
    config: Config,
    request: Request,
    purpose: Purpose,
    controller: ResolvedController,
    episodes: int | None = None,
) -> EvalSet:
    seeds = Seeds(config.train.seed if request.seed is None else request.seed, purpose, controller.generation)
    each = parse(_Machines, {"episodes": config.certificate.episodes if episodes is None else episodes})
    return EvalSet(
        family, seeds, request.tasks or config.certificate.tasks, config.train.tasks, each.episodes
    )


def _episodes(certified: Certified, claims: Claims, eval_set: EvalSet) -> Episodes:
    played, machines, held = certified.episodes, certified.evidence.machines, eval_set.family.held_out
    specs = [EpisodeSpec(task, eval_set.seeds) for task in certified.tasks]
    further = {"terminated": played.terminated.astype(int), "seed": [spec.randomness()[0] for spec in specs]}
    further["machine"] = np.array(held.rows)[machines] if held else None
    parameters = {
        name: [spec.task.parameters.get(name) for spec in specs] for name in eval_set.family.stream.names
    }
    return Episodes.of(certified.evidence, claims, further, parameters)
