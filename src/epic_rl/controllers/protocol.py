"""What the rollout asks of a controller."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from epic_rl.envs.tasks import Task
from epic_rl.policies.model import PolicyModel

# Tells a watchdog that nothing has hung. With `building=True`, what comes next may take longer than a step.
Heartbeat = Callable[..., None]

# A foreign controller's extras, each with a flag for every episode.
CLIPPED = "clipped"  # some action left the action space's bounds
UNREPEATABLE = "unrepeatable"  # it answered an earlier episode's observations with other actions


def no_heartbeat(building: bool = False) -> None:
    """For episodes that nothing watches."""


class EnvStep(NamedTuple):
    """What the environments show at one step, with a row for each episode."""

    observation: Any
    reward: Any
    running: bool  # whether any episode goes on
    cost: Any = np.nan
    mask: np.ndarray | None = None


class Decisions(NamedTuple):
    """The controller's columns of a `Trajectory`."""

    observations: np.ndarray
    carries: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    masks: np.ndarray
    extras: dict[str, np.ndarray]

    @classmethod
    def blank(cls, count: int, horizon: int, model: PolicyModel | None) -> "Decisions":
        """A foreign controller has no model. Only its actions are kept, as the objects that they were."""
        if model is None:
            observed = hidden = 0
            actions = np.empty((count, horizon, 1), object)
            extras = {name: np.zeros(count, bool) for name in (CLIPPED, UNREPEATABLE)}
        else:
            observed = model.encoder.size
            hidden = model.hidden_size
            actions = np.zeros((count, horizon, model.distribution.width), np.float32)
            extras = {}
        return cls(
            observations=np.zeros((count, horizon + 1, observed), np.float32),
            carries=np.zeros((count, horizon + 1, hidden), np.float32),
            actions=actions,
            log_probs=np.full((count, horizon), np.nan, np.float32),
            masks=np.ones((count, horizon, 0), bool),
            extras=extras,
        )


class Actor(Protocol):
    """A controller during one batch of episodes. All that it carries from step to step ends with it."""

    def act(self, latest: EnvStep) -> Any:
        """An action for each episode."""

    def finish(self, last: EnvStep) -> Decisions: ...


class Controller(Protocol):
    @property
    def model(self) -> PolicyModel | None:
        """Ours reads flat observations and gives raw actions. None takes and gives the spaces' own values."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """What it reads besides the observation: any of "reward", "task" and "mask"."""

    def rows(self, index: int | slice) -> "Controller":
        """The controller of some of a batch's episodes."""

    def begin(
        self, tasks: Sequence[Task], rngs: Sequence[np.random.Generator], horizon: int, heartbeat: Heartbeat
    ) -> Actor:
        """Each episode has a generator for the controller's own noise. The reset's seed is not told."""

    def played_action(self, recorded: np.ndarray) -> Any:
        """What the environment was given, from one step's entry of `Decisions.actions`."""
