"""Vector environments, and environments whose instances do or do not disturb one another."""

from typing import ClassVar

import gymnasium
import numpy as np
import toys
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space


class Company(toys.Toy):
    """Counts the instances that are open at once. Episodes differ in length, and report masks and costs."""

    action_space = gymnasium.spaces.Discrete(3)
    most, open = 0, 0

    def __init__(self, pays=1.0):
        self.pays = pays
        Company.open += 1
        Company.most = max(Company.most, Company.open)

    def observe(self):
        return self.np_random.uniform(-1, 1, 1)

    def pay(self, action):
        assert action != 2 or not self.bit
        return self.pays * action

    def ended(self):
        return self.np_random.random() < 0.2

    def info(self):
        return {"action_mask": [1, 1, 0], "cost": 1.0} if self.bit else {}

    def close(self):
        Company.open -= 1


class SharedParameter(Company):
    newest: ClassVar = [0.0]

    def __init__(self, pays=1.0):
        super().__init__()
        self.newest[0] = pays

    def pay(self, action):
        return self.newest[0] * action


class GlobalNoise(Company):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def pay(self, action):
        return np.random.random()


class Exclusive(Company):
    def reset(self, *, seed=None, options=None):
        assert Company.open == 1, "the port is in use"
        return super().reset(seed=seed)


class Countdown(gymnasium.vector.VectorEnv):
    """Pays `pays` + `bonus` for `length` steps, and then restarts, at a reward that must never count."""

    single_observation_space, single_action_space = toys.UNIT, toys.BIT

    def __init__(self, num_envs, pays, length=2, fault=""):
        assert pays.shape == (num_envs,)
        assert isinstance(fault, str)
        self.num_envs, self.pays, self.length, self.fault, self.bonus = num_envs, pays, length, fault, 0.0
        self.observation_space = batch_space(toys.UNIT, num_envs)
        self.action_space = batch_space(toys.BIT, num_envs)

    def reset(self, *, seed=None, options=None):
        self.steps = np.zeros(self.num_envs)
        return np.zeros((self.num_envs, 1)), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.steps += 1
        rewards = np.where(self.steps > self.length, 1000, self.pays + self.bonus)
        seen = np.zeros((self.num_envs, 1))
        match self.fault:
            case "raises":
                raise RuntimeError("overheated")
            case "nan":
                seen[-1] = np.nan
            case "nan after the end":
                seen[self.steps > self.length] = np.nan
                rewards = np.where(self.steps > self.length, np.nan, rewards)
            case "nan cost":
                return seen, rewards, self.steps < 0, self.steps < 0, {"cost": seen[:, 0] * np.nan}
            case "half ended":
                return seen, rewards, self.steps / 2, self.steps < 0, {}
            case "one reward":
                rewards = rewards[:1]
        info = {"cost": np.ones(self.num_envs), "_cost": self.steps == 1}
        return seen, rewards, self.steps == self.length, np.zeros(self.num_envs, bool), info


class MaskedBatch(Countdown):
    def action_masks(self):
        return np.stack([self.steps % 2, 1 - self.steps % 2], axis=1)


class MaskedByMethod(toys.Toy):
    def action_masks(self):
        return [self.bit, not self.bit]


class Gates(toys.Toy):
    """One gate of three is open, and none at the end. Only the last step reports a success and a cost."""

    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        observation, _ = super().reset(seed=seed)
        self.left = self.np_random.integers(1, 5)
        return observation, self._opened()

    def step(self, action):
        assert action == self.gate, "that gate is shut"
        self.left -= 1
        ending = {"is_success": np.True_, "cost": np.True_, "action_mask": np.zeros(3, np.int8)}
        return np.zeros(1, np.float32), 1.0, not self.left, False, self._opened() if self.left else ending

    def _opened(self):
        self.gate = self.np_random.integers(3)
        return {"action_mask": np.eye(3, dtype=np.int8)[self.gate]}


def synced(num_envs, name="Echo", mode="NextStep", extra=0):
    make = globals().get(name) or getattr(toys, name)
    return SyncVectorEnv([make] * (num_envs + extra), autoreset_mode=AutoresetMode(mode))


def nested(num_envs):
    return SyncVectorEnv([lambda: toys.Echo("nested", "multi_discrete")] * num_envs)


def single(num_envs):
    return toys.Toy()
