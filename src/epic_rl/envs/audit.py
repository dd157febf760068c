"""Replaying recorded episodes, to see whether an environment's episodes are what a certificate assumes."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from epic_rl.envs.contract import CheckedEnv
from epic_rl.envs.factory import EnvFactory
from epic_rl.envs.generators import global_generators, held_generators

Trace = np.ndarray  # every observation, reward, cost and ending of an episode, in one row
OnStep = Callable[..., None]

_REUSE_STEPS = 1000
_MOST_REUSES = 40
_EXPLORATION_STEPS = 3000
_CONFIRMATIONS = 3  # instances that must differ in the same way, so that chance cannot explain it


class Recording(NamedTuple):
    parameters: dict[str, Any]
    seed: int
    actions: Sequence[Any]


@dataclass(frozen=True)
class Findings:
    repeatable: bool = True  # two new instances with one seed gave one episode
    carries_state: bool = False  # from one episode of an instance to its next
    fixed_generator: str | None = None  # one that episodes draw from, and that ignores their seed


@dataclass(frozen=True)
class Audit:
    env_factory: EnvFactory
    cost_key: str
    recordings: Sequence[Recording]
    horizon: int

    def findings(self, on_step: OnStep) -> Findings:
        first = self.recordings[0]
        reuses = min(max(_REUSE_STEPS // max(len(first.actions), 1), 2), _MOST_REUSES)
        traces = self._traces(first, on_step, reuses)
        varies = not all(is_same(trace, traces[0]) for trace in traces)
        again = (
            self._traces(first, on_step, len(traces) if varies else 1) for _ in range(_CONFIRMATIONS - 1)
        )
        repeatable = all(all(map(is_same, traces, other)) for other in again)
        return Findings(repeatable, varies and repeatable, self._fixed_generator(first, on_step))

    def new_instances(self, on_step: OnStep) -> list[bytes]:
        """One episode on each of many. Two new processes agree on these unless the noise is truly random."""
        return [self._traces(self.recordings[0], on_step)[0].tobytes() for _ in range(_MOST_REUSES // 2)]

    def traces(self, on_step: OnStep) -> list[Trace]:
        """Of each recording, on a new instance."""
        return [self._traces(recording, on_step)[0] for recording in self.recordings]

    def observations(self, on_step: OnStep) -> list[np.ndarray]:
        """Those of every recording, in the environment's own precision."""
        rows = []
        for recording in self.recordings:
            with self._instance(deepcopy(recording.parameters), on_step) as env:
                env.build()
                env.reset(recording.seed)
                rows.append(_numbers(env.observation))
                for action in recording.actions:
                    env.step(deepcopy(action))
                    rows.append(_numbers(env.observation))
                    if env.terminated or env.truncated:
                        break
        return rows

    def is_inert(self, name: str, values: Sequence[Any], on_step: OnStep) -> bool:
        for recording in chain(self.recordings, self._explorations(on_step)):
            original = self._traces(recording, on_step)[0]
            for value in values:
                changed = recording._replace(parameters=recording.parameters | {name: value})
                if not np.array_equal(self._traces(changed, on_step)[0], original, equal_nan=True):
                    return False
        return True

    def ignores_change(self, name: str, values: Sequence[Any], on_step: OnStep) -> bool:
        """Whether an episode goes on alike, whatever the parameter becomes after its first step."""

        def trace(recording: Recording, *changes: tuple[int, dict[str, Any]]) -> Trace:
            scripted = replace(self, env_factory=replace(self.env_factory, changes=lambda seed: changes))
            return scripted._traces(recording, on_step)[0]

        for recording in chain(self.recordings, self._explorations(on_step)):
            original = trace(recording)
            for value in values:
                if not np.array_equal(trace(recording, (1, {name: value})), original, equal_nan=True):
                    return False
        return True

    def _explorations(self, on_step: OnStep) -> Iterator[Recording]:
        """Other seeds and actions, since a controller may never go where a parameter matters."""
        first = self.recordings[0]
        action_space = None
        with self._instance(deepcopy(first.parameters), on_step) as env:
            action_space = deepcopy(env.build().action_space)
        if action_space is None:
            return
        action_space.seed(0)
        steps = min(self.horizon, _EXPLORATION_STEPS)
        held = [action_space.sample(), action_space.sample()]
        if isinstance(action_space, gymnasium.spaces.Box) and action_space.is_bounded():
            held = [action_space.low, action_space.high]
        for action in held:
            yield first._replace(actions=[action] * steps)
        for seed in range(min(_EXPLORATION_STEPS // steps, _MOST_REUSES)):
            yield first._replace(seed=seed, actions=[action_space.sample() for _ in range(steps)])

    @contextmanager
    def _instance(self, parameters: dict[str, Any], on_step: OnStep) -> Iterator[CheckedEnv]:
        @contextmanager
        def built() -> Iterator[gymnasium.Env]:
            with closing(self.env_factory.build_sharing(parameters)) as env:
                yield env

        on_step(building=True)
        env = CheckedEnv(self.cost_key, on_step)
        with env.opened(built()):
            yield env

    def _traces(self, recording: Recording, on_step: OnStep, episodes: int = 1) -> list[Trace]:
        """Of one instance. An episode that breaks is the last, and has an empty trace."""
        parameters = deepcopy(recording.parameters)
        traces: list[Trace] = []
        with self._instance(parameters, on_step) as env:
            env.build()
            # One that uses up a parameter cannot be reused, but real episodes each get a copy.
            while len(traces) < episodes and (not traces or repr(parameters) == repr(recording.parameters)):
                traces.append(_replayed(env, recording))
        return [*traces, np.empty(0)] if env.fault else traces

    def _fixed_generator(self, recording: Recording, on_step: OnStep) -> str | None:
        """This also finds noise that is too rare to show in a few episodes."""
        states = []
        for seed in (recording.seed, recording.seed + 1):
            with self._instance(deepcopy(recording.parameters), on_step) as env:
                env.build()
                env.reset(seed)
                started = dict(_generator_states(env.env))
                _replayed(env, recording, reset=False)
                ended = dict(_generator_states(env.env))
                env.reset(seed)
                states.append((started, ended, dict(_generator_states(env.env))))
        if len(states) < 2:
            return None
        (started, *later), (with_other_seed, *_) = states
        for name, state in started.items():
            is_used = name == "self._np_random" or any(state != each.get(name) for each in later)
            if is_used and state == with_other_seed.get(name):
                return name
        return None


def is_same(one: Trace, other: Trace) -> bool:
    return one.shape == other.shape and np.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)


def _replayed(env: CheckedEnv, recording: Recording, reset: bool = True) -> Trace:
    if reset:
        env.reset(recording.seed)
    rows = [_numbers(env.observation)]
    for action in recording.actions:
        env.step(deepcopy(action))
        rows += [_numbers(env.observation), np.array([env.reward, env.cost, env.terminated, env.truncated])]
        rows.append(np.array([env.success]))
        if "action_mask" in env.info:
            rows.append(_numbers(env.info["action_mask"]))
        if env.terminated or env.truncated:
            break
    return np.concatenate(rows)


def _numbers(value: Any) -> np.ndarray:
    if isinstance(value, Mapping | tuple | list):
        parts = value.values() if isinstance(value, Mapping) else value
        return np.concatenate([np.empty(0), *map(_numbers, parts)])
    array = np.ravel(value)
    return array.astype(float) if array.dtype.kind in "biuf" else np.empty(0)


def _generator_states(env: gymnasium.Env) -> Iterator[tuple[str, bytes]]:
    """Of the global generators, and of those that the environment, its parts or its wrappers hold."""
    for name, generator in [*global_generators().items(), *held_generators(env, "self")]:
        state = generator.get_state()
        yield name, pickle.dumps(state.numpy() if name == "torch" else state)
