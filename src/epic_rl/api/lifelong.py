"""An agent for tasks that the user's own program hands over."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.api.arguments import checked
from epic_rl.errors import EpisodeError, InputError
from epic_rl.guarantees.scores import ReturnRange
from epic_rl.learners.protocol import Experience, State, part_of, prefixed
from epic_rl.lifetime.birth import first_world, new_learner, require_block_fits
from epic_rl.lifetime.conditions import episode_limit
from epic_rl.lifetime.ledger import Ledger
from epic_rl.lifetime.settings import Config
from epic_rl.policies.blueprint import Blueprint
from epic_rl.policies.world import Policy, World, WorldPolicy
from epic_rl.runs.archive import damage_reported, encode, read_archive, write_atomically
from epic_rl.runs.config import parsed, resolve_layers
from epic_rl.runs.layers import dotted_layer
from epic_rl.runs.policy_file import pack_world, unpack_world
from epic_rl.simulators.episodes import Episodes
from epic_rl.simulators.stepping import InProcessSimulator
from epic_rl.tasks.task import Task

_USUAL_HORIZON = 1000


class Lifelong:
    """Learns a world policy from environments that arrive one at a time.

    Each `learn` plays `draws` episodes, and every `memory` tasks the agent updates. `horizon`
    defaults to the first environment's time limit. `return_range` enables the lifetime
    certificate. `settings` takes dotted names from the policy and learner sections.
    """

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        method: str = "epic",
        memory: int = 1,
        draws: int = 8,
        horizon: int | None = None,
        return_range: Sequence[float] | None = None,
        delta: float = 0.05,
        seed: int = 0,
        init: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        for key in settings or {}:
            if not key.startswith(("policy.", "learner.")):
                raise InputError(f"Lifelong takes only policy and learner settings, not {key!r}.")
        named = {"train.method": method, "train.memory": memory, "train.draws": draws, "train.seed": seed}
        arguments = {"train.init": init, "family.horizon": horizon, "family.return_range": return_range}
        overrides = dotted_layer({**named, **arguments, "certificate.delta": delta, **(settings or {})})
        config, inherited = resolve_layers({}, overrides)
        if config.adapt or config.method.sequential:
            raise InputError(f"Lifelong takes the method epic, epicg or multitask, not {method!r}.")
        blueprint = Blueprint(observation_space, action_space, config.policy)
        self._begin(config, first_world(blueprint, config.train.seed, inherited))

    def _begin(self, config: Config, world: World) -> None:
        require_block_fits(world.blueprint, config.train, config.family.horizon or 1)
        self._config = config
        self._learner = new_learner(world, config, len(config.policy.task_inputs))
        ends = config.family.return_range
        self._ledger = Ledger(ReturnRange.checked(ends) if ends else None, self._learner.unit)
        self._tasks = self._env_steps = 0
        self._remembered: list[Experience] = []
        self._unscored = np.empty((0, config.train.draws))  # the returns of a unit that is not over
        self._cut_at: list[int] = []  # each length at which an episode was truncated, and 0 if one was not
        self._actor: Policy | None = None

    @property
    def tasks(self) -> int:
        """How many environments have been handed over."""
        return self._tasks

    @property
    def env_steps(self) -> int:
        return self._env_steps

    @property
    def world(self) -> WorldPolicy:
        """The world policy as it is now. Later learning does not change the returned object."""
        return WorldPolicy(self._learner.world)

    @property
    def certificates(self) -> dict[str, Any]:
        """The lifetime certificate, the one kind that needs no assumption about the tasks."""
        config = self._config
        limit = episode_limit(config.family.horizon, np.array(self._cut_at))
        inputs = (config.certificate.delta, limit, config.method.has_posterior)
        return {"lifetime": self._ledger.certificate(*inputs)}

    def act(
        self,
        observation: Any,
        *,
        reward: float = 0.0,
        task: Mapping[str, Any] | None = None,
        mask: Any = None,
        deterministic: bool = False,
    ) -> Any:
        """Act with the current mean weights, as `Policy.act` does."""
        self._actor = self._actor or self.world.mean()
        return self._actor.act(observation, reward=reward, task=task, mask=mask, deterministic=deterministic)

    def reset(self) -> None:
        """Begin an episode of `act`, as `Policy.reset` does."""
        if self._actor:
            self._actor.reset()

    @checked
    def learn(self, env: gymnasium.Env, *, task: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Play one task, and learn from it. The environment is left open, and is not kept.

        `task` holds the parameters that policy.task_inputs names, if any.
        """
        blueprint, train = self._learner.world.blueprint, self._config.train
        blueprint.require_spaces(env.observation_space, env.action_space, "the environment")
        horizon = self._config.family.horizon or (env.spec and env.spec.max_episode_steps) or _USUAL_HORIZON
        require_block_fits(blueprint, train, horizon)
        self._config = replace(
            self._config, family=self._config.family.model_copy(update={"horizon": horizon})
        )
        seen = blueprint.senses.task_values(task or {}).tolist()
        met = Task(self._tasks, dict(zip(blueprint.senses.task_inputs, seen, strict=True)))
        self._tasks += 1
        try:
            experience = self._learner.play([met], 0, InProcessSimulator(lambda _: nullcontext(env), horizon))
        except EpisodeError:
            # The caller may carry on, and a certificate must not forget the tasks that went worst.
            self._score(np.full(train.draws, np.nan), block_ends=False)
            raise
        returns, steps = experience.episodes.returns, int(experience.episodes.lengths.sum())
        self._env_steps += steps
        self._cut_at = sorted({*self._cut_at, *experience.episodes.cut_at.tolist()})
        self._remembered.append(experience)
        block_ends = len(self._remembered) == train.memory
        self._score(returns, block_ends)
        if block_ends:
            block, self._remembered, self._actor = Experience.join(self._remembered), [], None
            self._learner.update(block, progress=0.0, target=None)
            self._learner.end_block()
        lower = self._ledger.lower(self._config.certificate.delta)
        return {
            "task": met.index,
            "return": float(returns.mean()),
            "env_steps": steps,
            "lifetime_lower": lower,
        }

    def _score(self, returns: np.ndarray, block_ends: bool) -> None:
        self._unscored = np.vstack([self._unscored, returns])
        if block_ends or self._learner.unit == "task":
            self._ledger, self._unscored = self._ledger.including(self._unscored), self._unscored[:0]

    @checked
    def save(self, path: str | Path) -> None:
        """Write the whole agent to one file, which `Lifelong.load` and `epic_rl.load` both read."""
        arrays, description = pack_world(self._learner.world)
        arrays |= prefixed("learner", self._learner.state()) | {
            "counts": np.array([self._tasks, self._env_steps, len(self._remembered)]),
            "ledger": self._ledger.to_array(),
            "unscored": self._unscored,
            "cut_at": np.array(self._cut_at, np.int64),
        }
        for index, experience in enumerate(self._remembered):
            arrays |= prefixed(f"remembered{index}", _packed(experience))
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder. Give a file's name, such as agent.safetensors.")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(Path(path), encode(arrays, description | {"agent": self._config.written()}))

    @classmethod
    @checked
    def load(cls, path: str | Path) -> "Lifelong":
        """An agent that goes on exactly as the saved one would have."""
        arrays, description = read_archive(Path(path))
        if "agent" not in description:
            raise InputError(
                f"{path} was not written by Lifelong.save. To start from a policy, pass it as init."
            )
        agent = cls.__new__(cls)
        with damage_reported(Path(path)):
            agent._begin(parsed(description["agent"]), unpack_world(arrays, description))
            agent._learner.restore(part_of("learner", arrays))
            agent._tasks, agent._env_steps, remembered = arrays["counts"].tolist()
            agent._ledger, agent._unscored = agent._ledger.restored(arrays["ledger"]), arrays["unscored"]
            agent._cut_at = arrays["cut_at"].tolist() if "cut_at" in arrays else [0]
            agent._remembered = [
                _unpacked(part_of(f"remembered{index}", arrays)) for index in range(remembered)
            ]
        return agent


_STORED_FIELDS = [field.name for field in fields(Episodes) if field.name != "faults"]


def _packed(experience: Experience) -> State:
    episodes = {name: getattr(experience.episodes, name) for name in _STORED_FIELDS}
    return episodes | {"weight_noise": experience.weight_noise, "task_numbers": experience.task_numbers}


def _unpacked(stored: State) -> Experience:
    count = len(stored["lengths"])
    episodes = Episodes(**{name: stored[name] for name in _STORED_FIELDS}, faults=np.full(count, "", object))
    return Experience(episodes, stored["weight_noise"], stored["task_numbers"])
