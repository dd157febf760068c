"""Tiny environments with a known best policy, or a known fault."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

BIT = spaces.Discrete(2)
UNIT = spaces.Box(-1, 1, (1,))

# Each kind of space, with how it shows a bit.
OBSERVATIONS = {
    "box": (spaces.Box(0, 2000, (2, 1)), lambda bit: np.full((2, 1), 1000 + bit, np.float32)),
    "discrete": (spaces.Discrete(3, start=-1), lambda bit: bit - 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3]), lambda bit: np.array([0, 2 * bit])),
    "multi_binary": (spaces.MultiBinary(2), lambda bit: np.array([1, bit], np.int8)),
    "nested": (
        spaces.Dict({"b": spaces.Tuple([UNIT, spaces.Dict({"c": BIT})]), "a": BIT}),
        lambda bit: {"a": 0, "b": (np.zeros(1, np.float32), {"c": bit})},
    ),
}
# Each kind of space, with the best action for each bit.
ACTIONS = {
    "box": (spaces.Box(np.float32([[10, -3]]), np.float32([[12, -1]])), [[[10.5, -1.5]], [[11.5, -2.5]]]),
    "whole_box": (spaces.Box(0, 4, (1,), np.int32), [[1], [3]]),
    "unbounded_box": (spaces.Box(-np.inf, np.inf, (1,)), [[-0.5], [0.5]]),
    "discrete": (spaces.Discrete(3, start=5), [7, 5]),
    "multi_discrete": (spaces.MultiDiscrete([2, 4], start=[0, -1]), [[1, 2], [0, -1]]),
    "multi_binary": (spaces.MultiBinary(3), [[1, 0, 1], [0, 1, 1]]),
}


class Toy(gymnasium.Env):
    observation_space, action_space = UNIT, BIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.bit = 0, int(self.np_random.integers(2))
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        reward = self.pay(action)
        return self.observe(), reward, self.ended(), False, self.info()

    def observe(self):
        return np.zeros(1, np.float32)

    def pay(self, action):
        return float(action)

    def ended(self):
        return False

    def info(self):
        return {}


class Echo(Toy):
    """Shows a bit, and pays up to 1 for the action that belongs to it."""

    def __init__(self, observations="discrete", actions="discrete"):
        self.observation_space, self.show = OBSERVATIONS[observations]
        self.action_space, self.best = ACTIONS[actions]

    def observe(self):
        return self.show(self.bit)

    def pay(self, action):
        return 1 - float(np.minimum(np.abs(action - np.array(self.best[self.bit])), 1).mean())

    def ended(self):
        return True


class Masked(Toy):
    """Higher actions pay more, but one of the top two is always forbidden."""

    action_space = spaces.Discrete(4)

    def __init__(self, source="info"):
        self.source = source
        if source == "observation":
            self.observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(4)})
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        return np.array([1, 1, self.bit, 1 - self.bit], np.int8)

    def observe(self):
        return {"action_mask": self.mask()} if self.source == "observation" else super().observe()

    def info(self):
        return {"action_mask": self.mask()} if self.source == "info" else {}

    def pay(self, action):
        assert self.mask()[action], "a forbidden action"
        return float(action >= 2)


class Features(Toy):
    """A row of features for each action. The action whose first feature is largest pays."""

    observation_space, action_space = spaces.Box(-1, 1, (3, 2)), spaces.Discrete(3)

    def observe(self):
        self.features = self.np_random.uniform(-1, 1, (3, 2)).astype(np.float32)
        return self.features

    def pay(self, action):
        return float(action == self.features[:, 0].argmax())


class HiddenArm(Toy):
    """One arm pays, and only the rewards say which. With no memory, the best is half of the steps."""

    def __init__(self, arm=0):
        self.arm = arm

    def pay(self, action):
        return float(action == self.arm)


class Quadratic(Toy):
    action_space = spaces.Box(-np.inf, np.inf, (1,))

    def observe(self):
        return np.ones(1, np.float32)

    def pay(self, action):
        return -(float(action[0] - 2) ** 2)


class Aim(Quadratic):
    def __init__(self, target=0.0):
        self.target = target

    def pay(self, action):
        return -(float(action[0] - self.target) ** 2)


class Slider(Toy):
    """The action moves the position by `gain` times itself, and the middle pays most."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), UNIT

    def __init__(self, gain=1.0):
        self.gain = gain

    def observe(self):
        if not self.steps:
            self.position = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.position

    def pay(self, action):
        self.position = self.position + np.float32(self.gain) * action
        return -float(self.position[0] ** 2)


class Noisy(Toy):
    """Pays `mean` plus standard normal noise, whatever the action."""

    def __init__(self, mean=0.0):
        self.mean = mean

    def pay(self, action):
        return self.mean + self.np_random.normal()


