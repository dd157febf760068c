"""One-step environments for lives in phases. The best action of each is known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from helpers import SUPPORT


class Dial(gymnasium.Env):
    observation_space = spaces.Box(0.0, 1.0, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, target=0.0, pay=1.0):
        self.target, self.pay = target, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        miss = abs(float(action[0]) - self.target)
        info = {"is_success": miss < 0.5, "cost": float(miss > 1)}
        return self.np_random.random(1, np.float32), self.pay * (1 - miss / 2), False, False, info


class Levers(gymnasium.Env):
    """It pays for the second lever's setting, which goes from 0 to 10."""

    observation_space = spaces.Dict({"gear": spaces.Discrete(2), "place": spaces.Box(0.0, 9.0, (2,))})
    action_space = spaces.Box(0.0, 10.0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"gear": 1, "place": np.array([3, 4], np.float32)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action[1]) / 10, False, False, {}


class Buttons(gymnasium.Env):
    observation_space = spaces.Box(0.0, 1.0, (1,))

    def __init__(self, count):
        self.action_space = spaces.Discrete(count, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return np.zeros(1, np.float32), float(action == self.action_space.n), False, False, {}


def life(*phases, **shared):
    source = {"factory": "stages:Dial", "search_path": str(SUPPORT), "horizon": 1, "return_range": [0, 1]}
    return {"family": source | shared | {"phases": list(phases)}}


def phase(name, target, **length):
    return {"name": name, "parameters": {"target": target}} | (length or {"tasks": 40})
