"""What `epic-adaptive` keeps of the phases that are over: some episodes, and what its actor would do in them.

The actor is pulled towards those outputs, and the encoder goes on learning from those steps. The critics
learn only from the current phase, so phases whose rewards differ in size cannot drown one another.

A phase's first episodes are kept as well as its last. A skilled policy visits other states in each phase, and
from those alone the encoder would learn to tell the phase by the policy's own behaviour.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from epic_rl.methods.base import State, part_of, prefixed
from epic_rl.policies.belief import BeliefPolicy
from epic_rl.policies.posterior import WeightPosterior
from epic_rl.rl.episode_replay import EpisodeReplay, Rows

_KEPT = "kept"
_OPENING = "opening"  # the current phase's first episodes
_PHASE = "phase"  # the current one's number, and the replay's rows and the steps that came before it


@dataclass(frozen=True)
class Retention:
    """Its methods give changes to a learner's state."""

    replay: EpisodeReplay
    rows_of_a_phase: int

    def initial_state(self, outputs: int) -> State:
        none = self.replay.since(self.replay.end)
        labels = {"outputs": np.empty((0, outputs), np.float32), "phase": np.empty(0, np.int32)}
        return prefixed(_KEPT, none | labels) | prefixed(_OPENING, none) | {_PHASE: np.array([-1, 0, 0])}

    @staticmethod
    def phase(state: Mapping[str, np.ndarray]) -> int:
        return int(state[_PHASE][0])

    @staticmethod
    def steps_in_phase(state: Mapping[str, np.ndarray]) -> int:
        return int(state["steps"] - state[_PHASE][2])

    def prepared(self, state: Mapping[str, np.ndarray]) -> EpisodeReplay | None:
        """Holds the replay to the current phase, and gives what is kept of the others."""
        self.replay.first_drawn = int(state[_PHASE][1])
        return _replay_of(part_of(_KEPT, state))

    def episodes_in_phase(self, state: Mapping[str, np.ndarray]) -> int:
        """Each has one more row than it has steps."""
        return self.replay.end - int(state[_PHASE][1]) - self.steps_in_phase(state)

    @staticmethod
    def openings(state: Mapping[str, np.ndarray], rows: int) -> EpisodeReplay | None:
        """The first so many rows of every phase so far, the current one included."""
        kept = part_of(_KEPT, state)
        first = _leading(part_of(_OPENING, state), rows)
        for phase in np.unique(kept["phase"]):
            own = {name: kept[name][kept["phase"] == phase] for name in first}
            first = _joined(first, _leading(own, rows))
        return _replay_of(first)

    def after_block(self, state: Mapping[str, np.ndarray], first_row: int) -> State:
        """`first_row` is the block's first in the replay."""
        opening = part_of(_OPENING, state)
        room = self.rows_of_a_phase // 2 - len(opening["left"])
        if room < 2:
            return {}
        return prefixed(_OPENING, _joined(opening, _leading(self.replay.since(first_row), room)))

    def beginning(self, phase: int, state: Mapping[str, np.ndarray], posterior: WeightPosterior) -> State:
        """A phase that comes again is learned anew, and what was kept of it gives way."""
        kept = part_of(_KEPT, state)
        opening = part_of(_OPENING, state)
        ended, first_row, _ = state[_PHASE].tolist()
        if ended >= 0:
            latest = self.replay.since(max(first_row, self.replay.end - self.rows_of_a_phase // 2))
            rows = _joined(opening, _from_their_start(latest))
            labels = {
                "outputs": _outputs(posterior, rows),
                "phase": np.full(len(rows["left"]), ended, np.int32),
            }
            kept = _joined(kept, rows | labels)
        return (
            prefixed(_KEPT, {name: column[kept["phase"] != phase] for name, column in kept.items()})
            | prefixed(_OPENING, {name: column[:0] for name, column in opening.items()})
            | {_PHASE: np.array([phase, self.replay.end, int(state["steps"])])}
        )


def _replay_of(rows: Rows) -> EpisodeReplay | None:
    if not rows["left"].any():
        return None
    replay = EpisodeReplay(len(rows["left"]), rows, "learner.kept_steps")
    replay.add(rows)
    return replay


def _joined(first: Rows, second: Rows) -> Rows:
    return {name: np.concatenate([first[name], second[name]]) for name in first}


def _from_their_start(rows: Rows) -> Rows:
    """An episode that was cut off must not seem to reach back into the rows before it."""
    return rows | {"step": np.minimum(rows["step"], np.arange(len(rows["step"]), dtype=np.int32))}


def _leading(rows: Rows, count: int) -> Rows:
    """Likewise, none reaches past the end."""
    rows = {name: column[:count] for name, column in _from_their_start(rows).items()}
    return rows | {"left": np.minimum(rows["left"], np.arange(len(rows["left"]), dtype=np.int32)[::-1])}


def _outputs(posterior: WeightPosterior, rows: Rows) -> np.ndarray:
    """The actor's on each row, if it had believed what its encoder now infers from that episode so far."""
    model = posterior.model
    assert isinstance(model, BeliefPolicy)
    weights = posterior.weights.mean
    if model.code:
        rows["carries"] = _beliefs_anew(model, posterior, rows)
    inputs = model.actor_inputs(np, posterior.normaliser, rows["observations"], rows["carries"])
    return np.asarray(model.network.dist_params(np, weights[: model.network.size], inputs)[0], np.float32)


def _beliefs_anew(model: BeliefPolicy, posterior: WeightPosterior, rows: Rows) -> np.ndarray:
    """Early in a phase, the stored ones are of an encoder that had not met it."""
    params = model.unpack(posterior.weights.mean, posterior.normaliser)
    observations = rows["observations"]
    transitions = model.transition(np, observations, rows["rewards"], np.roll(observations, -1, axis=0))
    factors = model.factor(np, params, transitions, model.distribution.code(np, rows["actions"]))
    evidence = model.evidence(np, *factors).astype(float)
    sums = np.cumsum(evidence, axis=0) - evidence
    return np.asarray(sums - sums[np.arange(len(sums)) - rows["step"]], np.float32)
