"""The rules of a MuJoCo robot's task, as users and the built-in robots write them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np


class Robot:
    """What a MuJoCo robot observes and earns, for a whole batch of episodes at once.

    Subclass it, write `reward`, and name it as `family.task`. Each batch gets a new instance, so it may keep
    state. `data` has a row for each episode in `qpos`, `qvel`, `ctrl`, `action` and each of `fields`, and in
    `task[name]` for each parameter. Every field describes the end of the step. `data.dt` is a step's length
    in seconds, and `data.model` is the model as its file has it. No row may depend on another.

    Attributes:
        substeps: How many physics steps make one step.
        parameters: The nominal value of each number that `[family.parameters]` may vary.
        fields: The further fields of MjData that the rules read, such as "xmat" or "sensordata".
        actions: How many actions there are, each from -1 to 1. By default they are the actuators' controls.
        keyframe: The name or number of the keyframe that gives an episode its first state, with activations,
            controls and mocap poses. With None, or in a model with no keyframe, that is the model at rest.
    """

    substeps: ClassVar[int] = 1
    parameters: ClassVar[Mapping[str, float]] = {}
    fields: ClassVar[tuple[str, ...]] = ()
    actions: ClassVar[int | None] = None
    keyframe: ClassVar[int | str | None] = 0

    def edit(self, spec: Any, task: Mapping[str, float]) -> None:
        """Change the model for one task, without adding or removing parts.

        Args:
            spec: The model's MjSpec, before it is compiled.
            task: A value for each of `parameters`.
        """

    def start(self, model: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One episode's first qpos and qvel. By default, those of `keyframe`.

        Args:
            model: That episode's MjModel.
            rng: The only source of randomness to use.
        """
        if self.keyframe is None or not model.nkey:
            return model.qpos0.copy(), np.zeros(model.nv)
        keyframe = model.key(self.keyframe)
        return keyframe.qpos.copy(), keyframe.qvel.copy()

    def state_of(self, model: Any, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The qpos and qvel behind a logged observation. Write it for `calibrate` if you write `observe`.

        Args:
            model: That episode's MjModel.
            observation: One row, as `observe` gives it.
        """
        if type(self).observe is not Robot.observe:
            return None
        return observation[: model.nq], observation[model.nq :]

    def begin(self, data: Any) -> None:
        """Set up any state, before the first observation.

        Args:
            data: The batch.
        """

    def control(self, data: Any) -> np.ndarray:
        """The actuators' controls for `data.action`, before the physics.

        Args:
            data: The batch.
        """
        return np.asarray(data.action)

    def update(self, data: Any) -> None:
        """Work out what the rules below share, after the physics.

        Args:
            data: The batch.
        """

    def observe(self, data: Any) -> np.ndarray:
        """A row for each episode. By default, qpos and qvel.

        Args:
            data: The batch.
        """
        return np.concatenate([data.qpos, data.qvel], axis=-1)

    def reward(self, data: Any) -> np.ndarray:
        """A number for each episode.

        Args:
            data: The batch.
        """
        raise NotImplementedError("a task needs a reward method")

    def cost(self, data: Any) -> np.ndarray | None:
        """A number for each episode, for a requirement to limit. By default there is none.

        Args:
            data: The batch.
        """
        return None

    def terminated(self, data: Any) -> np.ndarray:
        """Whether each episode ends here, as by a fall. By default none does.

        Args:
            data: The batch.
        """
        return np.zeros(len(data.qpos), bool)

    def info(self, data: Any) -> dict[str, np.ndarray]:
        """Further numbers for each episode, by name, such as "is_success".

        Args:
            data: The batch.
        """
        return {}
