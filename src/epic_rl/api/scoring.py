"""Loading, evaluating and certifying a policy on new tasks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from epic_rl.api.arguments import checked
from epic_rl.api.lifelong import Lifelong
from epic_rl.certificates.claims import Claims
from epic_rl.config.resolution import adaptation_for, resolve
from epic_rl.config.settings import Config, EvaluationTasks, Seed
from epic_rl.envs.builtin import family_named
from epic_rl.envs.family import Family, FamilySettings
from epic_rl.errors import InputError
from epic_rl.files.archive import damage_reported, read_archive
from epic_rl.files.policy_file import read_posterior, weights_hash
from epic_rl.methods.base import part_of
from epic_rl.methods.sac import require_can_adapt
from epic_rl.policies.model import network_of
from epic_rl.policies.policy import Policy, WorldPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.progress import OnProgress
from epic_rl.rollouts.simulators import local_simulator, simulator_for
from epic_rl.schema import Section, Whole, parse
from epic_rl.seeding import Purpose, Seeds
from epic_rl.storage.checkpoints import verified_history
from epic_rl.storage.folder import CHECKPOINT, CONFIG, RunFolder
from epic_rl.training.certification import EvalSet, Identity, certify_heldout
from epic_rl.training.evaluators import (
    AdaptingEvaluator,
    ControllerEvaluator,
    Draw,
    Evaluator,
    PolicyEvaluator,
)
from epic_rl.training.trainer import new_learner

Scored = str | Path | Policy | WorldPolicy | Lifelong | Callable[[Any], Any]


class _Request(Section):
    tasks: EvaluationTasks | None
    seed: Seed | None
    draw: Seed | Literal["mean"] | None
    deterministic: bool
    adapt_steps: Annotated[Whole, Field(ge=0)] | None
    adapt_method: str | None
    warm_episodes: Annotated[Whole, Field(ge=0, le=1000)]


def _request(*values: Any) -> _Request:
    return parse(_Request, dict(zip(_Request.model_fields, values, strict=True)))


@checked
def load(path: str | Path) -> WorldPolicy:
    """Read a world policy. This runs no code from the file.

    Args:
        path: A run folder, its policy.safetensors, or a file that `Lifelong.save` wrote.
    """
    return WorldPolicy(read_posterior(Path(path)))


@checked
def evaluate(
    policy: Scored,
    *,
    tasks: int | None = None,
    task: Mapping[str, Any] | None = None,
    seed: int | None = None,
    draw: Draw = None,
    deterministic: bool = False,
    adapt_steps: int | None = None,
    adapt_method: str | None = None,
    warm_episodes: int = 0,
    family: str | Path | None = None,
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """Measure the mean return on new tasks. Returns what `epic evaluate --json` prints.

    Args:
        policy: As for `certify`.
        tasks: How many new tasks to play, an episode each. By default, `certificate.tasks`.
        task: Parameters to hold at these values. The rest are drawn.
        seed: Fixes the new tasks and their episodes. By default, the run's.
        draw: A seed or "mean", for one set of weights. By default, each task gets a fresh draw.
        deterministic: Take the likeliest actions, not sampled ones.
        adapt_steps: First learn each task for this many steps, apart from the others.
        adapt_method: How to learn it: "sac" or "fine-tune".
        warm_episodes: First play this many unscored episodes on each task, and keep what was inferred.
        family: A built-in name or a TOML file, to play in place of the run's own family.
        on_progress: Called with a `Progress` as the work goes on.
    """
    request = _request(tasks, seed, draw, deterministic, adapt_steps, adapt_method, warm_episodes)
    config = _config(policy, family)
    chosen = Family(config.family).with_fixed(task or {})
    with _evaluation(policy, chosen, config, request, Purpose.EVALUATE) as (evaluator, eval_set, _):
        results = eval_set.run(evaluator, on_progress, fail_fast=True)
    returns = results.returns
    return {
        "mean_return": float(returns.mean()),
        "standard_error": float(returns.std(ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else None,
        "min_return": float(returns.min()),
        "max_return": float(returns.max()),
        "tasks": len(returns),
        "evaluation_steps": results.steps,
    }


@checked
def certify(
    policy: Scored,
    *,
    family: str | Path | None = None,
    tasks: int | None = None,
    delta: float | None = None,
    seed: int | None = None,
    draw: Draw = None,
    deterministic: bool = False,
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
    on_progress: OnProgress = None,
) -> dict[str, Any]:
    """The held-out certificate, on new tasks. Returns what `epic certify --json` prints.

    Args:
        policy: A run folder. With `family`, also a saved file, one of our policy objects, a function from an
            observation to an action, or an object with `act`. A `reset` method is called before each episode.
        family: A built-in name or a TOML file, to play in place of the run's own family.
        tasks: How many new tasks to play, an episode each. By default, `certificate.tasks`.
        delta: The chance that a statement is false.
        seed: Fixes the new tasks and their episodes. By default, the run's.
        draw: A seed or "mean", for one set of weights. By default, each task gets a fresh draw.
        deterministic: Take the likeliest actions, not sampled ones.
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
        on_progress: Called with a `Progress` as the work goes on.
    """
    request = _request(tasks, seed, draw, deterministic, adapt_steps, adapt_method, warm_episodes)
    config = _config(policy, family)
    asked = {"fail_below": fail_below, "fail_on_termination": fail_on_termination, "quantile": quantile}
    asked |= {"fail_cost_above": fail_cost_above, "cvar": cvar, "cvar_threshold": cvar_threshold}
    asked |= {"require": require, "require_failure": require_failure}
    claims = parse(Claims, asked | {"delta": config.certificate.delta if delta is None else delta})
    chosen = Family(config.family)
    claims.require_consistent(chosen.return_range)
    with _evaluation(policy, chosen, config, request, Purpose.CERTIFY) as (evaluator, eval_set, weights):
        is_run = isinstance(policy, str | Path) and (Path(policy) / CONFIG).exists()
        history = verified_history(Path(str(policy)), config, chosen, family is None) if is_run else ""
        result = certify_heldout(evaluator, eval_set, claims, on_progress, Identity(weights, history))[0]
    return result | {"code_file": str(chosen.code_files[0]) if chosen.code_files else None}


def _config(policy: Scored, family: str | Path | None) -> Config:
    stored = isinstance(policy, str | Path)
    if family is None:
        if not stored or Path(str(policy)).is_file():
            raise InputError(
                "A policy without its run folder needs a family: a built-in name or a TOML file."
            )
        return RunFolder(Path(str(policy))).read_config()
    config = resolve(family, {})[0]
    if stored and (Path(str(policy)) / CONFIG).exists():
        own = RunFolder(Path(str(policy))).read_config()
        config, trained_on = replace(own, family=config.family), _environment_of(own.family)
        if (other := _environment_of(config.family)) != trained_on:
            raise InputError(
                f"{family} is a family of {other}, but {policy} was trained on {trained_on}. "
                "To score the policy on another environment anyway, give its policy.safetensors."
            )
    return config


def _environment_of(family: FamilySettings) -> str | None:
    return family_named(family.base).environment.name if family.base else family.source


@contextmanager
def _evaluation(
    policy: Scored, family: Family, config: Config, request: _Request, purpose: Purpose
) -> Iterator[tuple[Evaluator, EvalSet, str | None]]:
    """Who plays, on which tasks, and the hash of its weights."""

    def eval_set(generation: int) -> EvalSet:
        seeds = Seeds(config.train.seed if request.seed is None else request.seed, purpose, generation)
        return EvalSet(family, seeds, request.tasks or config.certificate.tasks, config.train.tasks)

    spaces, (posterior, draw) = family.any_spaces(), _posterior_of(policy, request.draw)
    if posterior:
        posterior.model.require_spaces(*spaces, family.name)
        family.require_numeric(posterior.model.encoder.task_inputs)
        path = Path(policy) if isinstance(policy, str | Path) else None
        # An object may come with an environment that exists only in this process.
        workers = config.train.workers if path or family.environment else 0
        with closing(simulator_for(family, workers)) as simulator:
            evaluator = PolicyEvaluator(
                posterior, simulator, draw, request.deterministic, request.warm_episodes
            )
            adapting = _with_adaptation(evaluator, path, config, request)
            yield adapting, eval_set(len(posterior.lineage) - 1), weights_hash(posterior)
    elif not callable(getattr(policy, "act", policy)):
        raise InputError(
            f"A {type(policy).__name__} cannot act. Give a run folder, a function or a drawn policy."
        )
    elif request.draw is not None or any(request.model_dump(exclude={"tasks", "seed"}).values()):
        raise InputError(
            "draw, deterministic, warm_episodes and adapt_steps apply to our policies, not to a controller."
        )
    else:
        yield ControllerEvaluator(policy, local_simulator(family)), eval_set(0), None


def _posterior_of(policy: Scored, draw: Draw) -> tuple[WeightPosterior | None, Draw]:
    """Our own objects are played as their files would be, with rewards, masks and task parameters."""
    if isinstance(policy, str | Path):
        return read_posterior(Path(policy)), draw
    owner = getattr(policy, "__self__", None) if getattr(policy, "__name__", "") == "act" else policy
    if isinstance(owner, WorldPolicy):
        return owner._posterior, draw
    if not isinstance(owner, Policy | Lifelong):
        return None, draw
    if draw is not None:
        raise InputError("draw applies to a world policy, and this policy is one set of weights already.")
    if isinstance(owner, Lifelong):
        return owner.world._posterior, "mean"
    if np.array_equal(owner._weights, owner._posterior.weights.mean):
        return owner._posterior, "mean"
    return owner._posterior, owner._seed


def _with_adaptation(
    evaluator: PolicyEvaluator, path: Path | None, config: Config, request: _Request
) -> Evaluator:
    """A method that learns each task apart does so here too, unless one fixed controller is asked for."""
    steps, adaptation = request.adapt_steps, config.per_task_adaptation
    specialising_steps = config.specialising_steps if path and path.is_dir() else None
    if path and steps is None and request.draw is None:
        steps = adaptation.steps if adaptation else specialising_steps
    if request.adapt_method and not steps:
        raise InputError("--adapt-method needs --adapt-steps.")
    if not steps:
        return evaluator
    if request.warm_episodes:
        raise InputError("--warm-episodes is for a policy that takes no gradient step. Add --adapt-steps 0.")
    if path and specialising_steps and not request.adapt_method:
        learner = new_learner(evaluator.posterior, config, None)
        with damage_reported(path / CHECKPOINT):
            learner.restore(part_of("learner", read_archive(path / CHECKPOINT)[0]))
        return AdaptingEvaluator.specialising(evaluator, learner, steps)
    network_of(evaluator.posterior.model)
    adaptation = adaptation_for(config, evaluator.posterior, steps, request.adapt_method)
    require_can_adapt(evaluator.posterior.model, adaptation)
    return AdaptingEvaluator.adapting(evaluator, adaptation)
