"""What a method is: a learner that only updates, and one specification of the rest."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from epic_rl.envs.tasks import EpisodeSpec, Task, TaskDistribution
from epic_rl.errors import DivergenceError, InputError, located, unknown
from epic_rl.methods import METHODS, package_of, plug_ins
from epic_rl.methods.penalty import ActorPenalty
from epic_rl.nn.normaliser import Moments
from epic_rl.policies.belief import BeliefSettings
from epic_rl.policies.model import PolicySettings
from epic_rl.policies.posterior import Gaussian, WeightPosterior
from epic_rl.rl.constraint import CARRIED_STATE, Constraint, CostPenalty
from epic_rl.rl.episode_replay import EpisodeReplay
from epic_rl.rollouts.trajectory import Trajectory
from epic_rl.schema import (
    IdleIf,
    Layer,
    NonNegative,
    OpenShare,
    Positive,
    Section,
    Share,
    Steps,
    Whole,
    Widths,
)
from epic_rl.seeding import Seeds, Use

State = dict[str, np.ndarray]
Metrics = dict[str, float]


NO_SNAPSHOT = IdleIf(
    lambda run: run.family is None or run.config.is_adaptation or not run.config.certificate.snapshots,
    "no snapshot is planned",
)
_NOT_SAC = IdleIf(lambda run: run.config.adapt.method != "sac", "it is for SAC alone")
_STORED_CRITIC = IdleIf(lambda run: run.config.policy.kind == "belief", "the stored critic has its own")


class AdaptSettings(Section):
    """The [adapt] section: how one task gets a policy of its own."""

    method: Literal["sac", "fine-tune"] = "sac"
    steps: Steps = 20_000
    episodes: Annotated[Whole, Field(ge=1, le=1000)] = 1
    learning_rate: Positive = 3e-4
    critic_learning_rate: Positive = 1e-3
    critic_hidden: Widths = (64, 64)
    discount: Annotated[Share, Field(lt=1)] = 0.99
    warm_share: Annotated[Share, Field(lt=1)] = 0.2
    trial_share: Annotated[Share, Field(lt=1)] = 0.0
    pull: Annotated[NonNegative, _NOT_SAC] = 1.0
    minibatch: Annotated[Whole, Field(ge=1, le=4096), _NOT_SAC] = 128
    updates_per_step: Annotated[Positive, Field(le=100), _NOT_SAC] = 1.0
    return_steps: Annotated[Whole, Field(ge=1, le=100), _NOT_SAC] = 3
    target_rate: Annotated[OpenShare, _NOT_SAC] = 0.02
    temperature: Annotated[Positive, _NOT_SAC, _STORED_CRITIC] = 0.02


@dataclass(frozen=True)
class Setup:
    """What a learner is built from."""

    posterior: WeightPosterior
    settings: Any  # an instance of the method's own settings class
    seeds: Seeds
    memory: int  # tasks in a block
    draws: int  # episodes on each task
    task_parameters: int = 0  # the width of a batch's extras["task"]
    adapt: AdaptSettings | None = None
    stream: TaskDistribution | None = None  # if the tasks' parameters are known
    constraint: Constraint | None = None
    lag: int = 0  # how many updates the policy that played a batch is behind
    penalty: ActorPenalty | None = None  # a plug-in's addition to the actor's loss
    validates: bool = False  # its `validated` will be called

    @property
    def initial_state(self) -> State:
        """The world policy to start from: its weights' "mean" and "std", and the normaliser's "moments"."""
        return {**self.posterior.weights._asdict(), "moments": self.posterior.moments.to_array()}


class SnapshotTarget(NamedTuple):
    """A snapshot prior to train against. While there is one, the normaliser must not move."""

    prior: Gaussian
    # From the current KL and recent returns to how much a nat of KL lowers the bound.
    kl_coef: Callable[[float, np.ndarray], float]


class UpdateContext(NamedTuple):
    """Where in the life an update comes."""

    progress: float = 0.0  # the share of the life that is over
    task: int = 0  # the index of the block's first task
    visit: int = 0  # how many updates this block has had
    cut: bool = False  # a budget of steps ended some episodes early
    snapshot: SnapshotTarget | None = None
    cost_penalty: CostPenalty | None = None  # a learner with a constraint fills this in for itself


class Learner:
    """The trainer draws from `posterior`, plays and scores, and only then calls `update`."""

    # When the trainer draws weights anew. With "never", it plays the mean.
    redraws: Literal["each episode", "each update", "never"] = "never"
    metrics: tuple[str, ...] = ()  # the keys that `update` and `end_block` may return
    step_setting = "learner.learning_rate"  # what to lower if an update diverges
    replay: EpisodeReplay | None = None  # it outlasts a block, and is stored apart from the state
    begins_phases_at_random = False  # its `behaviour` then, which the lifetime certificate has to say

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.model = setup.posterior.model
        # All that is remembered between blocks. Replace its arrays, and never edit them.
        self.state: State = {}

    @property
    def posterior(self) -> WeightPosterior:
        """By default it is the entries of the state that `Setup.initial_state` has."""
        mean = np.asarray(self.state["mean"], np.float32)
        std = np.asarray(self.state["std"], np.float32)
        moments = Moments.from_array(self.state["moments"])
        return replace(self.setup.posterior, weights=Gaussian(mean, std), moments=moments)

    def rng(self, context: UpdateContext) -> np.random.Generator:
        """A new generator for this update, which is the same after a resume."""
        return self.setup.seeds.rng(Use.UPDATE, context.task, context.visit)

    def moments_after(self, batch: Trajectory, context: UpdateContext) -> np.ndarray:
        """The normaliser's moments with this batch's observations, unless a snapshot has frozen them."""
        moments = self.posterior.moments
        if not context.snapshot:
            moments = moments.including(batch.inputs[:, :-1][batch.played])
        return moments.to_array()

    def log_probs(self, xp: Any, weights: Any, batch: Trajectory) -> Any:
        """Of the batch's actions, with a row of `weights` for each episode. `xp` is NumPy or JAX's NumPy."""
        inputs = self.posterior.normaliser.apply(xp, batch.inputs[:, :-1])
        masks = batch.masks if batch.masks.size else None
        log_probs, _ = self.model.network.evaluate_actions(xp, weights, inputs, batch.actions, masks)
        return log_probs

    def _cost_penalty(self, batch: Trajectory, context: UpdateContext) -> CostPenalty | None:
        """With a constraint, whose initial state must be part of this learner's."""
        if self.setup.constraint is None:
            return None
        # An episode that a budget cut short says nothing of how often episodes fail.
        holds = context.cut or self._multiplier_follows_validation
        return self.setup.constraint.penalty(self.state, batch, context.progress, holds)

    @property
    def _multiplier_follows_validation(self) -> bool:
        return False

    def behaviour(self, task: int, visit: int) -> WeightPosterior:
        """What gathers the next episodes. It is told only a task's index."""
        return self.posterior

    def task_numbers(self, task: Task) -> Sequence[float] | np.ndarray:
        """The task as its batch's extras["task"] will hold it."""
        names = self.setup.stream.names if self.setup.stream else None
        return task.numbers(names) if self.setup.task_parameters else []

    def extras_of(self, specs: Sequence[EpisodeSpec], horizon: int) -> State:
        """Further entries for the extras of those episodes' batch."""
        return {}

    def update(self, batch: Trajectory, context: UpdateContext) -> Metrics:
        """`batch` has `draws` episodes of each task in turn."""
        raise NotImplementedError

    def begin_phase(self, phase: int) -> None:
        """Hears that the tasks are now drawn otherwise. A phase that comes again has its earlier number."""

    def end_block(self) -> Metrics:
        return {}

    def validated(self, failures: int, episodes: int) -> None:
        """Hears how often its policy has just failed on validation tasks."""
        if self.setup.constraint and self._multiplier_follows_validation:
            self.state = self.state | self.setup.constraint.after_validation(self.state, failures, episodes)

    @property
    def carried_names(self) -> tuple[str, ...]:
        """The entries of the state that a later run goes on from, besides those that `posterior` has."""
        return CARRIED_STATE if self.setup.constraint else ()

    def carried(self) -> State:
        return {name: self.state[name] for name in self.carried_names if name in self.state}

    def go_on_from(self, carried: Mapping[str, np.ndarray]) -> None:
        """Takes what an earlier run carried, as far as it fits this learner."""
        for name in self.state.keys() & carried.keys() & {*self.carried_names}:
            if carried[name].shape == self.state[name].shape:
                self.state = self.state | {name: carried[name]}

    def revisit(self, task: int) -> WeightPosterior:
        """How it would play an earlier task now, with no more learning."""
        return self.posterior

    def commit(self, changes: Mapping[str, Any], batch: Trajectory) -> None:
        """Change the state, unless that would leave it not finite."""
        arrays = {name: np.asarray(value) for name, value in changes.items()}
        for name, value in arrays.items():
            if not np.isfinite(value).all():
                raise DivergenceError(
                    f"An update made {name!r} not finite, on returns as large as "
                    f"{np.abs(batch.returns).max():.3g}. "
                    f"Lower {self.step_setting}, or scale the rewards down."
                )
        self.state = self.state | arrays

    def checkpoint(self) -> State:
        return self.state

    def restore(self, stored: Mapping[str, np.ndarray]) -> None:
        fresh = self.checkpoint()
        for name, value in fresh.items():
            first_fixed_axis = 1 if value.shape[:1] == (0,) else 0  # a table that begins with no rows grows
            if stored[name].shape[first_fixed_axis:] != value.shape[first_fixed_axis:]:
                raise ValueError(
                    f"{name} has shape {stored[name].shape}, but the settings need {value.shape}"
                )
        self.state = self.state | {name: stored[name] for name in fresh}


