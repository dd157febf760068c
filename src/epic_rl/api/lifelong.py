"""An agent for tasks that the user's own program hands over."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from epic_rl.api.arguments import checked
from epic_rl.certificates.scores import ReturnRange
from epic_rl.config.layers import dotted_layer
from epic_rl.config.resolution import parsed, resolve_layers
from epic_rl.config.settings import Config
from epic_rl.envs.tasks import Task
from epic_rl.errors import InputError
from epic_rl.evaluation.conditions import episode_limit
from epic_rl.files.archive import damage_reported, encode, read_archive, read_description, write_atomically
from epic_rl.files.migrations.agents import upgrade_agent
from epic_rl.files.policy_file import pack_posterior, unpack_posterior
from epic_rl.methods.base import MethodSpec, part_of, prefixed
from epic_rl.methods.user_methods import given_method, is_user_method, loaded_method
from epic_rl.policies.policy import Policy, WorldPolicy
from epic_rl.policies.posterior import WeightPosterior, initial_posterior
from epic_rl.rollouts.gymnasium_env import GymnasiumSimulator
from epic_rl.training.life import Life, new_learner, require_block_fits

_log = logging.getLogger("epic_rl")

_USUAL_HORIZON = 1000


class Lifelong:
    """Learns a world policy from environments that arrive one at a time.

    Args:
        observation_space: That of every environment to come.
        action_space: Likewise.
        method: A method that learns from blocks of tasks, such as "epic", "epic-adaptive" or your own.
        memory: How many tasks to play before each update.
        draws: How many episodes to play on each task.
        horizon: The most steps in an episode. By default, the first environment's time limit.
        return_range: The lowest and highest return, which the lifetime certificate needs.
        delta: The chance that the certificate is false.
        seed: Fixes all randomness.
        init: A run or policy file to start from.
        tasks: Over this many tasks the learning rate falls to `learner.final_learning_share` of itself,
            and stays there. If only that setting is given, 1000. With neither, the rate is constant.
        settings: Dotted names from the policy and learner sections.
    """

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        method: str | MethodSpec = "epic",
        memory: int = 1,
        draws: int = 8,
        horizon: int | None = None,
        return_range: Sequence[float] | None = None,
        delta: float = 0.05,
        seed: int = 0,
        init: str | Path | None = None,
        tasks: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        for key in settings or {}:
            if not key.startswith(("policy.", "learner.")):
                raise InputError(f"Lifelong takes only policy and learner settings, not {key!r}.")
        spec = given_method(method)
        if spec.adapts or spec.sequential:
            raise InputError(
                f"Lifelong takes a method that learns from blocks, such as epic, not {method!r}."
            )
        named = {
            "train.method": method,
            "train.memory": memory,
            "train.draws": draws,
            "train.seed": seed,
            "train.init": init,
            "family.horizon": horizon,
            "family.return_range": return_range,
            "certificate.delta": delta,
        }
        if tasks is not None:
            named["train.tasks"] = tasks
        elif "final_learning_share" in spec.settings.model_fields:
            named["learner.final_learning_share"] = 1.0
        config, inherited = resolve_layers({}, dotted_layer(named | dict(settings or {})))
        model = config.policy.build(observation_space, action_space)
        for warning in config.warnings(model, family=None):
            _log.warning("Warning: %s", warning)
        self._begin(config, initial_posterior(model, config.train.seed, inherited))

    def _begin(self, config: Config, posterior: WeightPosterior) -> None:
        require_block_fits(posterior.model, config.train, config.family.horizon or 1)
        learner = new_learner(posterior, config, None)
        ends = config.family.return_range
        self._config = config
        self._life = Life(learner, config.train, return_range=ReturnRange.checked(ends) if ends else None)
        self._cut_at: list[int] = []  # each length at which an episode was truncated, and 0 if one was not
        self._actor: Policy | None = None

    @property
    def tasks(self) -> int:
        """How many environments have been handed over."""
        return self._life.tasks + self._life.waiting_tasks

    @property
    def env_steps(self) -> int:
        """How many steps have been played."""
        return self._life.env_steps + self._life.waiting_steps

    @property
    def world(self) -> WorldPolicy:
        """The world policy as it is now. Later learning does not change the returned object."""
        return WorldPolicy(self._life.learner.posterior)

    @property
    def certificates(self) -> dict[str, Any]:
        """The lifetime certificate, the one kind that needs no assumption about the tasks."""
        config = self._config
        limit = episode_limit(config.family.horizon, np.array(self._cut_at))
        return {
            "lifetime": self._life.lifetime.certificate(config.certificate.delta, limit, config.has_posterior)
        }

    def act(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        task: Mapping[str, Any] | None = None,
        mask: Any = None,
        deterministic: bool = False,
    ) -> Any:
        """Act with the current mean weights.

        Args:
            observation: As the environment returned it.
            reward: The one that came with the observation. A policy that has history or infers its task
                needs it at every step but an episode's first.
            task: The task's parameters by name, for a policy with `policy.task_inputs`.
            mask: The allowed actions. By default, the observation's "action_mask" entry, if any.
            deterministic: Take the likeliest action, not a sampled one.
        """
        self._actor = self._actor or self.world.mean()
        return self._actor.act(observation, reward=reward, task=task, mask=mask, deterministic=deterministic)

    def reset(self, *, same_task: bool = False) -> None:
        """Begin an episode of `act`, as `Policy.reset` does.

        Args:
            same_task: Keep what was inferred about the task since the last update.
        """
        if self._actor:
            self._actor.reset(same_task=same_task)

    @checked
    def learn(self, env: gymnasium.Env, *, task: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Play one task, and learn if that completes a block.

        Args:
            env: It is left open, and is not kept.
            task: The parameters that `policy.task_inputs` names, if any.

        Returns:
            The `task`'s index, its `return` and `env_steps`, `lifetime_lower`, and any update's `metrics`.
        """
        life = self._life
        config = self._config
        model = life.learner.model
        model.require_spaces(env.observation_space, env.action_space, "the environment")
        horizon = config.family.horizon or (env.spec and env.spec.max_episode_steps) or _USUAL_HORIZON
        require_block_fits(model, config.train, horizon)
        self._config = replace(config, family=config.family.model_copy(update={"horizon": horizon}))
        task_values = model.encoder.task_values(task or {}).tolist()
        met = Task(self.tasks, dict(zip(model.encoder.task_inputs, task_values, strict=True)))

        simulator = GymnasiumSimulator(lambda _: nullcontext(env), horizon)
        batch = life.play([met], simulator)
        self._cut_at = sorted({*self._cut_at, *batch.cut_at.tolist()})
        metrics = {}
        if life.waiting_tasks == config.train.memory:
            self._actor = None
            metrics = life.learn(simulator).metrics
        return {
            "task": met.index,
            "return": float(batch.returns.mean()),
            "env_steps": int(batch.lengths.sum()),
            "lifetime_lower": life.lifetime.lower(config.certificate.delta),
            "metrics": metrics,
        }

    @checked
    def save(self, path: str | Path) -> None:
        """Write the whole agent.

        Args:
            path: One file, which `Lifelong.load` and `epic_rl.load` both read. It may replace a saved agent.
        """
        learner = self._life.learner
        arrays, description = pack_posterior(learner.posterior)
        arrays |= self._life.checkpoint()
        arrays["cut_at"] = np.array(self._cut_at, np.int64)
        if learner.replay:
            arrays |= prefixed("replay", learner.replay.since(0))
        _require_replaceable(Path(path))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        description |= {"agent": self._config.written(), "follows_schedule": True}
        write_atomically(Path(path), encode(arrays, description))

    @classmethod
    @checked
    def load(cls, path: str | Path, *, method: str | MethodSpec | None = None) -> "Lifelong":
        """An agent that goes on exactly as the saved one would have.

        Args:
            path: A file that `save` wrote. Loading imports no module that it names.
            method: Your own method that the agent had, unless your program has imported its module.
        """
        arrays, description = read_archive(Path(path))
        if "agent" not in description:
            raise InputError(
                f"{path} was not written by Lifelong.save. To start from a policy, pass it as init."
            )
        agent = cls.__new__(cls)
        with damage_reported(Path(path)):
            arrays, description = upgrade_agent(arrays, description)
            config = parsed(description["agent"], _method_of(description["agent"]["train"]["method"], method))
            agent._begin(config, unpack_posterior(arrays, description))
            agent._life.restore(arrays)
            if replay := agent._life.learner.replay:
                replay.restore(part_of("replay", arrays), int(arrays["replay_end"]))
            agent._cut_at = arrays["cut_at"].tolist()
        return agent


def _require_replaceable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name, such as agent.safetensors.")
    if path.exists() and path.stat().st_size and "agent" not in read_description(path):
        raise InputError(f"{path} already exists, and is not a saved agent. Choose another name, or move it.")


def _method_of(stored_name: str, given: str | MethodSpec | None) -> MethodSpec:
    if given is None:
        return loaded_method(stored_name)
    if not is_user_method(stored_name):
        raise InputError(f"That agent's method is {stored_name}, and it cannot change. Leave method out.")
    return given_method(given)
