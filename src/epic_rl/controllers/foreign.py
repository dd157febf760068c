"""A controller that is not ours. It gets copies of raw observations, and stays inside the action space."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol
from uuid import UUID, uuid4

import cloudpickle
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from epic_rl.controllers.actions import within
from epic_rl.controllers.protocol import CLIPPED, UNREPEATABLE, Decisions, EnvStep, Heartbeat
from epic_rl.envs.contract import BrokenEpisodeError
from epic_rl.envs.tasks import Task
from epic_rl.envs.user_files import UserFiles

_STEPS_OF_A_QUICK_CHECK = 5


class Signals(NamedTuple):
    """What a program may read at one step."""

    observation: Any  # as the environment gave it
    reward: float  # the one that came with it, and 0 at the start
    mask: np.ndarray | None  # a flag for each option, where the actions are discrete


Act = Callable[[Signals], Any]


class Program(Protocol):
    """A foreign controller's own part: Python code, or an ONNX model."""

    may_keep_state: bool  # from one episode to the next, where we cannot clear it

    def begin(self, task: Task, seed: int) -> Act:
        """Starts an episode. The seed is for the program's own noise."""


class _Episode(NamedTuple):
    task: Task
    seed: int
    steps: list[tuple[Signals, Any]]  # each with the program's answer


class ForeignController:
    """It plays one episode at a time. `load` runs once in each process that plays."""

    model = None

    def __init__(
        self,
        load: Callable[[], Program],
        action_space: spaces.Space,
        inputs: tuple[str, ...],
        name: str,
        files: UserFiles | None = None,
        is_callers_object: bool = False,
    ) -> None:
        self.inputs = inputs
        self.files = files  # those that its code is in, or opens
        # A copy in a worker would lose what it writes down, and miss what the caller has set.
        self.is_callers_object = is_callers_object
        self.checks_repetition = False  # it costs further calls, which only a certificate needs
        self._name = name
        self._load = load
        self._action_space = action_space
        self._key = uuid4()
        self._first: _Episode | None = None
        self._episodes = 0

    @property
    def description(self) -> str:
        """For a certificate's statement. Ask after the episodes, when all of its files have been opened."""
        code = self.files.hash if self.files else None
        return f"{self._name} (code {code})" if code else self._name

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    @cached_property
    def _reduced(self) -> tuple[Any, ...]:
        return self.reduced_by(cloudpickle.dumps)

    def reduced_by(self, dumps: Callable[[Any], bytes]) -> tuple[Any, ...]:
        pickled = dumps((self._load, self._action_space, self.inputs, self._name))
        return _received, (self._key, pickled, self.checks_repetition)

    @cached_property
    def _program(self) -> Program:
        return self._load()

    def prepare(self) -> None:
        """Loads the program now, so that what is wrong with it shows before any episode."""
        self._program  # noqa: B018

    def rows(self, index: int | slice) -> "ForeignController":
        return self

    def begin(
        self, tasks: Sequence[Task], rngs: Sequence[np.random.Generator], horizon: int, heartbeat: Heartbeat
    ) -> "_ForeignActor":
        (task,) = tasks
        episode = _Episode(task, int(rngs[0].integers(2**32)), [])
        decisions = Decisions.blank(1, horizon, None)
        heartbeat(building=True)
        self.prepare()
        if self._program.may_keep_state:  # its reset is then the user's code, which may hang
            heartbeat()
        decisions.extras[UNREPEATABLE][:] = not self._repeats_its_first_episode(heartbeat)
        self._episodes += 1
        is_checked = self.checks_repetition and self._program.may_keep_state
        is_kept = is_checked and not (self._first and self._first.steps)
        if is_kept:
            self._first = episode
        act = self._program.begin(deepcopy(task), episode.seed)
        heartbeat(building=True)
        return _ForeignActor(act, self._action_space, decisions, episode.steps if is_kept else None)

    def played_action(self, recorded: np.ndarray) -> Any:
        return recorded[0]

    def _repeats_its_first_episode(self, heartbeat: Heartbeat) -> bool:
        """The first was played by a new controller, so one that has kept anything since answers otherwise.

        Kept state mostly shows at once, so the whole episode is replayed only as the count doubles.
        """
        if self._first is None:
            return True
        is_thorough = self._episodes.bit_count() == 1
        steps = self._first.steps if is_thorough else self._first.steps[:_STEPS_OF_A_QUICK_CHECK]
        with suppress(BrokenEpisodeError):
            act = self._program.begin(deepcopy(self._first.task), self._first.seed)
            for signals, answer in steps:
                action, _ = within(self._action_space, act(_copied(signals)))
                heartbeat()
                if not data_equivalence(action, answer, exact=True):
                    return False
            return True
        return False


@lru_cache(maxsize=1)
def _received(key: UUID, pickled: bytes, checks_repetition: bool) -> ForeignController:
    """Every job brings the controller, and a worker keeps the one that it has loaded."""
    controller = ForeignController(*cloudpickle.loads(pickled))
    controller.checks_repetition = checks_repetition
    return controller


class _ForeignActor:
    def __init__(
        self, act: Act, space: spaces.Space, decisions: Decisions, kept: list[tuple[Signals, Any]] | None
    ) -> None:
        self._act = act
        self._space = space
        self._decisions = decisions
        self._kept = kept
        self._steps = 0

    def act(self, latest: EnvStep) -> Any:
        mask = None if latest.mask is None else latest.mask[0]
        signals = Signals(latest.observation[0], float(latest.reward[0]), mask)
        # Copies, since either side may edit in place what the other still holds.
        action, was_clipped = within(self._space, self._act(_copied(signals)))
        if self._kept is not None:
            self._kept.append((_copied(signals), action))
        self._decisions.actions[0, self._steps, 0] = action
        self._decisions.extras[CLIPPED] |= was_clipped
        self._steps += 1
        return [_copy_of(action)]

    def finish(self, last: EnvStep) -> Decisions:
        return self._decisions


def _copied(signals: Signals) -> Signals:
    mask = None if signals.mask is None else signals.mask.copy()
    return Signals(_copy_of(signals.observation), signals.reward, mask)


def _copy_of(value: Any) -> Any:
    is_numbers = type(value) is np.ndarray and not value.dtype.hasobject  # the usual case, and a hot one
    return value.copy() if is_numbers else deepcopy(value)