# Settings by where they apply, in this order: "all", an environment's name or "own", a family's name.
Tuned = Mapping[str, Layer]


@dataclass(frozen=True)
class MethodSpec:
    """All that the rest of the package knows of a method."""

    learner: Callable[[Setup], Learner]
    settings: type[Section]  # its [learner] section
    policy: type[PolicySettings] = PolicySettings
    defaults: Sequence[Tuned] = ()
    paper: Sequence[Tuned] = ()  # the preset of its source's own settings
    has_posterior: bool = False  # it learns a Gaussian over weights, and that fixes all of its behaviour
    constrains: bool = False  # it trains to meet a limit on failures
    sequential: bool = False  # it meets one task at a time, for train.task_steps
    specialises: bool = False  # on a new task, it learns for those steps before it is scored
    adapts: bool = False  # each task also gets a policy of its own, by the [adapt] section
    # By environment, where its mean reward for a step outgrows the usual return range and would be clipped.
    top_rewards: Mapping[str, float] = field(default_factory=dict)
    allows_lag: bool = False  # it can learn from episodes that its previous `posterior` played
    extensible: bool = False  # it takes a plug-in's network, and adds `Setup.penalty` to the actor's loss


def method_named(name: str) -> MethodSpec:
    if name in METHODS:
        spec: MethodSpec = resolve_name(METHODS[name])
        return spec
    return _plug_in(name)


