"""From what a user names, such as a run, an export or module:name, to something that plays episodes."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from epic_rl.api.lifelong import Lifelong
from epic_rl.config.adaptation import adaptation_for
from epic_rl.config.settings import Config, EvaluationTasks, Seed
from epic_rl.controllers.foreign import ForeignController
from epic_rl.controllers.python import given_controller, named_controller
from epic_rl.envs.family import Family
from epic_rl.errors import InputError
from epic_rl.evaluation.evaluators import ControllerEvaluator, Draw, Evaluator, PolicyEvaluator
from epic_rl.evaluation.held_out import Identity
from epic_rl.evaluation.results import EvalResults
from epic_rl.files.archive import damage_reported, encode, read_archive
from epic_rl.files.exported import SUFFIXES, read_export
from epic_rl.files.migrations.policies import splits_of
from epic_rl.files.policy_file import POLICY, pack_posterior, read_posterior, weights_hash
from epic_rl.methods.base import part_of
from epic_rl.methods.sac import require_can_adapt
from epic_rl.policies.model import network_of
from epic_rl.policies.policy import Policy, WorldPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.simulators import simulator_for
from epic_rl.schema import Section, Whole
from epic_rl.storage.folder import CHECKPOINT, CONFIG, RunFolder
from epic_rl.storage.records import EXPORT
from epic_rl.training.life import new_learner
from epic_rl.user_code.imports import holds
from epic_rl.user_code.names import module_of

if TYPE_CHECKING:
    from epic_rl.files.c_file import CFile
    from epic_rl.files.onnx_file import OnnxFile

GivenController = str | Path | Policy | WorldPolicy | Lifelong | Callable[[Any], Any]


class Request(Section):
    """Which episodes to play, and how one of our policies acts in them."""

    tasks: EvaluationTasks | None
    seed: Seed | None
    draw: Seed | Literal["mean"] | None = None
    deterministic: bool
    adapt_steps: Annotated[Whole, Field(ge=0)] | None = None
    adapt_method: str | None = None
    warm_episodes: Annotated[Whole, Field(ge=0, le=1000)] = 0
    certifies: bool = False
    on_ray: bool = False

    def require_applies_to(self, *sources: "ControllerSource | None") -> None:
        options = self.model_dump(exclude={"tasks", "seed", "certifies", "on_ray"})
        is_set = self.draw is not None or any(options.values())
        if is_set and not any(isinstance(source, _Weights) for source in sources):
            raise InputError(
                "draw, deterministic, warm_episodes and adapt_steps apply to our policies, "
                "not to a controller."
            )


@dataclass(frozen=True)
class ResolvedController:
    evaluator: Evaluator
    identity: Identity
    provenance: dict[str, Any]  # its name, and what else is known of it beforehand
    generation: int = 0
    # To play an episode again: a file to keep, or a module's name and folder.
    files: Callable[[], dict[str, bytes]] = field(default=dict)
    replay: dict[str, Any] | None = None

    def described(self, played: EvalResults) -> dict[str, Any]:
        """For the result. Only the episodes show which files it opens, and whether it is given a mask."""
        inputs = [name for name in self.evaluator.inputs if name != "mask" or played.masked.any()]
        described = self.provenance | {"inputs": ["observation", *inputs]}
        if isinstance(self.evaluator, ControllerEvaluator) and (files := self.evaluator.controller.files):
            described |= {"code": files.hash, "files": files.hashes()}
        return described


class ControllerSource:
    """One of the ways to name a controller."""

    folder: Path | None = None  # if it was named by one, which should be a run's

    @property
    def run(self) -> Path | None:
        return self.folder if self.folder and (self.folder / CONFIG).exists() else None

    def carried_terms(self) -> dict[str, Any]:
        """The requirement and δ that a file carries from the run that made it."""
        return {}

    def resolved(
        self, family: Family, config: Config, request: Request
    ) -> AbstractContextManager[ResolvedController]:
        raise NotImplementedError


def source_of(given: GivenController) -> ControllerSource:
    if isinstance(given, str | Path):
        path = Path(given)
        if path.suffix.lower() in SUFFIXES and not path.is_dir():
            return _Export(path)
        if not path.exists() and re.fullmatch(r"[\w.-]+:\w+", path.name):
            return _Module(path)
        return _Weights(path)
    owner = getattr(given, "__self__", given) if getattr(given, "__name__", "") == "act" else given
    return _Weights(owner) if isinstance(owner, WorldPolicy | Policy | Lifelong) else _Object(given)


class _Weights(ControllerSource):
    """Our own objects are played as their files would be, with rewards, masks and task parameters."""

    def __init__(self, given: Path | WorldPolicy | Policy | Lifelong) -> None:
        self._given = given
        self._path = given if isinstance(given, Path) else None
        self.folder = self._path if self._path and not self._path.is_file() else None

    @contextmanager
    def resolved(self, family: Family, config: Config, request: Request) -> Iterator[ResolvedController]:
        spaces = family.any_spaces()
        posterior, draw = self._posterior_and_draw(request.draw)
        posterior.model.require_spaces(*spaces, family.name)
        family.require_numeric(posterior.model.encoder.task_inputs)
        trained = RunFolder(self.run).read_config() if self.run else None
        splits = splits_of(posterior, trained.family if trained and family.held_out else None)
        # An object may come with an environment that exists only in this process.
        workers = config.train.workers if self._path or family.environment else 0
        with closing(simulator_for(family, workers, on_ray=request.on_ray)) as simulator:
            frozen = PolicyEvaluator(posterior, simulator, draw, request.deterministic, request.warm_episodes)
            evaluator = self._with_adaptation(
                frozen, replace(trained or config, family=config.family), request
            )
            acting = request.model_dump(include={"deterministic", "warm_episodes"}) | {"draw": draw}
            yield ResolvedController(
                evaluator,
                Identity(weights_hash(posterior), splits=splits),
                provenance={"name": str(self._path) if self._path else type(self._given).__name__},
                generation=len(posterior.lineage) - 1,
                files=lambda: {POLICY: encode(*pack_posterior(posterior))},
                replay={"controller": POLICY, "acting": acting} if evaluator is frozen else None,
            )

    def _posterior_and_draw(self, draw: Draw) -> tuple[WeightPosterior, Draw]:
        given = self._given
        if isinstance(given, Path):
            return read_posterior(given), draw
        if isinstance(given, WorldPolicy):
            return given._posterior, draw
        if draw is not None:
            raise InputError("draw applies to a world policy, and this policy is one set of weights already.")
        if isinstance(given, Lifelong):
            return given.world._posterior, "mean"
        if np.array_equal(given._weights, given._posterior.weights.mean):
            return given._posterior, "mean"
        return given._posterior, given._seed

    def _with_adaptation(self, evaluator: PolicyEvaluator, config: Config, request: Request) -> Evaluator:
        """A method that learns each task apart does so here too, unless one fixed controller is asked for."""
        steps = request.adapt_steps
        adaptation = config.per_task_adaptation
        specialising_steps = config.specialising_steps if self.folder else None
        if self._path and steps is None and request.draw is None:
            steps = adaptation.steps if adaptation else specialising_steps
        if request.adapt_method and not steps:
            raise InputError("--adapt-method needs --adapt-steps.")
        if not steps:
            return evaluator
        from epic_rl.adaptation.evaluator import AdaptingEvaluator  # JAX is slow to import

        if request.warm_episodes:
            raise InputError(
                "--warm-episodes is for a policy that takes no gradient step. Add --adapt-steps 0."
            )
        if self.folder and specialising_steps and not request.adapt_method:
            learner = new_learner(evaluator.posterior, config, None)
            with damage_reported(self.folder / CHECKPOINT):
                learner.restore(part_of("learner", read_archive(self.folder / CHECKPOINT)[0]))
            return AdaptingEvaluator.specialising(evaluator, learner, steps, config.train.task_updates)
        network_of(evaluator.posterior.model)
        adaptation = adaptation_for(config, evaluator.posterior, steps, request.adapt_method)
        require_can_adapt(evaluator.posterior.model, adaptation)
        return AdaptingEvaluator.adapting(evaluator, adaptation, config.requirement)


@contextmanager
def _hosted(
    controller: ForeignController, family: Family, config: Config, request: Request
) -> Iterator[ControllerEvaluator]:
    controller.checks_repetition = request.certifies
    with closing(simulator_for(family, config.train.workers, controller, request.on_ray)) as simulator:
        yield ControllerEvaluator(controller, simulator)


class _Export(ControllerSource):
    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _file(self) -> "OnnxFile | CFile":
        return read_export(self._path)

    def carried_terms(self) -> dict[str, Any]:
        origin = self._file.origin
        return origin.model_dump(include={"requirement", "delta"}, exclude_none=True) if origin else {}

    @contextmanager
    def resolved(self, family: Family, config: Config, request: Request) -> Iterator[ResolvedController]:
        file = self._file
        origin = file.origin
        copy_name = EXPORT + self._path.suffix.lower()
        provenance = {
            "name": str(self._path),
            "sha256": file.sha256,
            "runtime": file.runtime,
            "origin": origin and origin.model_dump(),
        }
        with _hosted(file.controller(family), family, config, request) as evaluator:
            yield ResolvedController(
                evaluator,
                Identity(splits=tuple(origin.splits) if origin else ()),
                provenance,
                # So that it meets the tasks that its run would.
                generation=max(len(origin.lineage) - 1, 0) if origin else 0,
                files=lambda: {copy_name: file.content},
                replay={"controller": copy_name, "acting": {}},
            )


class _Module(ControllerSource):
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextmanager
    def resolved(self, family: Family, config: Config, request: Request) -> Iterator[ResolvedController]:
        name = self._path.name
        places = [str(self._path.parent.resolve())]
        if name == str(self._path) and family.settings.search_path:
            places.append(family.settings.search_path)
        folder = next((place for place in places if holds(place, module_of(name))), places[0])
        controller = named_controller(name, folder, family.any_spaces()[1])
        with _hosted(controller, family, config, request) as evaluator:
            replay = {"controller": name, "folder": folder, "acting": {}}
            yield ResolvedController(evaluator, Identity(), {"name": name}, replay=replay)


class _Object(ControllerSource):
    def __init__(self, given: Any) -> None:
        if not callable(getattr(given, "act", given)):
            raise InputError(
                f"A {type(given).__name__} cannot act. Give a run folder, a function or a drawn policy."
            )
        self._given = given

    @contextmanager
    def resolved(self, family: Family, config: Config, request: Request) -> Iterator[ResolvedController]:
        name = getattr(self._given, "__name__", type(self._given).__name__)
        controller = given_controller(self._given, name, family.any_spaces()[1])
        with _hosted(controller, family, config, request) as evaluator:
            yield ResolvedController(evaluator, Identity(), {"name": name})
