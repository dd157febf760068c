"""From what a user names, such as a run, an ONNX file or module:name, to something that plays episodes."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from epic_rl.api.lifelong import Lifelong
from epic_rl.config.resolution import FamilySource, adaptation_for, resolve
from epic_rl.config.settings import Config, EvaluationTasks, Seed
from epic_rl.envs.builtin import family_named
from epic_rl.envs.factory import module_of
from epic_rl.envs.family import Family
from epic_rl.envs.family_settings import FamilySettings
from epic_rl.envs.source import holds
from epic_rl.errors import InputError, require_extra
from epic_rl.files.archive import damage_reported, encode, read_archive
from epic_rl.files.migrations.policies import splits_of
from epic_rl.files.policy_file import POLICY, pack_posterior, read_posterior, weights_hash
from epic_rl.methods.base import part_of
from epic_rl.methods.sac import require_can_adapt
from epic_rl.policies.model import network_of
from epic_rl.policies.policy import Policy, WorldPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.simulators import local_simulator, simulator_for
from epic_rl.schema import Section, Whole, parse
from epic_rl.storage.folder import CHECKPOINT, CONFIG, RunFolder
from epic_rl.storage.records import ONNX
from epic_rl.training.controllers import ControllerEvaluator, PythonController, named_controller
from epic_rl.training.evaluators import (
    AdaptingEvaluator,
    Draw,
    Evaluator,
    PolicyEvaluator,
)
from epic_rl.training.held_out import Identity
from epic_rl.training.trainer import new_learner

Scored = str | Path | Policy | WorldPolicy | Lifelong | Callable[[Any], Any]


class Request(Section):
    tasks: EvaluationTasks | None
    seed: Seed | None
    draw: Seed | Literal["mean"] | None
    deterministic: bool
    adapt_steps: Annotated[Whole, Field(ge=0)] | None
    adapt_method: str | None
    warm_episodes: Annotated[Whole, Field(ge=0, le=1000)]


def request_of(*values: Any) -> Request:
    return parse(Request, dict(zip(Request.model_fields, values, strict=True)))


_ACTING = {"draw", "deterministic", "warm_episodes"}


class Player(NamedTuple):
    evaluator: Evaluator
    identity: Identity
    described: dict[str, Any]  # for the result
    generation: int = 0
    # To play an episode again: a file to keep, or a module's name and folder.
    files: Callable[[], dict[str, bytes]] = dict
    replay: dict[str, Any] | None = None


def run_of(policy: Scored | FamilySource) -> Path | None:
    return Path(policy) if isinstance(policy, str | Path) and (Path(policy) / CONFIG).exists() else None


def _is_onnx(policy: Scored) -> bool:
    return (
        isinstance(policy, str | Path)
        and Path(policy).suffix.lower() == ".onnx"
        and not Path(policy).is_dir()
    )


def _is_module(policy: Scored) -> bool:
    path = Path(policy) if isinstance(policy, str | Path) else None
    return bool(path and not path.exists() and re.fullmatch(r"[\w.-]+:\w+", path.name))


def config_for(policy: Scored, family: FamilySource | None) -> Config:
    if family is None:
        if (
            not isinstance(policy, str | Path)
            or Path(policy).is_file()
            or _is_module(policy)
            or _is_onnx(policy)
        ):
            raise InputError(
                "A policy without its run folder needs a family: a built-in name, a TOML file or a run."
            )
        return RunFolder(Path(policy)).read_config()
    config = RunFolder(source).read_config() if (source := run_of(family)) else resolve(family, {})[0]
    if not (run := run_of(policy)):
        return config
    own = RunFolder(run).read_config()
    if (other := _environment_of(config.family)) != (trained_on := _environment_of(own.family)):
        raise InputError(
            f"{family} is a family of {other}, but {policy} was trained on {trained_on}. "
            "To score the policy on another environment anyway, give its policy.safetensors."
        )
    judged = config if config.requirement.is_stated else own
    certificate = own.certificate.model_copy(update={"tasks": judged.certificate.tasks})
    return replace(own, family=config.family, requirement=judged.requirement, certificate=certificate)


def _environment_of(family: FamilySettings) -> str | None:
    return family_named(family.base).environment.name if family.base else family.source


def require_ours(request: Request, *policies: Scored | None) -> None:
    options = request.model_dump(exclude={"tasks", "seed"})
    if (request.draw is not None or any(options.values())) and not any(map(_is_ours, policies)):
        raise InputError(
            "draw, deterministic, warm_episodes and adapt_steps apply to our policies, not to a controller."
        )


def _is_ours(policy: Scored | None) -> bool:
    if isinstance(policy, str | Path):
        return not (_is_onnx(policy) or _is_module(policy))
    return isinstance(_owner(policy), WorldPolicy | Policy | Lifelong)


def _owner(policy: Scored | None) -> Any:
    return getattr(policy, "__self__", None) if getattr(policy, "__name__", "") == "act" else policy


@contextmanager
def player_for(policy: Scored, family: Family, config: Config, request: Request) -> Iterator[Player]:
    spaces = family.any_spaces()
    if not _is_ours(policy):
        yield _controller(policy, family)
        return
    posterior, draw = _posterior_of(policy, request.draw)
    posterior.model.require_spaces(*spaces, family.name)
    family.require_numeric(posterior.model.encoder.task_inputs)
    path, run = Path(policy) if isinstance(policy, str | Path) else None, run_of(policy)
    trained = RunFolder(run).read_config() if run else None
    # An object may come with an environment that exists only in this process.
    workers = config.train.workers if path or family.environment else 0
    with closing(simulator_for(family, workers)) as simulator:
        frozen = PolicyEvaluator(posterior, simulator, draw, request.deterministic, request.warm_episodes)
        evaluator = _with_adaptation(frozen, path, replace(trained or config, family=config.family), request)
        acting = request.model_dump(include=_ACTING) | {"draw": draw}
        yield Player(
            evaluator,
            Identity(
                weights_hash(posterior),
                splits=splits_of(posterior, trained.family if trained and family.held_out else None),
            ),
            {"name": str(path) if path else type(_owner(policy)).__name__},
            len(posterior.lineage) - 1,
            lambda: {POLICY: encode(*pack_posterior(posterior))},
            {"controller": POLICY, "acting": acting} if evaluator is frozen else None,
        )


def _controller(policy: Scored, family: Family) -> Player:
    simulator = local_simulator(family)
    if _is_onnx(policy):
        require_extra("onnxruntime", "onnx")
        require_extra("onnx", "onnx")
        from epic_rl.exports.onnx_controller import OnnxController
        from epic_rl.exports.onnx_file import read_onnx

        file = read_onnx(Path(str(policy)))
        origin = file.origin
        return Player(
            ControllerEvaluator(OnnxController(file, family), simulator),
            Identity(splits=tuple(origin.splits) if origin else ()),
            {
                "name": str(policy),
                "sha256": file.sha256,
                "runtime": f"onnxruntime {version('onnxruntime')}",
                "origin": origin and origin.model_dump(),
            },
            max(len(origin.lineage) - 1, 0) if origin else 0,  # so that it meets the tasks that its run would
            lambda: {ONNX: file.content},
            {"controller": ONNX, "acting": {}},
        )
    if _is_module(policy):
        path = Path(str(policy))
        places = [
            str(path.parent.resolve()),
            *filter(None, [family.settings.search_path] * (path.name == str(path))),
        ]
        folder = next((place for place in places if holds(place, module_of(path.name))), places[0])
        controller, code = named_controller(path.name, folder)
        replay = {"controller": path.name, "folder": folder, "acting": {}}
        return Player(
            ControllerEvaluator(controller, simulator),
            Identity(),
            {"name": path.name, "code": code},
            replay=replay,
        )
    if not callable(getattr(policy, "act", policy)):
        raise InputError(
            f"A {type(policy).__name__} cannot act. Give a run folder, a function or a drawn policy."
        )
    name = getattr(policy, "__name__", type(policy).__name__)
    return Player(ControllerEvaluator(PythonController(policy), simulator), Identity(), {"name": name})


def _posterior_of(policy: Scored, draw: Draw) -> tuple[WeightPosterior, Draw]:
    """Our own objects are played as their files would be, with rewards, masks and task parameters."""
    if isinstance(policy, str | Path):
        return read_posterior(Path(policy)), draw
    owner = _owner(policy)
    if isinstance(owner, WorldPolicy):
        return owner._posterior, draw
    if draw is not None:
        raise InputError("draw applies to a world policy, and this policy is one set of weights already.")
    if isinstance(owner, Lifelong):
        return owner.world._posterior, "mean"
    if np.array_equal(owner._weights, owner._posterior.weights.mean):
        return owner._posterior, "mean"
    return owner._posterior, owner._seed


def _with_adaptation(
    evaluator: PolicyEvaluator, path: Path | None, config: Config, request: Request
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
        return AdaptingEvaluator.specialising(evaluator, learner, steps, config.train.task_updates)
    network_of(evaluator.posterior.model)
    adaptation = adaptation_for(config, evaluator.posterior, steps, request.adapt_method)
    require_can_adapt(evaluator.posterior.model, adaptation)
    return AdaptingEvaluator.adapting(evaluator, adaptation)