@cache
def _plug_in(name: str) -> MethodSpec:
    found = plug_ins()
    if name not in found:
        raise unknown("method", name, [*METHODS, *found])
    whose = f"The method {name} of the package {', '.join(package_of(name))}"
    try:
        spec = found[name].load()
    except Exception as error:
        raise InputError(f"{whose} does not load: {located(error)}.") from error
    return require_method_spec(spec, whose)


def require_method_spec(spec: Any, whose: str) -> MethodSpec:
    if not (
        isinstance(spec, MethodSpec)
        and isinstance(spec.settings, type)
        and issubclass(spec.settings, Section)
    ):
        raise InputError(
            f"{whose} must be an epic_rl.MethodSpec, with a subclass of epic_rl.Section as settings."
        )
    return spec


def policy_settings_of(kind: Any) -> type[PolicySettings]:
    """Lazily, so that loading a network imports no method, and so no JAX."""
    of_methods = (method_named(name).policy for name in METHODS)
    sections: Iterable[type[PolicySettings]] = chain([PolicySettings, BeliefSettings], of_methods)
    for section in sections:
        if kind in get_args(section.model_fields["kind"].annotation):
            return section
    return PolicySettings


def prefixed(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    return {f"{prefix}/{name}": value for name, value in state.items()}


def part_of(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """The inverse of `prefixed`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in state.items() if name.startswith(start)}
