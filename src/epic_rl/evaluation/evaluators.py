"""Frozen procedures that can be scored on tasks: a world policy, or a foreign controller."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, Protocol

import numpy as np

from epic_rl.certificates.doubts import Doubt
from epic_rl.controllers.foreign import ForeignController
from epic_rl.controllers.protocol import Controller
from epic_rl.controllers.weights import PolicyBatch, inputs_of
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError
from epic_rl.evaluation.results import EvalResults
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rollouts.rollout import Simulator, play_marking_faults, remote_workers
from epic_rl.rollouts.trajectory import Trajectory, bytes_per_episode

Draw = int | Literal["mean"] | None
ResultParts = Generator[EvalResults, None, None]

_BATCH_BYTES = 2**28
_BATCH_EPISODES = 250
_FOREIGN_BATCH_EPISODES = 50
_ROUNDS_ON_A_CLUSTER = 8
_UNREPEATABLE = Doubt(
    "The controller gave other actions when it was shown an earlier episode again. It keeps state from one "
    "episode to the next, or draws noise that no seed reaches, so its episodes may not be independent.",
    "Give a class, of which each episode gets a new instance, or a reset() that clears all of its state. "
    "Draw noise from numpy.random or random, which are seeded for it.",
    assumption="random-controller",
)


class Evaluator(Protocol):
    @property
    def description(self) -> str:
        """Which weights and which actions, for a certificate's statement."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """As a controller's."""

    @property
    def batch_size(self) -> int: ...

    @property
    def simulator(self) -> Simulator: ...

    def play(self, specs: Sequence[EpisodeSpec]) -> ResultParts:
        """In order, some at a time, as a simulator does."""


def batch_for(simulator: Simulator, episodes: int) -> int:
    """On a cluster there are more, since each batch ends with workers that wait for the slowest."""
    return max(episodes, _ROUNDS_ON_A_CLUSTER * remote_workers(simulator))


def _parts(
    evaluator: Evaluator, specs: Iterable[EpisodeSpec], on_played: Callable[[int], None]
) -> ResultParts:
    remaining = iter(specs)
    done = 0
    on_played(done)
    while batch := list(islice(remaining, evaluator.batch_size)):
        yield from evaluator.play(batch)
        done += len(batch)
        on_played(done)


def play_all(
    evaluator: Evaluator, specs: Iterable[EpisodeSpec], on_played: Callable[[int], None] = lambda done: None
) -> EvalResults:
    """Broken episodes are marked."""
    with closing(_parts(evaluator, specs, on_played)) as parts:
        return EvalResults.join(parts)


def play_all_unbroken(
    evaluator: Evaluator, specs: Iterable[EpisodeSpec], on_played: Callable[[int], None] = lambda done: None
) -> EvalResults:
    """The first broken episode raises EpisodeError, and the rest are abandoned."""

    def unbroken(part: EvalResults) -> EvalResults:
        if part.first_fault:
            raise EpisodeError(part.first_fault)
        return part

    with closing(_parts(evaluator, specs, on_played)) as parts:
        return EvalResults.join(map(unbroken, parts))


def _scored(simulator: Simulator, controller: Controller, specs: Sequence[EpisodeSpec]) -> ResultParts:
    done = 0
    with closing(simulator.play(controller, specs)) as parts:
        for part in parts:
            yield EvalResults.of(part, specs[done : done + len(part.lengths)], controller)
            done += len(part.lengths)


@dataclass(frozen=True)
class ControllerEvaluator:
    controller: ForeignController
    simulator: Simulator

    @property
    def batch_size(self) -> int:
        return batch_for(self.simulator, _FOREIGN_BATCH_EPISODES)

    @property
    def description(self) -> str:
        return self.controller.description

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.controller.inputs

    def play(self, specs: Sequence[EpisodeSpec]) -> ResultParts:
        return _scored(self.simulator, self.controller, specs)


def controller_doubts(evaluator: Evaluator, results: EvalResults) -> list[Doubt]:
    """Why those episodes may not all be of one frozen controller."""
    doubts = [_UNREPEATABLE] if results.unrepeatable.any() else []
    files = evaluator.controller.files if isinstance(evaluator, ControllerEvaluator) else None
    if files and (edited := files.edited()):
        cause = f"The controller's file {edited[0]} was changed while its episodes were being played."
        doubts.append(Doubt(cause, "Leave it as it is, and certify again."))
    return doubts


@dataclass(frozen=True)
class PolicyEvaluator:
    posterior: WeightPosterior
    simulator: Simulator
    draw: Draw = None
    deterministic: bool = False
    warm_episodes: int = 0  # played first on each task, with the same weights, and not scored

    @classmethod
    def of(cls, posterior: WeightPosterior, simulator: Simulator, deterministic: bool) -> "PolicyEvaluator":
        """The controller that an export holds, or else the world policy with all of its noise."""
        return cls(posterior, simulator, "mean" if deterministic else None, deterministic)

    @property
    def description(self) -> str:
        named: dict[Draw, str] = {
            None: "a fresh draw of the world policy's weights for each task",
            "mean": "the world policy's mean weights",
        }
        weights = named.get(self.draw, f"draw {self.draw} of the weights")
        description = f"{weights}, with {self.kind_of_actions}"
        if self.warm_episodes:
            kept = "only what it inferred" if self.posterior.model.remembers else "nothing"
            description += (
                f", in episode {self.warm_episodes + 1} on that task, keeping {kept} from the earlier ones, "
                "whose returns and failures are not counted"
            )
        return description

    @property
    def kind_of_actions(self) -> str:
        return f"{'deterministic' if self.deterministic else 'sampled'} actions"

    @property
    def inputs(self) -> tuple[str, ...]:
        return inputs_of(self.posterior.model)

    @property
    def batch_size(self) -> int:
        fitting = _BATCH_BYTES // bytes_per_episode(self.posterior.model, self.simulator.horizon)
        return max(1, min(batch_for(self.simulator, _BATCH_EPISODES), fitting))

    def weights_for(self, spec: EpisodeSpec) -> np.ndarray:
        if self.draw is None:
            return self.posterior.draw_for(spec)
        return self.posterior.weights.mean if self.draw == "mean" else self.posterior.draw(self.draw)

    def _policies(self, specs: Sequence[EpisodeSpec]) -> PolicyBatch:
        if self.draw is None:
            weights = np.stack([self.weights_for(spec) for spec in specs])
        else:
            weights = np.broadcast_to(self.weights_for(specs[0]), (len(specs), self.posterior.model.size))
        return PolicyBatch(self.posterior.model, self.posterior.normaliser, weights, self.deterministic)

    def episodes(self, specs: Sequence[EpisodeSpec]) -> Iterator[Trajectory]:
        """The warm episodes, and then the one that is scored."""
        policies = self._policies(specs)
        # The last has the same randomness however many came before, so that their effect is plain to see.
        for offset in [*range(1, self.warm_episodes + 1), 0]:
            own = [replace(spec, episode=spec.episode + offset) for spec in specs]
            played = play_marking_faults(self.simulator, policies, own)
            yield played
            policies = replace(policies, initial_hidden=played.memory)

    def play(self, specs: Sequence[EpisodeSpec]) -> ResultParts:
        if not self.warm_episodes:
            yield from _scored(self.simulator, self._policies(specs), specs)
            return
        faults = np.full(len(specs), "", object)
        steps = np.zeros(len(specs), np.int64)
        for played in self.episodes(specs):
            faults = np.where(faults == "", played.faults, faults)
            steps += played.lengths
        results = EvalResults.of(replace(played, faults=faults), specs, self._policies(specs))
        yield replace(results, lengths=steps)