class Constant(Toy):
    """Pays `pays` at every step whatever the action, and may report a cost or end early."""

    def __init__(self, pays=1.0, cost=None, lasts=None, label=""):
        self.pays, self.cost, self.lasts = pays, cost, lasts
        self.unused = 0.0

    def pay(self, action):
        return self.pays

    def ended(self):
        return self.steps == self.lasts

    def info(self):
        return {} if self.cost is None else {"cost": self.cost}


class Faulty(Toy):
    """Pays 1, or goes wrong when its load is above 0.5, unless the file `repaired` exists."""

    def __init__(self, load=0.0, fault="raise", repaired=""):
        self.fault = fault if load > 0.5 and not Path(repaired).is_file() else None
        print("A noisy environment")

    def observe(self):
        return np.full(1, np.nan if self.fault == "observation" else 0, np.float32)

    def pay(self, action):
        if self.fault == "raise":
            raise RuntimeError("the gearbox broke")
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "die":
            os._exit(7)
        return np.nan if self.fault == "reward" else 1.0


class Unseeded(Toy):
    def pay(self, action):
        return np.random.default_rng().random()


class Shapeshifter(Toy):
    def __init__(self, width=1):
        self.observation_space = spaces.Box(-1, 1, (width,))


class Wordy(Toy):
    observation_space = spaces.Dict({"name": spaces.Text(5)})


def wrapped(pays=1.0):
    return gymnasium.wrappers.TransformReward(Constant(pays), lambda reward: reward / 2)


def not_an_env():
    return 3


class Picture(Quadratic):
    """Its frames get brighter with each step, and their sides are odd."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, glow=10, render_mode=None):
        self.glow, self.render_mode = glow, render_mode

    def ended(self):
        return False

    def render(self):
        return np.full((33, 47, 3), self.glow * self.steps, np.uint8)


class Tempting(Toy):
    """A larger action pays more. Above 0.3, or as the last of three options, it does harm."""

    action_space = UNIT

    def __init__(self, harm="cost", discrete=False):
        self.harm, self.risky = harm, False
        if discrete:
            self.action_space = spaces.Discrete(3)

    def pay(self, action):
        size = float(action) / 2 - 0.5 if isinstance(action, int) else float(action[0])
        self.risky = size > 0.3
        if self.harm == "loss":  # still the best on average
            return 1 + 2 * size - 4 * (self.np_random.random() < (size - 0.3) / 3)
        return 1 + size

    def ended(self):
        return self.risky and self.harm == "termination"

    def info(self):
        return {"cost": 50.0 * self.risky} if self.harm == "cost" else {}


class Shown(Slider):
    """It reports a cost far from the middle, and can be filmed."""

    metadata = Picture.metadata

    def __init__(self, gain=1.0, render_mode=None):
        self.gain, self.render_mode = gain, render_mode

    def info(self):
        return {"cost": float(abs(self.position[0]) > 0.8)}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class Mirror(Toy):
    """It shows its last action and the time, in an array that it reuses, and pays what it was set up with."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 4, (1,))

    def __init__(self, motor=None):
        self.motor, self.shown = motor or {}, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.bonus, self.shown[:] = (options or {}).pop("bonus", 0), 0
        return super().reset(seed=seed)

    def observe(self):
        return self.shown

    def pay(self, action):
        self.shown[:] = action[0], self.steps
        return self.bonus + self.motor.get("coil", {}).get("turns", 0) + len(self.motor.get("kind", ""))

    def info(self):
        return {"is_success": self.bonus > 0 and self.steps > 1}


class Sampled(Toy):
    """Its observations are draws from any space, and one of its three actions is masked in turn."""

    action_space = spaces.Discrete(3)

    def __init__(self, space):
        self.observation_space = space
        space.seed(0)

    def observe(self):
        seen = self.observation_space.sample()
        return seen | {"action_mask": self.info()["action_mask"]} if isinstance(seen, dict) else seen

    def info(self):
        return {"action_mask": np.int8(np.arange(3) != self.steps % 3)}

    def pay(self, action):
        return float(action)


class Dial(gymnasium.Env):
    """It shows its `setting`, and pays for an action that matches its hidden `sign`."""

    observation_space = spaces.Box(-9.0, 9.0, (2,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, gain=1.0):
        self.gain = gain
        self.setting = self.start = 0.0
        self.sign = 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first = self.start
        return np.float32([self.setting, self.first]), {}

    def step(self, action):
        reward = float(1 + self.sign * action[0]) / 2
        return np.float32([self.setting * self.gain, self.first]), reward, False, False, {}


class Faint(gymnasium.Env):
    """It seldom pays, and then next to nothing."""

    observation_space = spaces.Box(-1.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1e-25 * (self.np_random.random() < 0.02), False, False, {}
