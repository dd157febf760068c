"""What a batch of episodes leaves behind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from epic_rl.controllers.protocol import Decisions
from epic_rl.envs.tasks import EpisodeSpec
from epic_rl.errors import EpisodeError
from epic_rl.policies.model import PolicyModel


@dataclass(frozen=True)
class Trajectory:
    """A row for each episode, and a column for each step. Entries past an episode's length mean nothing."""

    observations: np.ndarray  # as encoded and not yet normalised; one more step than the rest
    carries: np.ndarray  # the learned state that went with each observation; of width 0 if there is none
    actions: np.ndarray  # raw: before any squashing
    log_probs: np.ndarray  # of the raw actions, under the policy that took them; NaN for a planner
    masks: np.ndarray  # a flag for each option; of width 0 if nothing was masked
    rewards: np.ndarray
    costs: np.ndarray  # NaN where the environment reported none
    # These have one entry for each episode.
    lengths: np.ndarray
    terminated: np.ndarray  # ended by the task itself, not by a time limit
    successes: np.ndarray  # 1 or 0 from the last step's info, or NaN
    faults: np.ndarray  # what broke the episode, or ""
    # The trainer adds "weight_noise", the ε of θ = μ + σ⊙ε, and "task", the parameters as numbers.
    # A simulator with a budget of its own adds "cut", for an episode that the budget ended.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def blank(cls, count: int, horizon: int, model: PolicyModel | None) -> "Trajectory":
        return cls(
            **Decisions.blank(count, horizon, model)._asdict(),
            rewards=np.zeros((count, horizon)),
            costs=np.full((count, horizon), np.nan),
            lengths=np.zeros(count, np.int32),
            terminated=np.zeros(count, bool),
            successes=np.full(count, np.nan),
            faults=np.full(count, "", object),
        )

    @classmethod
    def broken(cls, count: int, horizon: int, model: PolicyModel | None, fault: str) -> "Trajectory":
        """Episodes of which nothing is known but what broke them."""
        return replace(cls.blank(count, horizon, model), faults=np.full(count, fault, object))

    @classmethod
    def join(cls, parts: Sequence["Trajectory"]) -> "Trajectory":
        if len(parts) == 1:
            return parts[0]
        columns = {
            f.name: [getattr(part, f.name) for part in parts] for f in fields(cls) if f.name != "extras"
        }
        options = max(mask.shape[-1] for mask in columns["masks"])
        columns["masks"] = [
            mask if mask.shape[-1] == options else np.ones((*mask.shape[:2], options), bool)
            for mask in columns["masks"]
        ]
        extras = {name: np.concatenate([part.extras[name] for part in parts]) for name in parts[0].extras}
        return cls(**{name: np.concatenate(column) for name, column in columns.items()}, extras=extras)

    @property
    def inputs(self) -> np.ndarray:
        """All that the network read, not yet normalised."""
        return (
            np.concatenate([self.observations, self.carries], axis=-1)
            if self.carries.size
            else self.observations
        )

    @property
    def memory(self) -> np.ndarray:
        """The hidden state at each episode's last action. `Policy.act` never sees what follows that."""
        return self.carries[np.arange(len(self.lengths)), np.maximum(self.lengths - 1, 0)]

    @property
    def played(self) -> np.ndarray:
        """Which (episode, step) entries really happened."""
        return np.arange(self.rewards.shape[1]) < self.lengths[:, None]

    @property
    def returns(self) -> np.ndarray:
        return np.where(self.played, self.rewards, 0.0).sum(axis=1)

    @property
    def total_costs(self) -> np.ndarray:
        reported = self.played & ~np.isnan(self.costs)
        return np.where(reported.any(axis=1), self.costs.sum(axis=1, where=reported), np.nan)

    @property
    def cut_at(self) -> np.ndarray:
        """The length of each episode that the environment truncated before the horizon, and otherwise 0."""
        return np.where(~self.terminated & (self.lengths < self.rewards.shape[1]), self.lengths, 0)

    def blanked_past_the_end(self) -> "Trajectory":
        """As if each episode had been played alone."""
        played = self.played
        seen = np.arange(played.shape[1] + 1) <= self.lengths[:, None]
        return replace(
            self,
            observations=np.where(seen[..., None], self.observations, 0),
            carries=np.where(seen[..., None], self.carries, 0),
            actions=np.where(played[..., None], self.actions, 0),
            log_probs=np.where(played, self.log_probs, np.nan),
            masks=self.masks | ~played[..., None],
            rewards=np.where(played, self.rewards, 0),
            costs=np.where(played, self.costs, np.nan),
        )

    def raise_first_fault(self, specs: Sequence[EpisodeSpec]) -> None:
        for spec, fault in zip(specs, self.faults, strict=True):
            if fault:
                raise EpisodeError(spec.blame(fault))


def bytes_per_episode(model: PolicyModel, horizon: int) -> int:
    """A rough ceiling, which allows for the copies that an update makes."""
    per_step = (
        3 * model.input_size + 3 * model.distribution.outputs + 2 * max(model.settings.hidden, default=0)
    )
    return 4 * ((horizon + 1) * (per_step + 12) + 4 * model.size)
